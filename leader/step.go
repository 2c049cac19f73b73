package leader

import (
	"slices"
	"time"

	"github.com/keelson/keelson/internal/joint"
)

// This file is the protocol: from what a campaign knows, it decides the next
// step. Nothing here waits, reads the clock or changes anything.

// An action is one thing that a campaign can do.
type action int

const (
	actStop    action = iota // this phase has nothing more to do
	actRead                  // read the Lease
	actCreate                // create it, which begins a hold
	actAcquire               // write ourselves in as the holder, which begins a term
	actJoin                  // join the group that holds it, which begins a term
	actRenew                 // renew it
	actRelease               // clear the holder

	actLeaveInHold // stop without releasing, because the hold is not over
	actGiveUp      // stop without releasing, because that has failed
)

// A step is an action and the earliest time for it. The zero time means at once.
type step struct {
	action action
	at     time.Time
}

// requests is what one Run remembers of the requests that it has sent.
//
// If stale is false, the view is what the server last told us, and no write of
// ours is unaccounted for. If claimed is false, the Lease does not name us.
type requests struct {
	stale     bool      // the view may be wrong: read before deciding
	claimed   bool      // a write that names us may have landed
	confirmed time.Time // when a read or an event last confirmed the view
	wrote     time.Time // when the last acknowledged write was sent
	sent      time.Time // when the last write was sent
	failures  int       // in a row
	retryAt   time.Time // the end of the backoff after those failures

	throttled      time.Time // when the server last asked us to wait
	throttledUntil time.Time // and until when
}

// A situation is everything that the next step depends on.
type situation struct {
	requests
	view     *view
	now      time.Time
	watching bool // a watch on the Lease is open
	refused  bool // the server has said no, as opposed to not answering

	sitOutUntil time.Time // after a step-down, the Lease is left to others until then

	group *joint.Due // what a member of a group has to write in this phase; nil for a plain elector
}

// nextToAcquire returns a standby's next step.
func (s situation) nextToAcquire() step {
	v := s.view
	switch {
	case s.stale:
		return s.after(actRead, time.Time{})
		//mutant:false A replica that stepped down leaves the Lease to a standby.
	case s.now.Before(s.sitOutUntil):
		return s.after(actRead, earlier(s.pollAt(), s.sitOutUntil))
	case s.group != nil && s.group.Possible && s.pollAt().Before(s.group.At):
		return s.after(actRead, s.pollAt())
	case s.group != nil && s.group.Possible:
		return s.after(actJoin, s.group.At)
	case v.lease == nil:
		return s.after(actCreate, time.Time{})
		//mutant:false The Lease is renewed during the hold.
	case v.holding(s.now) && s.renewAt().Before(v.holdUntil):
		// Without renewals, another standby would take the Lease as the hold ends.
		return s.after(actRenew, s.renewAt())
	case v.coordinated(), !v.ours() && s.pollAt().Before(v.availableAt()):
		return s.after(actRead, s.pollAt())
	}
	// The holder may renew between this decision and our write. The write carries
	// the version that we decided on, so the server then refuses it.
	return s.after(actAcquire, v.availableAt())
}

// nextToKeep returns the next step of a leader, or of one whose work is draining.
func (s situation) nextToKeep() step {
	// Retry-After is honoured, but not at the price of the term: one last try comes
	// shortly before its end.
	cfg := s.view.cfg
	if lastTry := s.wrote.Add(cfg.RenewDeadline - cfg.renewInterval()/2); s.throttled.Before(lastTry) {
		s.throttledUntil = earlier(s.throttledUntil, lastTry)
	}
	switch {
	case s.stale:
		return s.after(actRead, time.Time{})
	case !s.view.ours(), s.group != nil && !s.group.Possible:
		return step{action: actStop}
	case s.group != nil:
		return s.after(actRenew, earlier(s.renewAt(), s.group.At))
	}
	return s.after(actRenew, s.renewAt())
}

// nextToRelease returns the next step of a replica whose work has stopped.
func (s situation) nextToRelease() step {
	switch {
	case !s.claimed:
		return step{action: actStop}
		//mutant:false The Lease is not released during the hold.
	case s.view.holding(s.now):
		// A standby takes a released Lease at once, which would cut the hold short.
		return step{action: actLeaveInHold}
	case s.failures > 0 && s.refused:
		return step{action: actGiveUp}
	case s.stale:
		return s.after(actRead, time.Time{})
	case !s.view.ours():
		return step{action: actStop}
	case s.group != nil && !s.group.Possible:
		return step{action: actLeaveInHold}
	}
	// A standby may take over between this decision and our write. As above, the
	// write is conditional, so it cannot clear the successor's record.
	return s.after(actRelease, time.Time{})
}

// after returns a step that waits for t, and for any backoff or Retry-After.
func (s situation) after(a action, t time.Time) step {
	return step{a, slices.MaxFunc([]time.Time{t, s.retryAt, s.throttledUntil}, time.Time.Compare)}
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func (s situation) renewAt() time.Time { return s.wrote.Add(s.view.cfg.renewInterval()) }

// pollAt returns when a standby reads the Lease. A working watch reports a
// renewal every RetryPeriod, so it polls only when one is overdue.
func (s situation) pollAt() time.Time {
	if s.watching {
		return s.confirmed.Add(s.view.cfg.renewalOverdue())
	}
	return s.confirmed.Add(s.view.cfg.RetryPeriod)
}
