package lbwait

import (
	"time"

	"github.com/keelson/keelson/internal/hook"
)

// Hooks are optional callbacks. They may be called concurrently, and should be
// quick. They must not call Mutate or Delete on the load balancer concerned.
type Hooks struct {
	// Polled is called after every poll, which suits a display of progress.
	Polled func(Poll)
	// Waited is called when Wait, Mutate or Delete is about to return.
	Waited func(Wait)
	// BreakerChanged is called when the provider is found down, and when it is back.
	BreakerChanged func(BreakerChange)
}

// Join returns hooks that call those of h, and then those of other.
func (h Hooks) Join(other Hooks) Hooks {
	return Hooks{
		Polled:         hook.Join(h.Polled, other.Polled),
		Waited:         hook.Join(h.Waited, other.Waited),
		BreakerChanged: hook.Join(h.BreakerChanged, other.BreakerChanged),
	}
}

// Poll describes one reading of a load balancer's state.
type Poll struct {
	ID      string
	State   State         // empty if Err is set
	Err     error         // why the state could not be read
	Elapsed time.Duration // since the call that is polling began
}

// Wait describes one call of Wait, Mutate or Delete.
type Wait struct {
	ID       string
	Duration time.Duration
	Polls    int
	Err      error // what it returns
}

// BreakerChange describes the start or the end of an outage.
type BreakerChange struct {
	Err error // the failure that opened the breaker; nil when it closes
}

// Status is a snapshot of a [Waiter].
type Status struct {
	// Waiting counts the calls of Wait, Mutate and Delete in progress.
	Waiting int
	// Err is the failure that keeps the breaker open, if it is.
	Err error
}

// Status returns a snapshot.
func (w *Waiter) Status() Status {
	return Status{Waiting: int(w.waiting.Load()), Err: w.breaker.Outage()}
}
