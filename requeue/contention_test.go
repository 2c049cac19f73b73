package requeue_test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/requeue"
)

// The model takes one step at a time. Here adds race with workers, resyncs, and
// the growth of the table.
func TestUnderContentionEveryChangeIsSeenAndNoKeyRunsTwiceAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var objects [600]struct {
			version atomic.Int64
			running atomic.Bool
			seen    int64 // unguarded, so the race detector checks exclusion too
		}
		q := start(t, config{Workers: 8, ResyncPeriod: time.Millisecond, Resync: listing("0", "1", "2"),
			Reconcile: func(_ context.Context, key string) (requeue.Result, error) {
				i, err := strconv.Atoi(key)
				o := &objects[i]
				if o.running.Swap(true) {
					t.Errorf("%s runs twice", key)
				}
				defer o.running.Store(false)
				o.seen = o.version.Load()
				return requeue.Result{}, err
			},
		})
		var adders sync.WaitGroup
		for adder := range 4 {
			adders.Go(func() {
				for n := range 10_000 {
					i := n * (adder + 1) % len(objects)
					objects[i].version.Add(1)
					q.AddAfter(strconv.Itoa(i), time.Duration(n%3)*time.Millisecond)
					if n%1000 == 0 {
						time.Sleep(time.Millisecond)
					}
				}
			})
		}
		adders.Wait()
		advance(3 * time.Millisecond)
		for i := range objects {
			if o := &objects[i]; o.seen != o.version.Load() {
				t.Fatalf("key %d was last seen at version %d of %d", i, o.seen, o.version.Load())
			}
		}
	})
}
