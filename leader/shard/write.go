package shard

import (
	"errors"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/crash"
	"github.com/keelson/keelson/internal/joint"
	"github.com/keelson/keelson/internal/slots"
)

// This file decides what a member writes, and when. Each write tests what justified it:
//
//	a renewal, or giving slots up        the member's own entry
//	a claim, or a change of the header   that entry, if it has one, and the header
//	dropping a silent member             those two, and the silent member's entry
//
// So renewals never conflict, and neither do the claims that follow a join or a leave.

// A change is what a member wants the record to say.
type change struct {
	header  *header   // nil to leave it as it is
	held    slots.Set // for its own entry
	claims  bool      // it is to begin work on some of those
	dropped []string  // the members whose entries go
}

func (m *member) Due(goal joint.Goal) joint.Due {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.record == nil || m.standingBy() != nil {
		return joint.Due{}
	}
	// A later record that the restore erased may have given any slot to a replica that is cut off.
	now, doubtEnds := time.Now(), m.restored.Add(m.host.LeaseDuration)
	//mutant:false After a restore, a member writes nothing for LeaseDuration.
	if now.Before(doubtEnds) {
		return joint.Due{Possible: goal == joint.Join, At: doubtEnds}
	}
	switch {
	case goal == joint.Join:
		return joint.Due{Possible: true}
	case !m.included():
		return joint.Due{}
	case goal == joint.Leave:
		//mutant:false The Lease is not released during the hold.
		if len(m.Members) == 1 && !m.open() {
			return joint.Due{}
		}
		return joint.Due{Possible: true}
	}
	if c := m.toStay(now); c.header != nil || (c.claims || c.held != m.entries[m.id].Slots) && m.urgent(c) {
		return joint.Due{Possible: true}
	}
	return joint.Due{Possible: true, At: m.nextDeadline(now)}
}

// urgent reports whether a change of slots is the first or the last under this plan. Those between
// go with the renewals, or slots that drain one by one would each cost two writes and a resync.
func (m *member) urgent(c change) bool {
	//mutant:true Slots that drain one by one do not each cost a write.
	if m.movedUnder != m.record {
		return true
	}
	return c.held == m.shares[m.id]
}

// nextDeadline returns when a member falls silent or the hold ends, or some time after the next renewal.
func (m *member) nextDeadline(now time.Time) time.Time {
	deadlines := []time.Time{now.Add(m.host.LeaseDuration), m.holdEnds()}
	for _, s := range m.entries {
		deadlines = append(deadlines, m.silentAt(s))
	}
	return slices.MinFunc(slices.DeleteFunc(deadlines, func(t time.Time) bool { return !t.After(now) }), time.Time.Compare)
}

func (m *member) silentAt(s *sighting) time.Time { return s.since.Add(m.host.LeaseDuration) }

// holdEnds counts from when this replica first saw the hold, since it cannot know when that began.
func (m *member) holdEnds() time.Time {
	hold := time.Duration(min(m.HoldMillis, maxHoldMillis)) * time.Millisecond
	if !m.host.SkipCreateHold {
		hold = max(hold, m.host.LeaseDuration)
	}
	//mutant:false A member that saw a deleted Lease's holder waits for it, whoever founded the group.
	if m.heldFrom.Add(hold).Before(m.holdUntil) {
		return m.holdUntil
	}
	return m.heldFrom.Add(hold)
}

const maxHoldMillis = 1 << 42 // what a time.Duration can hold

func (m *member) Write(goal joint.Goal, pod *crash.Process) joint.Write {
	m.mu.Lock()
	defer m.mu.Unlock()
	var c change
	switch goal {
	case joint.Join:
		c = m.toJoin()
	case joint.Stay:
		c = m.toStay(time.Now())
	case joint.Renew:
		c = m.toRenew()
	case joint.Leave:
		c = m.toLeave()
	}

	w := joint.Write{UID: m.uid, Holder: m.Holder, Entry: entryPrefix + m.id, Expect: map[string]string{}, Set: map[string]string{}}
	//mutant:false A member's write tests its own entry.
	if m.included() {
		w.Expect[w.Entry] = m.entries[m.id].text
	}
	//mutant:false A claim tests the plan.
	if c.claims {
		w.Expect[headerKey] = m.text
	}
	if c.header != nil {
		w.Expect[headerKey], w.Set[headerKey] = m.text, encode(*c.header)
		w.Opens = c.header.Open != m.Open
	}
	for _, id := range c.dropped {
		if m.entries[id].exists {
			w.Remove = append(w.Remove, entryPrefix+id)
			//mutant:skip A member that has renewed after all is not dropped.
			w.Expect[entryPrefix+id] = m.entries[id].text
		}
	}
	switch {
	case goal != joint.Leave:
		w.Set[w.Entry] = m.nextEntry(c.held, pod)
	case len(m.Members) == 1:
		w.Expect[headerKey], w.Remove, w.Release = m.text, append(w.Remove, headerKey), true
	}
	return w
}

// toJoin renews an entry that is left from an earlier term. Nobody else can have had its slots.
func (m *member) toJoin() change {
	switch {
	case !m.included():
		return change{header: m.headerFor(append(slices.Clone(m.Members), m.id))}
	case errors.Is(m.probation.cause, errTooSlow) && m.shares[m.id].Len() > 0 && len(m.Members) > 1:
		// Each join shows that it lives, so no other member would ever take its share.
		h := m.with(m.plan.reshaped(without(m.Members, []string{m.id})).reshaped(m.Members))
		return change{header: &h}
	}
	return change{held: m.entries[m.id].Slots}
}

func (m *member) toLeave() change {
	c := change{dropped: []string{m.id}}
	if len(m.Members) > 1 {
		c.header = m.headerFor(without(m.Members, c.dropped))
	}
	return c
}

// toRenew keeps the slots that are busy or still planned for this member, and gives up the rest.
func (m *member) toRenew() change {
	keep := m.shares[m.id]
	//mutant:false A slot is not given up while its work is running.
	if m.table != nil {
		busy, _ := m.table.Busy()
		keep = keep.Union(busy)
	}
	return change{held: m.entries[m.id].Slots.Intersect(keep)}
}

func (m *member) toStay(now time.Time) change {
	c := m.toRenew()
	if m.table == nil {
		return c
	}
	busy, working := m.table.Busy()
	if !working {
		return c
	}
	for id, s := range m.entries {
		//mutant:true A member is dropped only after LeaseDuration of silence, or on proof of its end.
		if s.ended || !now.Before(m.silentAt(s)) {
			c.dropped = append(c.dropped, id)
		}
	}
	c.dropped = without(c.dropped, []string{m.id})
	members, share := without(m.Members, c.dropped), m.shares[m.id]
	opens := !m.open() && !now.Before(m.holdEnds())
	if len(c.dropped) > 0 || opens || share.Len() == 0 && m.probation.cause == nil {
		next := m.planFor(members)
		h := m.with(next)
		if opens {
			h.Open = m.uid
		}
		c.header, share = &h, next.share(m.id)
	}
	//mutant:true No slot is claimed during the hold.
	if opens || m.open() {
		claimed := share.Minus(busy).Minus(m.heldByOthers(members, m.id))
		// Until this write lands, the others may claim what the old plan gives them, and it
		// tests none of their entries. Such slots wait for a write under the new plan.
		for _, id := range without(members, []string{m.id}) {
			//mutant:skip A write that changes the plan claims no slot that another member may be claiming.
			claimed = claimed.Minus(m.shares[id])
		}
		c.held, c.claims = c.held.Union(claimed), claimed.Len() > 0
	}
	return c
}

func (m *member) planFor(members []string) plan {
	//mutant:false A member that has stepped down rejoins without a share.
	if m.probation.cause != nil {
		return m.plan.reshaped(members)
	}
	return m.plan.reshaped(members, m.id)
}

func (m *member) headerFor(members []string) *header {
	h := m.with(m.planFor(members))
	return &h
}

func without(members, gone []string) []string {
	return slices.DeleteFunc(slices.Clone(members), func(id string) bool { return slices.Contains(gone, id) })
}
