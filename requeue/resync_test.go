package requeue_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/internal/testing/testleader"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/requeue"
)

// failingUntil lists keys from the given time on.
func failingUntil(d time.Duration, err error, keys ...string) func(context.Context) ([]string, error) {
	until := time.Now().Add(d)
	return func(context.Context) ([]string, error) {
		if time.Now().Before(until) {
			return nil, err
		}
		return keys, nil
	}
}

func TestLeaderWhoseQueueCannotStartStepsDown(t *testing.T) {
	hanging := func(ctx context.Context) ([]string, error) { <-ctx.Done(); return nil, errBroken }
	failing := func(err error) func(context.Context) ([]string, error) {
		return func(context.Context) ([]string, error) { return nil, err }
	}
	for name, test := range map[string]struct {
		cfg   config
		after time.Duration
	}{
		"it fails":                {config{Resync: failing(errBroken)}, 2 * time.Minute},
		"it is terminal":          {config{Resync: failing(requeue.Terminal(errBroken))}, 2 * time.Minute},
		"it hangs":                {config{Resync: hanging}, 2 * time.Minute},
		"it asks for a long wait": {config{Resync: failing(errors.Join(errBroken, pendingError(time.Hour)))}, 2 * time.Minute},
		"a limit of its own":      {config{Resync: failing(errBroken), StartTimeout: time.Second}, time.Second},
		"no call is cut short":    {config{Resync: hanging, Timeout: time.Hour}, time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q := build(t, test.cfg)
				l := testleader.Start(t, q.Run)
				advance(test.after - 1)
				if s := l.Status(); !s.Leading || s.Waiting == nil || q.Status().Waiting == nil {
					t.Fatalf("before the limit: %+v, %+v", s, q.Status())
				}
				advance(1)
				if cause := l.Ended(); !errors.Is(cause, leader.ErrSteppedDown) || !errors.Is(cause, errBroken) || l.Returned() {
					t.Errorf("the term ended with %v", cause)
				}
			})
		})
	}
}

func TestQueueGoesOnTryingWhereSteppingDownIsNotCalledFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		alone := start(t, config{Resync: failingUntil(time.Hour, errBroken, "a")})
		unlimited := build(t, config{Resync: failingUntil(time.Hour, errBroken, "a"), StartTimeout: -1})
		var calls atomic.Int32
		started := build(t, config{Resync: func(context.Context) ([]string, error) {
			if calls.Add(1) > 1 {
				return nil, errBroken
			}
			return []string{"a"}, nil
		}})
		leaders := []*testleader.Leader{testleader.Start(t, unlimited.Run), testleader.Start(t, started.Run)}
		advance(time.Hour + time.Minute)
		for i, q := range []*fixture{alone, unlimited, started} {
			if len(q.ran("a")) != 1 || q.Status().Waiting != nil {
				t.Errorf("queue %d ran at %v: %+v", i, q.ran("a"), q.Status())
			}
		}
		for _, l := range leaders {
			if l.Ended() != nil {
				t.Error(l.Ended())
			}
		}
	})
}

func TestExtraResyncIsRetriedAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var own, extra atomic.Int32
		q := build(t, config{
			Resync: listing("cluster"), ExtraResync: failingUntil(5*time.Minute, errBroken, "cloud"),
			Hooks: requeue.Hooks[string]{Resynced: func(r requeue.Resync) {
				if r.Err == nil {
					own.Add(1)
				} else {
					extra.Add(1)
				}
			}},
		})
		l := testleader.Start(t, q.Run)
		advance(4 * time.Minute)
		q.wantRuns("cluster", 0)
		if s := q.Status(); !errors.Is(s.Err, errBroken) || s.Waiting != nil || own.Load() != 1 || extra.Load() < 10 || l.Ended() != nil {
			t.Fatalf("%+v, after %d and %d lists", s, own.Load(), extra.Load())
		}
		advance(13 * time.Minute)
		if ran := q.ran("cloud"); len(ran) != 2 || ran[1]-ran[0] != 10*time.Minute || q.Status().Err != nil {
			t.Errorf("ran at %v: %+v", ran, q.Status())
		}
	})
}

func TestExtraResyncWaitsForResync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		q := start(t, config{Resync: failingUntil(time.Minute, errBroken, "a"), ExtraResync: func(context.Context) ([]string, error) {
			calls.Add(1)
			return []string{"b"}, nil
		}})
		if advance(time.Minute - 1); calls.Load() != 0 {
			t.Error("it was called first")
		}
		advance(time.Minute)
		if got := slices.Sorted(slices.Values(q.sequence())); !slices.Equal(got, []string{"a", "b"}) {
			t.Errorf("ran %q", got)
		}
	})
}

func TestTerminalKeyIsForgottenOnlyWhenBothListsOmitIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var down atomic.Bool
		listed := []string{"cloud"}
		q := start(t, config{Reconcile: failing(requeue.Terminal(errBroken)), ExtraResync: func(context.Context) (keys []string, err error) {
			if down.Load() {
				return nil, errBroken
			}
			keys, listed = listed, nil
			return keys, nil
		}})
		down.Store(true)
		if advance(time.Hour); len(q.Failures()) != 1 {
			t.Fatal("forgotten while the cloud was down")
		}
		down.Store(false)
		if advance(time.Minute); len(q.Failures()) != 0 {
			t.Error("kept")
		}
	})
}

func TestStuckExtraResyncIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := start(t, config{ExtraResync: func(context.Context) ([]string, error) { return nil, deadlock(t) }})
		q.wantStuck(2*time.Minute+stopTimeout, "ExtraResync", "requeue_test.deadlock")
	})
}
