package barrier

import (
	"time"

	"github.com/keelson/keelson/internal/hook"
)

// Hooks are optional callbacks. They should be quick, because they run on the
// goroutine of a check, or of a caller of Reset or Open. They may use the
// barrier, except to wait: not Wait, Drain or a guarded function. One that takes
// StopTimeout makes Run and guarded functions return [ErrStuck].
type Hooks struct {
	// Changed is called when the barrier opens or closes, in order and never
	// concurrently with itself.
	Changed func(Change)
	// Checked is called after every call of a check, concurrently for different ones.
	Checked func(CheckResult)
}

// Join returns hooks that call those of h, and then those of other.
func (h Hooks) Join(other Hooks) Hooks {
	return Hooks{
		Changed: hook.Join(h.Changed, other.Changed),
		Checked: hook.Join(h.Checked, other.Checked),
	}
}

// Change describes an opening or a closing.
type Change struct {
	Open   bool          // the new state
	Err    error         // why the barrier is, or was, closed
	Lasted time.Duration // how long the previous state did
}

// CheckResult describes one call of a check.
type CheckResult struct {
	Name     string
	Err      error         // its error, timeout or panic; nil if it passed
	Duration time.Duration // how long it took, or ran until it was abandoned
	Failures int           // how many calls in a row have failed, with this one
}

// Status is a snapshot of a [Barrier].
type Status struct {
	// Open and Since are the state, and when it began.
	Open  bool
	Since time.Time
	// Err is what [Barrier.Err] returns.
	Err error
	// Checks has the latest result of each check that has had one, sorted by name.
	Checks []CheckResult
}

// Status returns a snapshot.
func (b *Barrier) Status() Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.state.Load()
	s := Status{Open: now.opening != nil, Since: now.since, Err: b.Err()}
	for _, c := range b.checks {
		if c.last.Name != "" {
			s.Checks = append(s.Checks, c.last)
		}
	}
	return s
}
