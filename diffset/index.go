package diffset

import (
	"hash/maphash"
	"math/bits"
)

var seed = maphash.MakeSeed()

// An index is a hash set over a slice. Unlike a map it copies no element and
// holds no pointer, so it is quick to fill and costs the collector nothing.
type index[T comparable] struct {
	items []T
	// A slot is 0 or, in its low bits, a position in items plus 1. The high bits
	// are the hash's, which spares nearly every comparison that would fail.
	slots     []uint64
	pending   []bool // by position: the first of its value, and not yet visited
	unvisited int
}

func indexOf[T comparable](items []T) *index[T] {
	in := &index[T]{items: items, slots: make([]uint64, 2<<bits.Len(uint(len(items)))), pending: make([]bool, len(items))}
	for i, x := range items {
		if slot, tag := in.find(x); *slot == 0 {
			*slot, in.pending[i] = tag|uint64(i+1), true
			in.unvisited++
		}
	}
	return in
}

func (in *index[T]) mask() uint64 { return uint64(len(in.slots) - 1) }

// find returns the slot that holds x, or else the empty one where it belongs.
func (in *index[T]) find(x T) (slot *uint64, tag uint64) {
	hash, mask := maphash.Comparable(seed, x), in.mask()
	tag = hash &^ mask
	for i := hash & mask; ; i = (i + 1) & mask {
		if s := in.slots[i]; s == 0 || s&^mask == tag && in.items[s&mask-1] == x {
			return &in.slots[i], tag
		}
	}
}

// visit reports whether x is in the set, and crosses it off.
func (in *index[T]) visit(x T) bool {
	slot, _ := in.find(x)
	if *slot == 0 {
		return false
	}
	if pending := &in.pending[*slot&in.mask()-1]; *pending {
		*pending = false
		in.unvisited--
	}
	return true
}

// rest returns the distinct elements that have not been visited, in order.
func (in *index[T]) rest() []T {
	if in.unvisited == 0 {
		return nil
	}
	rest := make([]T, 0, in.unvisited)
	for i, pending := range in.pending {
		if pending {
			rest = append(rest, in.items[i])
		}
	}
	return rest
}
