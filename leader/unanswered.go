package leader

import (
	"context"
	"errors"
	"time"
)

// A write that lands renews the Lease in the eyes of every standby, but only a reply begins or
// extends a term. So a replica whose replies are all lost, or late, could hold the Lease and never work.

var errUnanswered = errors.New("its writes to the Lease take effect, but are not acknowledged")

// unanswered counts the writes that were seen to land since one was last acknowledged.
type unanswered struct {
	count   int
	since   time.Time // when the first was seen
	tooMany bool      // the campaign is to give way
}

const (
	// minUnanswered spares a replica that only met an outage or two, each of which can swallow one reply.
	minUnanswered = 3
	// unansweredMemory is how many LeaseDurations without a write end a row. It outlasts any sit-out.
	unansweredMemory = 4
)

func (u *unanswered) note(now time.Time, leaseDuration time.Duration) {
	if u.count++; u.count == 1 {
		u.since = now
	}
	// By now, a standby would have replaced a leader that was cut off altogether.
	u.tooMany = u.count >= minUnanswered && now.Sub(u.since) >= leaseDuration
}

// landed reports whether the view has a write of ours that the one before it lacked. Each has a stamp
// of its own, which anybody else's edit leaves as it is.
func (c *campaign) landed(before record) bool {
	return c.group.Renewed || c.view.holder() == c.identity && c.view.stamp() != before.stamp()
}

// giveWayUnanswered steps down without a term. The release is likely to land as the other writes did.
func (c *campaign) giveWayUnanswered(ctx context.Context) {
	c.log.Warn("giving way", "cause", errUnanswered)
	if c.joint != nil {
		//mutant:skip A member whose writes are never acknowledged rejoins without a share.
		c.joint.GaveWay(errUnanswered)
	}
	c.giveWay(ctx, 0, errUnanswered)
}
