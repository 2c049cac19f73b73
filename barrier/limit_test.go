package barrier_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/internal/testing/testleader"
	"github.com/keelson/keelson/leader"
)

func TestLeaderAtAClosedBarrierStepsDown(t *testing.T) {
	for maxClosed, limit := range map[time.Duration]time.Duration{0: 2 * time.Minute, time.Hour: time.Hour} {
		for _, guarded := range []bool{true, false} {
			synctest.Test(t, func(t *testing.T) {
				b := build(t, barrier.Config{MaxClosed: maxClosed})
				b.Reset(errDown)
				advance(time.Hour) // Only the leader's own wait counts.
				work := b.Wait
				if guarded {
					work = b.Guard(hangs(t.Context()))
				}
				l := testleader.Start(t, work)
				if advance(limit - 1); !l.Status().Leading || !errors.Is(l.Status().Waiting, errDown) {
					t.Fatalf("before the limit: %+v", l.Status())
				}
				if advance(1); !errors.Is(l.Ended(), leader.ErrSteppedDown) || !errors.Is(l.Ended(), errDown) {
					t.Errorf("the term ended with %v", l.Ended())
				}
			})
		}
	}
}

func TestShortClosingsCostNoTerm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := build(t, barrier.Config{})
		l := testleader.Start(t, b.Guard(slow(time.Hour)))
		for range 3 {
			advance(2*time.Minute - 1)
			b.Open()
			if advance(time.Minute); l.Ended() != nil || l.Status().Waiting != nil {
				t.Fatalf("%v: %+v", l.Ended(), l.Status())
			}
			b.Reset(errDown)
		}
	})
}

func TestOptionalBarrierCostsNoTerm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := build(t, barrier.Config{MaxClosed: time.Second, StepDownAfter: -1})
		l := testleader.Start(t, b.Guard(pass))
		if advance(time.Hour); l.Ended() != nil || l.Status().Waiting != nil {
			t.Errorf("%v: %+v", l.Ended(), l.Status())
		}
	})
}

func TestWaitWithADeadlineKeepsItsOwnLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := build(t, barrier.Config{})
		l := testleader.Start(t, func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, time.Hour)
			defer cancel()
			return b.Wait(ctx)
		})
		if advance(time.Hour - 1); l.Ended() != nil {
			t.Error(l.Ended())
		}
	})
}

func TestHookThatDoesNotReturnIsStuckWork(t *testing.T) {
	for _, name := range []string{"Changed", "Checked"} {
		synctest.Test(t, func(t *testing.T) {
			hooks := barrier.Hooks{Changed: func(barrier.Change) { <-t.Context().Done() }}
			if name == "Checked" {
				hooks = barrier.Hooks{Checked: func(barrier.CheckResult) { <-t.Context().Done() }}
			}
			b := build(t, barrier.Config{Checks: checks{"dns": pass}, Hooks: hooks}).start()
			guard := testenv.Go(t, b.Guard(slow(time.Hour)))
			if advance(stopTimeout - 1); b.run.Returned() || guard.Returned() {
				t.Fatal("reported before StopTimeout")
			}
			advance(1)
			for _, call := range []*testenv.Call{b.run, guard, testenv.Go(t, b.Run)} {
				if synctest.Wait(); !call.Returned() {
					t.Fatal("still running")
				}
				if err := call.Wait(); !errors.Is(err, barrier.ErrStuck) || !strings.Contains(err.Error(), name) || !strings.Contains(err.Error(), "limit_test.go") {
					t.Errorf("got %v", err)
				}
			}
		})
	}
}
