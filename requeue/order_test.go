package requeue_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/requeue"
)

// A key that is due runs within two reconciles of its time, however it came to be
// delayed, and whether or not a long resync that has begun since lists it.
func TestAResyncNeverMakesAKeyLater(t *testing.T) {
	const period, work, watched = 100 * time.Second, time.Second, -1
	rapid.Check(t, func(t *rapid.T) {
		how := rapid.SampledFrom([]string{"AddAfter", "After", "retry"}).Draw(t, "how")
		added := rapid.Bool().Draw(t, "added")
		due := period + time.Duration(rapid.IntRange(1, 20_000).Draw(t, "due"))*time.Millisecond
		later := make([]int, 50)
		for i := range later {
			later[i] = i
		}
		if place := rapid.IntRange(-1, len(later)).Draw(t, "place"); place >= 0 {
			later = slices.Insert(later, place, watched)
		}
		rapid.SyncTest(t, func(t *rapid.T) {
			began, runs := time.Now(), make(chan time.Duration, 10)
			q, err := requeue.New(requeue.Config[int]{
				Workers: 1, ResyncPeriod: period, Logger: testenv.Quiet,
				Resync: func(context.Context) ([]int, error) {
					if time.Since(began) > 0 {
						return later, nil
					}
					return map[bool][]int{false: {watched}}[added], nil
				},
				Reconcile: func(_ context.Context, key int) (requeue.Result, error) {
					switch {
					case key != watched:
						time.Sleep(work)
					case time.Since(began) > 0:
						runs <- time.Since(began)
					case how == "After":
						return requeue.Result{After: due}, nil
					case how == "retry":
						return requeue.Result{}, requeue.RetryAfter(errBroken, due)
					}
					return requeue.Result{}, nil
				},
			})
			if err != nil {
				t.Fatal(err)
			}
			testenv.Go(t, q.Run)
			if synctest.Wait(); added {
				q.Add(watched)
			}
			if synctest.Wait(); how == "AddAfter" {
				q.AddAfter(watched, due)
			}
			if ran := <-runs; ran > due+2*work {
				t.Fatalf("it was due at %v, and ran at %v", due, ran)
			}
		})
	})
}

func TestKeysThatAResyncWakesEarlyDoNotDelayAnAdd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var keys []string
		for i := range 50 {
			keys = append(keys, fmt.Sprint(i))
		}
		f := start(t, config{Workers: 1, ResyncPeriod: time.Minute, Reconcile: taking(time.Second), Resync: func(context.Context) ([]string, error) {
			return keys, nil
		}})
		advance(55 * time.Second)
		for _, key := range keys {
			f.AddAfter(key, time.Hour)
		}
		advance(5*time.Second + time.Second/2)
		f.Add("new")
		advance(time.Minute - time.Second)
		f.wantRuns("new", 61*time.Second)
		if len(f.ran("49")) != 2 || f.Len() != 0 {
			t.Errorf("the resync did not serve the delayed keys: %+v", f.Status())
		}
	})
}
