package leader_test

import (
	"testing"
	"time"

	"github.com/keelson/keelson/leader"
)

// restore puts storage back, after which tokens may fall.
func (c *cluster) restore(backup func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.token = 0
	backup()
}

func TestEveryReplicaSeesARestore(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, b := c.pair()
		backup := c.server.Backup()
		advance(time.Minute)
		if s := b.Status(); !s.Restored.IsZero() {
			t.Fatalf("before the restore: %+v", s)
		}
		first := a.onlyTerm()
		c.restore(backup)
		advance(retryPeriod * 3 / 2)
		wantCause(t, first, leader.ErrRestored)
		for _, r := range []*replica{a, b} {
			if r.Status().Restored.IsZero() || r.log.Count("storage was restored\" ") == 0 {
				t.Errorf("unnoticed by %v", r)
			}
		}
		advance(time.Hour)
		if c.wantLeader(a); len(a.history()) != 2 {
			t.Errorf("the leader did not settle: %v", a)
		}
		a.stop()
		c.wantLeader(b) // The watch counts again, though its versions are lower.
	})
}

// The backup is older than the term of a leader that is cut off, and knows nothing of it.
func TestRestoreUnderACutOffLeaderCausesNoOverlap(t *testing.T) {
	for name, released := range map[string]bool{"the backup names the standby": false, "the backup is released": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(_ *testing.T, c *cluster) {
				a := c.replica(skipHold).start()
				a.stop()
				b := c.replica().start()
				backup := c.server.Backup()
				if b.stop(); released {
					backup = c.server.Backup()
				}
				a.start()
				b.start()
				advance(time.Minute)
				a.api.BlackHole()
				c.restore(backup)
				advance(leaseDuration)
				c.wantLeader(nil)
				advance(retryPeriod * 3 / 2)
				c.wantLeader(b)
			})
		})
	}
}
