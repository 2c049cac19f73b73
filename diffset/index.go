package diffset

import (
	"hash/maphash"
	"math"
	"math/bits"
)

var seed = maphash.MakeSeed()

const (
	// visited is the top bit of a slot. The low bits are a position in items plus
	// 1, and those between come from the hash, which spares most comparisons.
	visited = 1 << 31

	// Elements are hashed a batch ahead of their look-ups. The look-ups are then
	// close enough together for the processor to overlap their cache misses.
	batchSize = 64
)

// An index is a hash set over a slice. Unlike a map it copies no element and
// holds no pointer, so it is quick to fill and costs the collector nothing.
type index[T comparable] struct {
	items     []T
	slots     []uint32 // 0 is empty, and most of them are
	position  uint32   // masks the low bits of a slot
	unvisited int
	hashes    [batchSize]uint64
}

// indexOf returns a value, because storing items through a pointer would move the
// caller's slice to the heap.
func indexOf[T comparable](items []T) index[T] {
	if len(items) > math.MaxInt32 {
		panic("diffset: more than 2,147,483,647 elements")
	}
	width := bits.Len(uint(len(items)))
	size := 2 << width
	if size <= 1<<14 { // While it fits the cache, a sparser table is quicker.
		size *= 2
	}
	in := index[T]{items: items, slots: make([]uint32, size), position: 1<<width - 1}
	for i := range items {
		if slot, tag := in.find(items, i); *slot == 0 {
			*slot = tag | uint32(i+1)
			in.unvisited++
		}
	}
	return in
}

// find returns the slot that holds xs[i], or else the empty one where it belongs.
// It must be called for each i in turn.
func (in *index[T]) find(xs []T, i int) (slot *uint32, tag uint32) {
	if i%batchSize == 0 {
		for k, x := range xs[i:min(i+batchSize, len(xs))] {
			in.hashes[k] = maphash.Comparable(seed, x)
		}
	}
	hash, tagBits := in.hashes[uint(i)%batchSize], ^(visited | in.position)
	for tag = uint32(hash>>32) & tagBits; ; hash++ {
		slot = &in.slots[hash&uint64(len(in.slots)-1)]
		if *slot == 0 || *slot&tagBits == tag && in.items[*slot&in.position-1] == xs[i] {
			return slot, tag
		}
	}
}

// visit marks xs as visited, and returns up to limit of them that are not in the set.
func (in *index[T]) visit(xs []T, limit int) (missing []T) {
	for i := range xs {
		if slot, _ := in.find(xs, i); *slot == 0 {
			if missing = append(missing, xs[i]); len(missing) == limit {
				break
			}
		} else if *slot&visited == 0 {
			*slot |= visited
			in.unvisited--
		}
	}
	return missing
}

// rest returns the distinct elements that have not been visited, in order.
func (in *index[T]) rest() []T {
	if in.unvisited == 0 {
		return nil
	}
	// Without a branch, since which slots are empty cannot be predicted.
	left := make([]bool, 1+len(in.items))
	for _, slot := range in.slots {
		left[slot&in.position] = slot&visited == 0
	}
	rest := make([]T, 0, in.unvisited)
	for i, x := range in.items {
		if left[i+1] {
			rest = append(rest, x)
		}
	}
	return rest
}
