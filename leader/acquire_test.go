package leader_test

import (
	"context"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/leader"
)

// acquiringSlowly returns a replica that has just sent the write that takes a
// released Lease. That arrives in 1s and is answered in 2s; nothing else is slow.
func (c *cluster) acquiringSlowly() *replica {
	a, b := c.pair()
	b.api.Slow(2 * time.Second)
	a.stop()
	advance(time.Second) // The event is on its way.
	b.api.Heal()
	return b
}

func TestNewTermIsCountedFromTheSendToo(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		b, sent := c.acquiringSlowly(), time.Now()
		advance(2*time.Second - 1)
		b.api.Fail(syscall.ECONNRESET) // The reply still comes, and no renewal succeeds.
		advance(time.Minute)
		if lasted := b.onlyTerm().ended.Sub(sent); lasted != renewDeadline {
			t.Errorf("the term ended %v after its only write was sent", lasted)
		}
	})
}

func TestNoTermBeginsIfTheLeaseIsLostBeforeTheReply(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		b := c.acquiringSlowly()
		if advance(time.Second); c.holder() != b.Status().Identity {
			t.Fatalf("the write has not arrived: the holder is %q", c.holder())
		}
		c.foreignWrite("other", 15)
		if advance(leaseDuration); b.log.Count("term started") != 0 {
			t.Errorf("log:\n%s", &b.log)
		}
	})
}

// An update without a UID would create the Lease, and pass for an acquisition.
func TestDeletionBetweenDecisionAndWriteCostsAHold(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		c.replica(skipHold).start().stop()
		var once sync.Once
		a := c.replica(spyOn(func(verb string, _ *coordinationv1.Lease) {
			if verb == "update" {
				once.Do(func() { _ = c.admin.Delete(context.Background(), "lease", metav1.DeleteOptions{}) })
			}
		}))
		c.wantLeaderAfter(leaseDuration, a.start())
	})
}

func TestLostReplyIsReadBackWithoutAWatch(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		c.replica(skipHold).start().stop()
		var verbs []string
		a := c.replica(spyOn(func(verb string, _ *coordinationv1.Lease) { verbs = append(verbs, verb) }))
		a.api.Forbid("watch")
		a.api.LoseReply()
		c.wantLeaderAfter((renewDeadline-retryPeriod)/2, a.start())
		if want := []string{"get", "update", "get", "update"}; !slices.Equal(verbs, want) {
			t.Errorf("sent %q, want %q", verbs, want)
		}
	})
}

func TestLeaseIsRenewedDuringTheHold(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		c.replica().start()
		for range leaseDuration / retryPeriod {
			advance(retryPeriod)
			if age := time.Since(c.lease().Spec.RenewTime.Time); age != 0 {
				t.Fatalf("the last renewal was %v ago", age)
			}
		}
		c.wantLeader(nil)
	})
}

func TestLaterRunTakesItsOwnRecordAtOnce(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.replica(skipHold).start()
		a.api.Forbid("update")
		if a.stop(); c.holder() != a.Status().Identity {
			t.Fatal("the Lease was released")
		}
		a.api.Heal()
		c.wantLeader(a.start())
	})
}

func TestRestoredCopyOfOurOwnRecordEndsTheTerm(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.replica(skipHold).start()
		first, backup := a.onlyTerm(), c.lease()
		a.api.SilenceWatches()
		c.deleteLease()
		c.edit(func(l *coordinationv1.Lease) { l.Annotations, l.Spec = backup.Annotations, backup.Spec })
		advance(retryPeriod)
		wantCause(t, first, leader.ErrDeleted)
	})
}

func TestWatchThatHangsWhileOpeningIsReplaced(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a, b := c.replica(skipHold).start(), c.replica()
		b.api.BlackHole()
		b.start().api.Heal()
		advance(renewDeadline + time.Millisecond) // Out of step with the polls.
		a.stop()
		c.wantLeader(b)
	})
}

func TestStandbyPollsOnceARenewalIsOverdue(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a, b := c.pair()
		advance(2 * retryPeriod) // Until then, it may have planned a poll before its watch was open.
		b.api.SilenceWatches()
		a.stop()
		c.wantLeaderAfter(retryPeriod*3/2, b)
	})
}

func TestWaitForAFreeLeaseIsLogged(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		c.foreignWrite("", 1)
		a := c.replica().start()
		if c.wantLeaderAfter(leaseDuration, a); a.log.Count(`may still be working"`) != 1 || a.log.Count("wait=15s") != 1 {
			t.Errorf("%v", a)
		}
	})
}
