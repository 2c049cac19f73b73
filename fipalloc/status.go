package fipalloc

import "github.com/keelson/keelson/internal/hook"

// Hooks are optional callbacks. They may be called concurrently, and should be
// quick. They must not call Ensure or Release for the key concerned.
type Hooks struct {
	// Found is called as soon as an address is known to exist for a key, even if
	// Ensure goes on to fail, so that a caller can record its status step by step.
	// An allocator reports each address once, and a borrowed one again after Keys.
	Found func(Finding)
	// Deleted is called when an address has been deleted.
	Deleted func(Deletion)
	// BreakerChanged is called when the provider is found down, and when it is back.
	BreakerChanged func(BreakerChange)
}

// Join returns hooks that call those of h, and then those of other.
func (h Hooks) Join(other Hooks) Hooks {
	return Hooks{
		Found:          hook.Join(h.Found, other.Found),
		Deleted:        hook.Join(h.Deleted, other.Deleted),
		BreakerChanged: hook.Join(h.BreakerChanged, other.BreakerChanged),
	}
}

// Origin says how a key got an address.
type Origin string

// The origins of an address.
const (
	OriginCreated  Origin = "created"  // by this allocator, just now
	OriginAdopted  Origin = "adopted"  // it already bore the key's mark
	OriginBorrowed Origin = "borrowed" // it does not, and Release will leave it alone
)

// Finding describes an address that a key has. It may still turn out to be a duplicate.
type Finding struct {
	Key    string
	IP     IP
	Origin Origin
}

// Deletion describes an address that is gone.
type Deletion struct {
	IP        IP
	Duplicate bool // Ensure deleted it in favour of another; otherwise it was released
}

// BreakerChange describes the start or the end of an outage.
type BreakerChange struct {
	Err error // the failure that opened the breaker; nil when it closes
}

// Status is a snapshot of an [Allocator].
type Status struct {
	// Err is the failure that keeps the breaker open, if it is.
	Err error
}

// Status returns a snapshot.
func (a *Allocator) Status() Status { return Status{Err: a.breaker.Outage()} }
