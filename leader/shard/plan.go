package shard

import (
	"cmp"
	"slices"

	"github.com/keelson/keelson/internal/slots"
)

// maxMembers is small, because every member receives every renewal.
const maxMembers = 16

// A plan says who the members are, and which of them is to have each slot. It is never modified.
//
// It is not what a member holds, which is in its entry. A member claims a slot only by a write that
// tests the plan, and only if no other entry has the slot. That plan must give the slot to the member,
// or to one that the write drops. While it stands, nobody else can claim the slot. So the write tests
// the entries of those that it drops, and no other member's.
type plan struct {
	members []string           // their IDs
	owners  [slots.Count]uint8 // indexes into members
}

// share returns the slots that a member is to have.
func (p plan) share(id string) slots.Set {
	i := slices.Index(p.members, id)
	return slots.Where(func(slot uint8) bool { return int(p.owners[slot]) == i })
}

// reshaped returns a plan for the members, of which there must be some. Those that had a share, and
// those in starting, get even ones; if that is nobody, all do. As few slots move as can.
func (p plan) reshaped(members []string, starting ...string) plan {
	had := map[string]int{}
	for _, id := range members {
		had[id] = p.share(id).Len()
	}
	workers := slices.DeleteFunc(slices.Clone(members), func(id string) bool { return had[id] == 0 && !slices.Contains(starting, id) })
	if len(workers) == 0 {
		workers = slices.Clone(members)
	}
	// The slots that do not divide evenly stay with those who have the most.
	slices.SortStableFunc(workers, func(a, b string) int { return cmp.Compare(had[b], had[a]) })
	room := map[string]int{}
	for i, id := range workers {
		room[id] = (slots.Count + len(workers) - 1 - i) / len(workers)
	}

	next := plan{members: members}
	give := func(slot int, id string) {
		next.owners[slot] = uint8(slices.Index(members, id))
		room[id]--
	}
	var moving []int
	for slot, owner := range p.owners { // A member keeps its lowest, so a join never moves the singleton.
		if len(p.members) > 0 && room[p.members[owner]] > 0 {
			give(slot, p.members[owner])
		} else {
			moving = append(moving, slot)
		}
	}
	for _, slot := range moving {
		give(slot, workers[slices.IndexFunc(workers, func(id string) bool { return room[id] > 0 })])
	}
	return next
}
