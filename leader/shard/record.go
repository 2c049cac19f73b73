package shard

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson/keelson/internal/crash"
	"github.com/keelson/keelson/internal/joint"
	"github.com/keelson/keelson/internal/slots"
)

// This file is the stored format, which docs/formats.md describes. Every later release has to
// read what it writes.

const (
	formatVersion = 1
	holderPrefix  = joint.HolderPrefix
	headerKey     = "keelson/shards"
	entryPrefix   = "keelson/member."
	digits        = "0123456789abcdef" // one for each member
)

// A header is the part of the record that all members share. Each change raises its generation,
// so a write that tests it cannot land after anyone has come or gone.
type header struct {
	Version    int    `json:"version"`
	Holder     string `json:"holder"`
	Generation uint64 `json:"generation"`
	timings
	// HoldMillis is the founder's hold. Open is the Lease's UID once that is over, so a copy of
	// the Lease is in a hold again.
	HoldMillis int64     `json:"holdMillis"`
	Open       types.UID `json:"open"`
	Members    []string  `json:"members"`
	Slots      string    `json:"slots"`
}

// timings must be the same for all members, since each judges the others' silence by its own.
type timings struct {
	LeaseDuration string `json:"leaseDuration"`
	RenewDeadline string `json:"renewDeadline"`
	RetryPeriod   string `json:"retryPeriod"`
}

func (t timings) String() string {
	return fmt.Sprintf("LeaseDuration %q, RenewDeadline %q and RetryPeriod %q", t.LeaseDuration, t.RenewDeadline, t.RetryPeriod)
}

// An entry is one member's part of the record. Only that member changes it.
type entry struct {
	Identity string         `json:"identity"`
	Writes   uint64         `json:"writes"` // rises, so that no two writes leave the same entry
	Slots    slots.Set      `json:"slots"`
	Pod      *crash.Process `json:"pod,omitempty"`
}

// A record is the header of a Lease that a group holds. It is never modified.
type record struct {
	header
	plan   plan
	uid    types.UID
	shares map[string]slots.Set // by ID, from the plan
	text   string               // of the header
}

func (r *record) open() bool { return r.Open == r.uid }

func (r *record) lists(id string) bool { return slices.Contains(r.Members, id) }

// sameHeader reports whether a Lease has r's header, which then need not be parsed again.
func (r *record) sameHeader(lease *coordinationv1.Lease) bool {
	return r != nil && heldByGroup(lease) && *lease.Spec.HolderIdentity == r.Holder && lease.UID == r.uid && lease.Annotations[headerKey] == r.text
}

func heldByGroup(lease *coordinationv1.Lease) bool {
	return lease != nil && lease.Spec.HolderIdentity != nil && strings.HasPrefix(*lease.Spec.HolderIdentity, holderPrefix)
}

var validID = regexp.MustCompile(`^[a-z2-7]{12}$`)

// idOf returns the random end of an elector's identity.
func idOf(identity string) string { return identity[strings.LastIndexByte(identity, '_')+1:] }

// parse reads a Lease that a group holds.
func parse(lease *coordinationv1.Lease) (*record, error) {
	r := &record{uid: lease.UID, text: lease.Annotations[headerKey]}
	// A field of an unknown type leaves the others filled in, so a newer record still shows its version.
	err := json.Unmarshal([]byte(r.text), &r.header)
	if r.Version > formatVersion {
		return nil, fmt.Errorf("its record has version %d, and this release knows only %d", r.Version, formatVersion)
	}
	if err == nil {
		err = r.readPlan(*lease.Spec.HolderIdentity)
	}
	if err != nil {
		return nil, fmt.Errorf("its annotation %s is damaged: %w", headerKey, err)
	}
	return r, nil
}

func (r *record) readPlan(holder string) error {
	switch {
	case r.Version != formatVersion, r.Holder != holder:
		return errors.New("it has no version, or is of another holder")
	case len(r.Members) > maxMembers, len(slices.Compact(slices.Sorted(slices.Values(r.Members)))) != len(r.Members),
		slices.ContainsFunc(r.Members, func(id string) bool { return !validID.MatchString(id) }):
		return fmt.Errorf("its members are not up to %d different IDs", maxMembers)
	case len(r.Slots) != slots.Count:
		return fmt.Errorf("it has %d slots", len(r.Slots))
	}
	r.plan.members = r.Members
	for slot := range slots.Count {
		owner := strings.IndexByte(digits[:len(r.Members)], r.Slots[slot])
		if owner < 0 {
			return fmt.Errorf("slot %d has no member", slot)
		}
		r.plan.owners[slot] = uint8(owner)
	}
	r.shares = map[string]slots.Set{}
	for _, id := range r.Members {
		r.shares[id] = r.plan.share(id)
	}
	return nil
}

// parseEntry reports whether text is an entry of the member. One that is not may hide any slot.
func parseEntry(id, text string) (entry, bool) {
	e := entry{Slots: slots.Every}
	if json.Unmarshal([]byte(text), &e) != nil || idOf(e.Identity) != id {
		return entry{Identity: id, Slots: slots.Every}, false
	}
	if e.Pod != nil && (e.Pod.Identity != e.Identity || !e.Pod.Valid()) {
		e.Pod = nil
	}
	return e, true
}

// with returns the header that follows h, for a plan.
func (h header) with(p plan) header {
	owners := make([]byte, slots.Count)
	for slot, owner := range p.owners {
		owners[slot] = digits[owner]
	}
	h.Generation, h.Members, h.Slots = h.Generation+1, p.members, string(owners)
	return h
}

func encode[T header | entry](value T) string {
	text, _ := json.Marshal(value) // These types always encode.
	return string(text)
}
