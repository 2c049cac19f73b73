package shard

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Status is a snapshot of a [Group].
type Status struct {
	// Identity is this replica's, with its random suffix.
	Identity string
	// Holder is who held the Lease when it was last seen: a group, a plain elector, or nobody.
	Holder string
	// Members are the identities in that group, sorted.
	Members []string
	// Joined reports whether this replica's membership is in progress, and Since when.
	Joined bool
	Since  time.Time
	// Slots are those that it works on, in ascending order; see [Slot].
	Slots []int
	// HoldUntil is when slots may first be taken on a new Lease. It is zero after that.
	HoldUntil time.Time
	// Err is what keeps the replica from using the Lease, such as an outage, a missing
	// permission or [ErrIncompatible]. It keeps trying, and clears it on recovery.
	Err error
	// Waiting is why the replica is not doing all of its share: what leader.Status has, slots
	// that another member has yet to give up, a member that is silent, or [ErrFull].
	Waiting error
	// Restored is when the cluster's storage was last seen to have been restored, or zero.
	Restored time.Time
}

// Status returns a snapshot. It ends an expired membership first.
func (g *Group) Status() Status {
	e, m := g.elector.Status(), g.member
	s := Status{
		Identity: e.Identity, Holder: e.Holder, Joined: e.Leading, Since: e.Since,
		HoldUntil: e.HoldUntil, Err: e.Err, Waiting: e.Waiting, Restored: e.Restored,
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if refusal := m.standingBy(); errors.Is(refusal, ErrIncompatible) {
		s.Err = cmp.Or(s.Err, refusal)
	} else {
		s.Waiting = errors.Join(s.Waiting, refusal)
	}
	if m.record == nil {
		return s
	}
	for _, seen := range m.entries {
		s.Members = append(s.Members, seen.Identity)
	}
	if slices.Sort(s.Members); !m.open() {
		s.HoldUntil = m.holdEnds()
	}
	if until := m.restored.Add(m.host.LeaseDuration); time.Now().Before(until) {
		s.Waiting = errors.Join(s.Waiting, fmt.Errorf("storage was restored, so it writes nothing until %s", until.UTC().Format(time.RFC3339)))
	}
	if s.Joined && m.table != nil {
		s.Slots, s.Waiting = list(m.table.Grants().Running), errors.Join(s.Waiting, m.waiting())
	}
	if len(s.Slots) == 0 {
		s.Waiting = errors.Join(s.Waiting, m.probation.reason())
	}
	return s
}

// waiting returns what a member waits for from the others.
func (m *member) waiting() error {
	for _, id := range m.Members {
		if s := m.entries[id]; id != m.id && s.Slots.Len() > 0 && time.Since(s.since) > m.host.RenewDeadline {
			return fmt.Errorf("%q is silent, and its %d slots will be taken at %s", s.Identity, s.Slots.Len(), m.silentAt(s).UTC().Format(time.RFC3339))
		}
	}
	if held := m.shares[m.id].Intersect(m.heldByOthers(m.Members, m.id)); held.Len() > 0 {
		return fmt.Errorf("%d of its slots have yet to be given up by %q", held.Len(), m.holders(held))
	}
	return nil
}
