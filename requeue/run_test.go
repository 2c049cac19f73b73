package requeue

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/internal/testing/testenv"
)

func TestHookRunsOutsideTheLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q *Queue[int]
		free := false
		q, err := New(Config[int]{
			Workers:   1,
			Resync:    func(context.Context) ([]int, error) { return nil, nil },
			Reconcile: func(context.Context, int) (Result, error) { return Result{}, nil },
			Hooks: Hooks[int]{Reconciled: func(Reconciliation[int]) {
				r := q.current.Load()
				if free = r.mu.TryLock(); free {
					r.mu.Unlock()
				}
			}},
		})
		if err != nil {
			t.Fatal(err)
		}
		testenv.Go(t, q.Run)
		synctest.Wait()
		q.Add(1)
		if synctest.Wait(); !free {
			t.Error("the hook was not called, or the lock was held")
		}
	})
}

// In a paused process, the watchdog does not run either.
func TestPauseDoesNotCountTowardsStopTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRun(t.Context(), &Config[int]{Workers: 1, Timeout: time.Minute, StopTimeout: time.Second})
		r.workers[1].deadline.Store(int64(time.Minute))
		time.Sleep(time.Hour)
		if next := r.checkStuck(); r.failure != nil || next != time.Second {
			t.Errorf("on waking, the next check is in %v: %v", next, r.failure)
		}
		time.Sleep(time.Second)
		if r.checkStuck(); !errors.Is(r.failure, ErrStuck) {
			t.Errorf("after StopTimeout: %v", r.failure)
		}
	})
}
