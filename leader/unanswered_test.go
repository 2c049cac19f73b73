package leader_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/testing/testleader"
	"github.com/keelson/keelson/leader"
)

func losing(f *testleader.LostReplies) func(*leader.Config) {
	return func(cfg *leader.Config) { cfg.Client = f.Wrap(cfg.Client.Leases("ns")) }
}

// However late its writes land, and whenever they fail, a standby leads in the end and stays.
func TestReplicaWhoseWritesAreNeverAcknowledgedGivesWay(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		fault := testleader.DrawLostReplies(t)
		begins := time.Duration(rapid.IntRange(0, 20).Draw(t, "begins")) * time.Second // at the creation, in the hold, or in a term
		rapid.SyncTest(t, func(t *rapid.T) {
			c := newCluster(t)
			fault.On.Store(begins == 0)
			a := c.replica(losing(fault)).start()
			advance(begins)
			fault.On.Store(true)
			b := c.replica().start()

			advance(6 * leaseDuration)
			c.wantLeader(b)
			advance(10 * leaseDuration)
			if err := leader.Check(b.onlyTerm().ctx); err != nil {
				t.Fatalf("%v: %v", err, b)
			}
			fault.On.Store(false)
			b.stop()
			c.wantLeader(a)
		})
	})
}

func TestReplicaWithoutRepliesReleasesAfterLeaseDurationAndSaysWhy(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		fault := &testleader.LostReplies{Timeout: time.Millisecond}
		a, b := c.pair(losing(fault))
		fault.On.Store(true)
		advance(retryPeriod + leaseDuration - 1)
		c.wantLeader(nil)
		advance(2 * retryPeriod) // for the next write, and the release
		c.wantLeader(b)
		if s := a.Status(); !strings.Contains(fmt.Sprint(s.Waiting), "not acknowledged") || a.log.Count("not acknowledged") != 1 {
			t.Errorf("%+v\n%v", s, a)
		}
	})
}

func TestReplicaWithoutRepliesOrAStandbyLeadsOnceTheyComeBack(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		fault := &testleader.LostReplies{Timeout: time.Millisecond}
		a := c.replica(skipHold, losing(fault)).start()
		fault.On.Store(true)
		advance(10 * time.Minute)
		fault.On.Store(false)
		advance(leaseDuration + retryPeriod)
		c.wantLeader(a)
	})
}

// An outage that loses a reply now and then is no reason to give way.
func TestAFewLostRepliesMoveNoLeadership(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.replica(skipHold).start()
		for range 5 {
			for range 2 { // The write lands; the replica is cut off, and sees that only afterwards.
				a.api.LoseReply()
				advance(retryPeriod)
				a.api.BlackHole()
				advance(2 * leaseDuration)
				a.api.Heal()
			}
			advance(leaseDuration)
			if c.wantLeader(a); a.log.Count("sitting out") > 0 {
				t.Fatal(a)
			}
		}
	})
}

// The standby never saw the deleted Lease, and knows of no hold longer than its own.
func TestReplicaWithoutRepliesServesItsHoldBeforeGivingWay(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		c.foreignWrite("other", 60)
		fault := &testleader.LostReplies{Timeout: time.Millisecond}
		c.replica(losing(fault)).start()
		fault.On.Store(true)
		c.deleteLease()
		b := c.replica().start()
		advance(2*time.Minute - 1)
		c.wantLeader(nil)
		advance(retryPeriod)
		c.wantLeader(b)
	})
}

func TestRepliesThatWereLostLongAgoDoNotCount(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		fault := &testleader.LostReplies{Timeout: time.Millisecond}
		a, b := c.pair(losing(fault))
		fault.On.Store(true)
		advance(10 * leaseDuration)
		b.stop() // The reply to the write that takes over is lost too.
		fault.On.Store(false)
		advance(retryPeriod)
		c.wantLeader(a)
	})
}

func TestEditsAreNotTakenForUnacknowledgedWrites(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, _ := c.pair()
		a.api.Forbid("update")
		for range 6 {
			c.edit(func(lease *coordinationv1.Lease) { *lease.Spec.LeaseDurationSeconds++ })
			advance(renewDeadline)
		}
		a.api.Heal()
		advance(retryPeriod)
		if c.wantLeader(a); a.log.Count("giving way") > 0 {
			t.Error(a)
		}
	})
}

func TestStepDownWithoutRepliesSitsOutOnceAndKeepsItsCause(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		fault := &testleader.LostReplies{Timeout: time.Millisecond}
		a := c.replica(skipHold, losing(fault)).start()
		a.setDrain(20 * time.Second)
		fault.On.Store(true)
		leader.StepDown(a.onlyTerm().ctx, errBroken)
		advance(20*time.Second + 2*retryPeriod)
		if s := a.Status(); !errors.Is(s.Waiting, errBroken) || a.log.Count("sitting out") != 1 {
			t.Errorf("%+v\n%v", s, a)
		}
	})
}
