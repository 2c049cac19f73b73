package leader_test

import (
	"testing"
	"time"

	"github.com/keelson/keelson/leader"
)

// leading returns a leader without SkipCreateHold, whose last write was just now.
func (c *cluster) leading() *replica {
	a := c.replica().start()
	c.wantLeaderAfter(leaseDuration, a)
	return a
}

func TestLeaderWhoseLeaseIsDeletedResumesWithoutAHold(t *testing.T) {
	for name, standbys := range map[string]int{"alone": 0, "against standbys that create it first": 2} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				a := c.leading()
				for range standbys {
					c.replica().start()
				}
				a.setDrain(time.Second)
				c.deleteLease()
				advance(time.Second)
				if c.wantLeader(a); len(a.history()) != 2 || a.log.Count("will lead after a hold") != 1 {
					t.Fatal(a)
				}
				wantCause(t, a.history()[0], leader.ErrDeleted)
				a.setDrain(0)
				if advance(2 * leaseDuration); len(a.history()) != 2 {
					t.Error(a)
				}
			})
		})
	}
}

func TestLeaderThatIsBackAfterItsDeadlineServesTheHold(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a := c.leading()
		a.setDrain(renewDeadline)
		c.deleteLease()
		advance(renewDeadline)
		a.setDrain(0)
		c.wantLeaderAfter(leaseDuration, a)
	})
}

func TestLeaderDoesNotResumeBesideOneThatNeedsNoHold(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.leading()
		a.api.Forbid("create")
		a.api.Forbid("update") // Or it could win the new Lease before b's term begins.
		c.deleteLease()
		b := c.replica(skipHold).start()
		a.api.Heal()
		advance(renewDeadline / 3)
		c.wantLeader(b)

		b.api.BlackHole()
		c.deleteLease()
		if advance(renewDeadline / 2); len(a.history()) != 1 {
			t.Error(a)
		}
	})
}

func TestLeaderDoesNotResumeAfterItHasSeenClientGoLead(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a := c.leading()
		a.setDrain(time.Second)
		c.deleteLease()
		c.foreignWrite("client-go", 15)
		advance(renewDeadline / 3)
		a.setDrain(0)
		c.deleteLease()
		advance(leaseDuration)
		c.wantLeader(nil)
	})
}

// b takes over at once, and is cut off, all within a's first deadline.
func TestLeaderDoesNotResumeAfterItHasReleasedTheLease(t *testing.T) {
	for name, deletedBefore := range map[string]bool{"after a resumed term": true, "after an ordinary term": false} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(_ *testing.T, c *cluster) {
				a := c.leading()
				if deletedBefore {
					c.deleteLease()
				}
				a.stop()
				b := c.replica().start()
				c.wantLeader(b)
				b.api.BlackHole()
				c.deleteLease()
				a.start()
				c.wantLeaderAfter(leaseDuration, a)
			})
		})
	}
}
