// Package slots divides keys among the members of a group. Package shard says which
// slots a member has, and requeue and ctrlruntime work within them, without either
// importing the other.
package slots

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"iter"
	"math/bits"
)

// Count is how many slots there are.
const Count = 256

// Singleton is the slot whose member also runs what must run once.
const Singleton = 0

// Of returns a key's slot. It is a stored format; see docs/formats.md.
func Of(key string) uint8 { return sha256.Sum256([]byte(key))[0] }

// A Set is some slots. Its text is a stored format.
type Set [Count / 8]byte

// Every is the set of all slots.
var Every = Where(func(uint8) bool { return true })

// Where returns the slots for which f is true.
func Where(f func(slot uint8) bool) (s Set) {
	for slot := range Count {
		if f(uint8(slot)) {
			s[slot/8] |= 0x80 >> (slot % 8)
		}
	}
	return s
}

func only(slot uint8) (s Set) {
	s[slot/8] = 0x80 >> (slot % 8)
	return s
}

// Has reports whether slot is in s.
func (s Set) Has(slot uint8) bool { return s[slot/8]&(0x80>>(slot%8)) != 0 }

// Union returns the slots that are in either set.
func (s Set) Union(other Set) Set {
	for i := range s {
		s[i] |= other[i]
	}
	return s
}

// Minus returns the slots of s that are not in other.
func (s Set) Minus(other Set) Set {
	for i := range s {
		s[i] &^= other[i]
	}
	return s
}

// Intersect returns the slots that are in both sets.
func (s Set) Intersect(other Set) Set { return s.Minus(s.Minus(other)) }

// Len returns how many slots s has.
func (s Set) Len() (n int) {
	for _, b := range s {
		n += bits.OnesCount8(b)
	}
	return n
}

// All yields the slots in ascending order.
func (s Set) All() iter.Seq[uint8] {
	return func(yield func(uint8) bool) {
		for slot := range Count {
			if s.Has(uint8(slot)) && !yield(uint8(slot)) {
				return
			}
		}
	}
}

// MarshalText implements encoding.TextMarshaler.
func (s Set) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, s[:]), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Set) UnmarshalText(text []byte) error {
	if want := hex.EncodedLen(len(s)); len(text) != want {
		return fmt.Errorf("a set of slots has %d digits, not %d", want, len(text))
	}
	_, err := hex.Decode(s[:], text)
	return err
}
