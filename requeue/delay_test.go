package requeue_test

import (
	"context"
	"maps"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/requeue"
)

// The model's eight keys make a shallow heap. This one is several levels deep,
// and has keys moved earlier and taken out in its middle.
func TestEachOfManyDelayedKeysRunsOnTime(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			var mu sync.Mutex
			start, ran := time.Now(), map[int]time.Duration{}
			q, err := requeue.New(requeue.Config[int]{
				Timeout: -1,
				Resync:  func(context.Context) ([]int, error) { return nil, nil },
				Reconcile: func(_ context.Context, key int) (requeue.Result, error) {
					mu.Lock()
					defer mu.Unlock()
					if _, again := ran[key]; again {
						key = -1
					}
					ran[key] = time.Since(start)
					return requeue.Result{}, nil
				},
			})
			if err != nil {
				t.Fatal(err)
			}
			testenv.Go(t, q.Run)
			synctest.Wait()

			want := map[int]time.Duration{}
			delays := rapid.Map(rapid.IntRange(1, 1000), func(n int) time.Duration { return time.Duration(n) * time.Millisecond })
			for key, delay := range rapid.SliceOfN(delays, 100, 200).Draw(t, "delays") {
				q.AddAfter(key, delay)
				want[key] = delay
			}
			for _, key := range rapid.SliceOfNDistinct(rapid.IntRange(0, 99), 20, 60, rapid.ID).Draw(t, "asked again") {
				delay := rapid.OneOf(rapid.Just(time.Duration(0)), delays).Draw(t, "delay")
				q.AddAfter(key, delay)
				want[key] = min(want[key], delay)
			}
			advance(time.Second)
			mu.Lock()
			defer mu.Unlock()
			if !maps.Equal(ran, want) {
				t.Fatalf("ran at %v, want %v; -1 is a key that ran twice", ran, want)
			}
		})
	})
}
