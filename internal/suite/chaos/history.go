package chaos

import (
	"time"

	"github.com/keelson/keelson/internal/slots"
)

// A History is all that happened to the replicas of one operator.
type History struct {
	Operator Operator
	Span
	Faults     []Injection
	Terms      []Term
	Work       []Work
	Writes     []Write
	Exits      []Exit
	Recoveries []Recovery `json:"Calms"` // the name in saved histories
	// Stalls are the times when a process found that it had not been running.
	Stalls map[string][]Span
	Wants  []Want
	// Restores are the times when the receiver forgot its highest token, after a restore of etcd.
	Restores []time.Time
	// Holdings are the members' slots, under shards. A term is then one membership.
	Holdings []Holding
}

// A Holding lasts while a member reported that it had exactly these slots.
type Holding struct {
	Span
	Process string
	Slots   slots.Set
}

// A Want lasts from just before a key was created until just before it was deleted. A
// restore can do either. Its end is zero if the key stayed.
type Want struct {
	Span
	Key string
	// Stored is when the cluster was known to have the key, and Gone when it was known not to.
	Stored, Gone time.Time
}

func (h *History) endOf(w Want) time.Time {
	if w.To.IsZero() {
		return h.To
	}
	return w.To
}

// An Injection is a fault as it happened.
type Injection struct {
	Span
	Kind          Kind
	Replica       int    // or everyone
	Process       string // that a signal was sent to
	FinalRotation bool   `json:"RollCall"` // it is part of the final rotation, not of the schedule
}

// A Term lasts from when a process was told that it leads until its work had
// stopped, or it had exited.
type Term struct {
	Span
	ID          string
	Replica     int
	Process     string
	Token       uint64 // zero if the elector gives none
	SteppedDown bool
	// Regained has the times at which it won the Lease anew without having stopped,
	// as client-go's can. From then on its work is not stale.
	Regained []time.Time
}

// wonBefore returns when the term had last won the Lease, at a given time.
func (t Term) wonBefore(at time.Time) time.Time {
	won := t.From
	for _, again := range t.Regained {
		if again.Before(at) {
			won = again
		}
	}
	return won
}

// Work is one reconcile.
type Work struct {
	Span
	Term, Key string
	Found     bool   // the key was in the cache
	Address   string // of the key, if the reconcile succeeded in ensuring one
	Token     uint64
	Late      bool // its term had ended by the time that it had read the clock
}

// A Write is what a reconcile sends to the receiver.
type Write struct {
	Term  string
	Key   string // under shards, where tokens compare only within one key
	Token uint64
	// At and Accepted are filled in by the receiver.
	At       time.Time
	Accepted bool
}

// An Exit is the end of a process.
type Exit struct {
	At      time.Time
	Replica int
	Process string
	Asked   bool // it had been sent SIGKILL or SIGTERM
	Status  int  // -1 after a signal
}

// A Recovery lasts from the end of some faults until the operator had recovered, or
// the wait for that timed out.
type Recovery struct {
	Span
	Replica   int // the only one that could lead, or everyone
	Wanted    []string
	Addresses map[string][]string // in the cloud at its end, by key
}
