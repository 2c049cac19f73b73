package leader_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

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
