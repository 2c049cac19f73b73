package requeue

import (
	"hash/maphash"
	"math/bits"
)

const minBuckets = 64

var seed = maphash.MakeSeed()

func hashOf[K comparable](key K) uint32 { return uint32(maphash.Comparable(seed, key)) }

// A table finds entries by key, and recycles them.
//
// A map would store each key a second time, hash it under the queue's lock both
// to insert and to delete it, and never give its memory back. Here the caller
// hashes once, before it takes the lock.
type table[K comparable] struct {
	buckets []*entry[K] // a power of two of them
	free    *entry[K]
	len     int
	peak    int // the greatest len since the last trim
}

func newTable[K comparable]() table[K] {
	return table[K]{buckets: make([]*entry[K], minBuckets)}
}

func (t *table[K]) bucket(hash uint32) **entry[K] {
	return &t.buckets[hash&uint32(len(t.buckets)-1)]
}

// get returns the entry for key, or nil.
func (t *table[K]) get(key K, hash uint32) *entry[K] {
	e := *t.bucket(hash)
	for e != nil && (e.hash != hash || e.key != key) {
		e = e.chain
	}
	return e
}

// getOrCreate returns the entry for key, which is unscheduled if it is new.
func (t *table[K]) getOrCreate(key K, hash uint32) *entry[K] {
	var nextFree *entry[K]
	if t.free != nil {
		nextFree = t.free.chain // Read early, so that this cache miss overlaps the bucket's.
	}
	if e := t.get(key, hash); e != nil {
		return e
	}
	if t.len == len(t.buckets) {
		t.resize(2 * t.len)
	}
	e := t.free
	if e == nil {
		e = new(entry[K])
	}
	t.free = nextFree
	e.key, e.hash = key, hash
	t.link(e)
	t.len++
	t.peak = max(t.peak, t.len)
	return e
}

func (t *table[K]) link(e *entry[K]) {
	bucket := t.bucket(e.hash)
	e.chain, *bucket = *bucket, e
}

func (t *table[K]) delete(e *entry[K]) {
	link := t.bucket(e.hash)
	for *link != e {
		link = &(*link).chain
	}
	*link = e.chain
	*e = entry[K]{chain: t.free}
	t.free = e
	t.len--
}

func (t *table[K]) resize(buckets int) {
	old := t.buckets
	t.buckets = make([]*entry[K], buckets)
	for _, e := range old {
		for e != nil {
			next := e.chain
			t.link(e)
			e = next
		}
	}
}

// trim gives memory back if little of it has been used since the last call, and
// reports whether it did.
func (t *table[K]) trim() bool {
	needed := max(minBuckets, 1<<bits.Len(uint(t.peak)))
	t.peak = t.len
	if needed > len(t.buckets)/2 {
		return false
	}
	t.free = nil
	t.resize(needed)
	return true
}
