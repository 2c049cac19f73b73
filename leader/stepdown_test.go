package leader_test

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/termcheck"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/requeue"
)

const firstSitOut = retryPeriod * 5 / 2

func (r *replica) stepDown() {
	terms := r.history()
	leader.StepDown(terms[len(terms)-1].ctx, errBroken)
}

func TestStepDownDrainsAndHandsOver(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, b := c.pair()
		a.setDrain(20 * time.Second)
		leader.StepDown(context.WithoutCancel(a.onlyTerm().ctx), errBroken)
		c.wantLeaderAfter(20*time.Second, b)
		wantCause(t, a.onlyTerm(), leader.ErrSteppedDown)
		wantCause(t, a.onlyTerm(), errBroken)
		if s := a.Status(); !errors.Is(s.Waiting, errBroken) || s.Err != nil || a.run.Returned() {
			t.Errorf("while it sits out: %+v", s)
		}
		if advance(firstSitOut); a.Status().Waiting != nil {
			t.Errorf("afterwards: %+v", a.Status())
		}
		b.stop()
		c.wantLeader(a)
	})
}

func TestStandbyWithoutAWatchWinsAfterAStepDown(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a, b := c.pair()
		b.api.SilenceWatches()
		advance(time.Minute)
		a.stepDown()
		advance(firstSitOut)
		c.wantLeader(b)
	})
}

func TestSitOutGrowsWithEachStepDownInARow(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a := c.replica(skipHold).start()
		row := func() {
			for _, sitOut := range []time.Duration{firstSitOut, 2 * firstSitOut, leaseDuration, leaseDuration} {
				advance(2 * time.Minute)
				a.stepDown()
				c.wantLeaderAfter(sitOut, a)
			}
		}
		row()
		c.deleteLease() // A term that ends in another way begins a new row.
		row()
		advance(time.Hour) // So does a long one.
		row()
	})
}

func TestSitOutOutlastsItsRunAndADeletion(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a := c.replica(skipHold).start()
		a.stepDown()
		c.wantLeader(nil)
		a.stop()
		c.deleteLease()
		c.wantLeaderAfter(firstSitOut, a.start())
	})
}

func TestStandbyWinsEvenIfTheReleaseFails(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a, b := c.pair()
		a.api.Fail(syscall.ECONNRESET)
		a.stepDown()
		advance(renewDeadline - time.Second)
		a.api.Heal()
		c.wantLeaderAfter(leaseDuration-renewDeadline+time.Second, b)
	})
}

func TestKeptLeaseIsLeftToExpire(t *testing.T) {
	for name, end := range map[string]func(*replica){"shutdown": (*replica).stop, "step-down": (*replica).stepDown} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				a, _ := c.pair()
				term, _ := termcheck.From(a.onlyTerm().ctx).(termcheck.Leadership)
				term.KeepLease()
				holder := c.holder()
				if end(a); c.holder() != holder || term.Releasing().Err() != nil {
					t.Errorf("it was released: %v", a)
				}
			})
		})
	}
}

func TestStepDownTouchesOnlyItsOwnTerm(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		leader.StepDown(t.Context(), errBroken)
		a := c.replica(skipHold).start()
		old := a.onlyTerm()
		c.deleteLease()
		leader.StepDown(old.ctx, nil)
		c.wantLeader(a)
		wantCause(t, old, leader.ErrDeleted)

		other := newCluster(t)
		inner := other.replica(skipHold)
		testenv.Go(t, func(context.Context) error { return inner.Run(a.history()[1].ctx, inner.work) })
		defer a.stop() // It ends the inner one too.
		other.wantLeader(inner)
		inner.stepDown()
		other.wantLeader(nil)
		c.wantLeader(a)
	})
}

func TestWorkMayReturnTheCauseOfItsStepDown(t *testing.T) {
	for _, cause := range []error{nil, errBroken, requeue.Terminal(errBroken)} {
		simulate(t, func(t *testing.T, c *cluster) {
			var starts []time.Duration
			began := time.Now()
			a := c.replica(skipHold).startWith(func(ctx context.Context) error {
				starts = append(starts, time.Since(began))
				leader.StepDown(ctx, cause)
				return context.Cause(ctx)
			})
			advance(3*firstSitOut + time.Second)
			if a.stop(); !slices.Equal(starts, []time.Duration{0, firstSitOut, 3 * firstSitOut}) {
				t.Errorf("with the cause %v, terms began at %v", cause, starts)
			}
		})
	}
}
