package e2e

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/requeue"
)

// A stack is deps.Guard(elector.Guard(queue.Run)).
type stack struct {
	*candidate
	deps  *barrier.Barrier
	queue *requeue.Queue[int]
	down  atomic.Bool
}

func startStack(t *testing.T, c *candidate) *stack {
	t.Helper()
	s := &stack{candidate: c}
	deps, err := barrier.New(barrier.Config{
		Interval: 20 * time.Millisecond, Timeout: time.Minute, Logger: c.log.Logger(),
		Checks: map[string]func(context.Context) error{"dependency": func(context.Context) error {
			if s.down.Load() {
				return errors.New("down")
			}
			return nil
		}},
	})
	if err != nil {
		t.Fatal(err)
	}
	if s.queue, err = requeue.New(requeue.Config[int]{
		Workers: 1, Timeout: -1,
		Resync:    func(context.Context) ([]int, error) { return []int{1, 2, 3}, nil },
		Reconcile: func(ctx context.Context, _ int) (requeue.Result, error) { return requeue.Result{}, c.work(ctx) },
	}); err != nil {
		t.Fatal(err)
	}
	s.deps = deps
	testenv.Go(t, deps.Run)
	c.run = testenv.Go(t, deps.Guard(c.Guard(s.queue.Run)))
	return s
}

func TestStandbyIsReadySoARollingUpdateCanProceed(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	old := startStack(t, e.keelson(skipHold))
	old.leads()
	surge := startStack(t, e.keelson())
	surge.follows(old.Status().Identity)
	if err := surge.deps.Ready(nil); err != nil || surge.Status().Leading {
		t.Fatalf("status %+v: %v", surge.Status(), err)
	}
	old.stop()
	surge.leads()
}

func TestUnhealthyLeaderHandsOverAndCampaignsAgainWhenItRecovers(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	e.timings = timings{time.Hour, time.Hour / 2, time.Hour / 4} // Neither expiry nor a poll can help.
	a := startStack(t, e.keelson(skipHold))
	first := a.leads()
	b := startStack(t, e.keelson())
	b.follows(a.Status().Identity)
	if n := a.queue.Len(); n != 2 {
		t.Fatalf("%d keys wait", n)
	}

	a.down.Store(true)
	second := b.leads()
	if wantEnd(t, first, barrier.ErrClosed); a.queue.Len() != 0 {
		t.Errorf("%d keys are left", a.queue.Len())
	}

	a.down.Store(false)
	a.follows(b.Status().Identity)
	b.down.Store(true)
	if wantRising(t, first, second, a.leads()); a.queue.Len() != 2 {
		t.Errorf("%d keys came back", a.queue.Len())
	}
}
