package shard

import (
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/keelson/keelson/internal/slots"
)

// A roster is what a replica knows of the group that holds the Lease. All its times are local:
// another machine's are never trusted. It outlasts a Run.
type roster struct {
	*record                       // nil unless a group that we could join holds the Lease
	refusal  error                // why we cannot join the one that does
	entries  map[string]*sighting // by ID, for each member that the record lists
	heldFrom time.Time            // since when the record has been seen in its hold
	restored time.Time            // when storage was last seen to go back
}

// A sighting is a member's entry, and what else is known of that member.
type sighting struct {
	entry
	text          string
	exists, valid bool
	since         time.Time // when it was first seen as it is
	ended         bool      // its process is proved to have ended
}

// compatible reads a Lease that a group holds, if a replica with these timings may join it.
func compatible(lease *coordinationv1.Lease, ours timings) (*record, error) {
	r, err := parse(lease)
	//mutant:false A replica does not join a group with other timings.
	if err == nil && r.timings != ours {
		err = fmt.Errorf("it has %v, and this replica %v", r.timings, ours)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w; this replica stands by until all of its members have gone", ErrIncompatible, err)
	}
	return r, nil
}

// observe takes in a newer Lease, and reports whether its header has changed.
func (r *roster) observe(lease *coordinationv1.Lease, ours timings, restored bool, now time.Time) (reshaped bool) {
	before, seen := r.record, r.entries
	r.record, r.refusal, r.entries = nil, nil, map[string]*sighting{}
	if restored {
		r.restored = now
	}
	if before.sameHeader(lease) {
		r.record = before
	} else if heldByGroup(lease) {
		r.record, r.refusal = compatible(lease, ours)
	}
	if r.record == nil {
		return false
	}
	if restored || before == nil || before.uid != r.uid || before.Holder != r.Holder {
		before, seen = nil, nil
	}
	if before == nil || before.open() {
		r.heldFrom = now
	}
	for _, id := range r.Members {
		s, known := seen[id]
		if !known {
			s = &sighting{}
		}
		if text, exists := lease.Annotations[entryPrefix+id]; !known || text != s.text || exists != s.exists {
			s.text, s.exists, s.since = text, exists, now
			s.entry, s.valid = parseEntry(id, text)
		}
		r.entries[id] = s
	}
	return before == nil || before.Generation != r.Generation
}

// follows reports whether the roster is of a later state of the same group than lease is.
func (r *roster) follows(lease *coordinationv1.Lease) bool {
	if r.record == nil || !heldByGroup(lease) || lease.UID != r.uid || *lease.Spec.HolderIdentity != r.Holder {
		return false
	}
	if !r.sameHeader(lease) {
		if other, err := parse(lease); err == nil && other.Generation < r.Generation {
			return true
		}
	}
	for id, s := range r.entries {
		if text := lease.Annotations[entryPrefix+id]; text != s.text {
			if e, valid := parseEntry(id, text); valid && e.Writes < s.Writes {
				return true
			}
		}
	}
	return false
}

// heldByOthers returns the slots in the entries of the members, but for one.
func (r *roster) heldByOthers(members []string, own string) (held slots.Set) {
	for _, id := range members {
		if id != own {
			held = held.Union(r.entries[id].Slots)
		}
	}
	return held
}
