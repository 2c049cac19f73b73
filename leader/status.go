package leader

import "time"

// Hooks are optional callbacks. They may be called concurrently, and should be
// quick: one that blocks can cost the elector its term, but cannot prolong it.
type Hooks struct {
	// TermStarted is called before a term's work starts.
	TermStarted func(TermStart)
	// TermEnded is called once that work has returned or been found stuck.
	TermEnded func(TermEnd)
	// Renewed is called after every attempt to renew the Lease.
	Renewed func(Renewal)
	// HolderChanged is called when the Lease is seen with a different holder.
	HolderChanged func(HolderChange)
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
	// HoldUntil is when a Lease that this elector created may first be led.
	// It is zero when no hold is being served.
	HoldUntil time.Time
	// Err is what keeps the elector from using the Lease, such as an outage or
	// a missing permission. The elector keeps trying, and clears it on recovery.
	Err error
}

// Status returns a snapshot. Like [Check], it ends an expired term first.
func (e *Elector) Status() Status {
	e.mu.Lock()
	s := e.status
	e.mu.Unlock()

	s.Identity = e.identity
	if !time.Now().Before(s.HoldUntil) {
		s.HoldUntil = time.Time{}
	}
	if t := e.term.Load(); t != nil && t.Check() == nil {
		s.Leading, s.Token, s.Since = true, t.token, t.started
	}
	return s
}
