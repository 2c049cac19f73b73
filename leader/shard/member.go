package shard

import (
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/keelson/keelson/internal/crash"
	"github.com/keelson/keelson/internal/joint"
	"github.com/keelson/keelson/internal/slots"
)

// A member is one replica's side of the protocol. The elector tells it what the Lease says, and
// sends what it asks for (write.go).
type member struct {
	identity, id string
	wake         chan struct{}

	mu      sync.Mutex
	host    joint.Host
	timings timings
	roster
	writes    uint64
	lastEntry string
	table     *slots.Table // of the term in progress, or nil
	probation probation
	holdUntil time.Time // what the elector knows of a deleted Lease's holder, and the founder may not

	acknowledged slots.Set // in its entry, as of its last write
	movedUnder   *record   // the plan under which a write last changed those
}

var _ joint.Protocol = (*member)(nil)

func newMember(identity string) *member {
	return &member{identity: identity, id: idOf(identity), wake: make(chan struct{}, 1)}
}

func (m *member) Start(host joint.Host) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.host, m.timings = host, timings{host.LeaseDuration.String(), host.RenewDeadline.String(), host.RetryPeriod.String()}
}

func (m *member) Wake() <-chan struct{} { return m.wake }

func (m *member) currentHost() joint.Host {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.host
}

func (m *member) wakeUp() { signal(m.wake) }

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// update makes a change that may call for a write.
func (m *member) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	m.wakeUp()
}

func (m *member) Includes(lease *coordinationv1.Lease) bool {
	m.mu.Lock()
	ours, asWritten := m.timings, m.sameHeader(lease) && m.included() && lease.Annotations[entryPrefix+m.id] == m.lastEntry
	m.mu.Unlock()
	if asWritten { // That spares nearly every event its parsing.
		return true
	}
	if !heldByGroup(lease) {
		return false
	}
	r, err := compatible(lease, ours)
	_, valid := parseEntry(m.id, lease.Annotations[entryPrefix+m.id])
	return err == nil && r.lists(m.id) && valid
}

// included is Includes for the roster.
func (m *member) included() bool { return m.entries[m.id] != nil && m.entries[m.id].valid }

// ownEntry returns the member's entry in the roster, or "".
func (m *member) ownEntry() string {
	if !m.included() {
		return ""
	}
	return m.entries[m.id].text
}

func (m *member) Precedes(lease *coordinationv1.Lease) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.follows(lease)
}

func (m *member) Observe(lease *coordinationv1.Lease, restored bool, holdUntil time.Time) joint.Observation {
	m.mu.Lock()
	now, log, before, wasRefused := time.Now(), m.host.Log, m.record, m.standingBy()
	lastLanded := m.ownEntry()
	m.holdUntil = holdUntil
	o := joint.Observation{Joint: heldByGroup(lease), Reshaped: m.observe(lease, m.timings, restored, now)}
	if o.Member = m.included(); o.Member {
		o.Renewed = m.ownEntry() != lastLanded
		o.Peers, o.Overdue = m.peers(now)
		//mutant:false A member whose writes are never acknowledged serves the hold first.
		if !m.open() {
			o.HoldUntil = m.holdEnds()
		}
		//mutant:false A member stops work on the slots that the plan takes from it.
		if m.table != nil && o.Reshaped {
			m.table.Lose(slots.Every.Minus(m.shares[m.id]), ErrMoved)
		}
	}
	after, refusal := m.record, m.standingBy()
	m.mu.Unlock()

	switch {
	case refusal == nil || wasRefused != nil && wasRefused.Error() == refusal.Error():
	case errors.Is(refusal, ErrFull):
		log.Info("standing by", "cause", refusal)
	default:
		log.Error("cannot join the group", "err", refusal)
	}
	if o.Member && o.Reshaped {
		log.Info("the group has changed", "members", len(after.Members), "share", after.shares[m.id].Len())
		if !after.open() && (before == nil || before.uid != after.uid || !before.lists(m.id)) {
			log.Info("no slot is taken until the hold is over: the Lease is new, and may have been deleted under replicas that are still working")
		} else if after.open() && before != nil && !before.open() {
			log.Info("the hold is over, and slots are being taken")
		}
	}
	return o
}

func (m *member) InHold() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.record != nil && !m.open()
}

// standingBy returns why the group that holds the Lease has no place for this replica, or nil.
func (m *member) standingBy() error {
	switch {
	case m.record == nil || m.included():
		return m.refusal
	case m.lists(m.id):
		return fmt.Errorf("%w: its annotation %s is missing or damaged, so this replica stands by until it has been dropped as silent",
			ErrIncompatible, entryPrefix+m.id)
	case len(m.Members) == maxMembers:
		return ErrFull
	}
	return nil
}

func (m *member) peers(now time.Time) (all, overdue []crash.Process) {
	for id, s := range m.entries {
		if id == m.id || s.Pod == nil {
			continue
		}
		if all = append(all, *s.Pod); now.Sub(s.since) >= m.host.RetryPeriod*3/2 {
			overdue = append(overdue, *s.Pod)
		}
	}
	return all, overdue
}

func (m *member) Ended(p crash.Process) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range m.entries {
		s.ended = s.ended || s.Pod != nil && *s.Pod == p
	}
}

func (*member) NewHolder() string { return holderPrefix + strings.ToLower(rand.Text()[:12]) }

func (m *member) Found(lease *coordinationv1.Lease, hold time.Duration, pod *crash.Process) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// Other electors carry an earlier group's entries along.
	maps.DeleteFunc(lease.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, entryPrefix) })
	h := header{
		Version: formatVersion, Holder: *lease.Spec.HolderIdentity, timings: m.timings,
		HoldMillis: (hold + time.Millisecond - 1).Milliseconds(),
		Open:       lease.UID, // A Lease that is being created has none.
	}
	lease.Annotations[headerKey] = encode(h.with(plan{members: []string{m.id}}))
	lease.Annotations[entryPrefix+m.id] = m.nextEntry(slots.Set{}, pod)
}

func (m *member) nextEntry(held slots.Set, pod *crash.Process) string {
	m.writes++
	m.lastEntry = encode(entry{Identity: m.identity, Writes: m.writes, Slots: held, Pod: pod})
	return m.lastEntry
}

// Acknowledged is the only place where a slot's term begins. An entry that was merely seen
// to have the slot may yet be replaced by a late write that gives it up.
func (m *member) Acknowledged(version uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.table == nil || !m.included() || !m.open() {
		return
	}
	if held := m.entries[m.id].Slots; held != m.acknowledged {
		m.acknowledged, m.movedUnder = held, m.record
	}
	m.table.Gain(m.acknowledged.Intersect(m.shares[m.id]), version)
}

// holders names the other members whose entries have any of the slots.
func (m *member) holders(of slots.Set) (identities []string) {
	for id, s := range m.entries {
		if id != m.id && s.Slots.Intersect(of).Len() > 0 {
			identities = append(identities, s.Identity)
		}
	}
	slices.Sort(identities)
	return identities
}
