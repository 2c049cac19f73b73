package leader

import (
	"cmp"
	"net/http"
	"time"

	"github.com/keelson/keelson/internal/hook"
)

// Hooks are optional callbacks. Different ones may be called concurrently, and they
// should be quick. A slow one holds up no renewal and no release; up to 1,000 of its
// calls wait their turn, and further ones are dropped. A call that takes StopTimeout
// ends Run with [ErrStuck].
type Hooks struct {
	// TermStarted is called before a term's work starts.
	TermStarted func(TermStart)
	// TermEnded is called once that work has returned or been found stuck. The
	// next term waits for it.
	TermEnded func(TermEnd)
	// Renewed is called after every attempt to renew the Lease.
	Renewed func(Renewal)
	// HolderChanged is called when the Lease is seen with a different holder.
	HolderChanged func(HolderChange)
}

// Join returns hooks that call those of h, and then those of other.
func (h Hooks) Join(other Hooks) Hooks {
	return Hooks{
		TermStarted:   hook.Join(h.TermStarted, other.TermStarted),
		TermEnded:     hook.Join(h.TermEnded, other.TermEnded),
		Renewed:       hook.Join(h.Renewed, other.Renewed),
		HolderChanged: hook.Join(h.HolderChanged, other.HolderChanged),
	}
}

// TermStart describes a term that has begun.
type TermStart struct {
	Token uint64 // see [Token]
}

// TermEnd describes a term that is over.
type TermEnd struct {
	Token    uint64        // see [Token]
	Cause    error         // the [context.Cause] of the term's context
	Duration time.Duration // from the term's start to its end
	Drain    time.Duration // how long its work then took to stop
}

// Renewal describes one attempt to renew the Lease.
type Renewal struct {
	Duration time.Duration // how long the request took
	Err      error         // nil if it was acknowledged
}

// HolderChange describes a change in who holds the Lease.
type HolderChange struct {
	From, To string // empty for nobody
}

// Status is a snapshot of an [Elector].
type Status struct {
	// Identity is the holder that this elector writes, with its random suffix.
	Identity string
	// Holder is who held the Lease when it was last seen; empty for nobody.
	Holder string
	// Leading reports whether a term is in progress.
	Leading bool
	// Token and Since describe that term, and are zero outside one.
	Token uint64
	Since time.Time
	// HoldUntil is when this elector may first lead a new Lease: one that it created,
	// or one whose hold is longer than usual. It is zero when no hold is being served.
	HoldUntil time.Time
	// Err is what keeps the elector from using the Lease, such as an outage or
	// a missing permission. The elector keeps trying, and clears it on recovery.
	Err error
	// Waiting is why the replica is not doing all of its work, though it can use
	// the Lease. In a term, it is what a queue, a manager or a barrier waits for,
	// such as a cache. After a [StepDown], it is the cause and the time to sit out.
	// It also names a TermStarted or TermEnded hook that is slow to return.
	Waiting error
	// Restored is when the elector last saw the Lease's resourceVersion fall, which
	// means that the cluster's storage was restored. It is zero if it never has.
	Restored time.Time
}

// Live is a liveness probe, in the shape of controller-runtime's healthz.Checker. It fails
// once Run has returned [ErrStuck], which only a restart cures. An outage or a lost Lease
// does not fail it. The request may be nil.
func (e *Elector) Live(*http.Request) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stuck != nil {
		return ErrStuck // Without the stacks, which are for the log.
	}
	return nil
}

// Status returns a snapshot. Like [Check], it ends an expired term first.
func (e *Elector) Status() Status {
	e.mu.Lock()
	s := e.status
	s.Waiting, s.Restored = e.sitOut.reason(time.Now()), e.history.Restored
	hookWait := e.hookWait
	e.mu.Unlock()

	s.Identity = e.identity
	if !time.Now().Before(s.HoldUntil) {
		s.HoldUntil = time.Time{}
	}
	if t := e.term.Load(); t != nil && t.Check() == nil {
		s.Leading, s.Token, s.Since, s.Waiting = true, t.token, t.started, t.Waiting()
	}
	s.Waiting = cmp.Or(hookWait, s.Waiting)
	return s
}
