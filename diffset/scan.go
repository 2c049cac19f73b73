package diffset

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// smallLen is the length up to which comparing pairs beats hashing.
const smallLen = 16

func small[T any](a, b []T) bool { return len(a) <= smallLen && len(b) <= smallLen }

// fingerprints has a fingerprint for each element. Elements with different ones differ.
type fingerprints [smallLen]uint64

// scan returns the positions, as bits, of the elements that only one of two
// small slices has.
func scan[T comparable](a, b []T) (onlyA, onlyB uint) {
	var printsA, printsB fingerprints
	fingerprint(&printsA, a)
	fingerprint(&printsB, b)

	onlyA, onlyB = 1<<len(a)-1, 1<<len(b)-1
	for j, want := range printsB[:len(b)] {
		for i, got := range printsA[:len(a)] {
			if got == want && a[i] == b[j] {
				onlyA &^= 1 << i
				onlyB &^= 1 << j
			}
		}
	}
	return onlyA, onlyB
}

// fingerprint notes both ends of each string, which tells most of them apart
// without the function call that comparing them takes. Other types get zeros.
func fingerprint[T any](into *fingerprints, items []T) {
	texts, _ := any(items).([]string)
	for i, s := range texts {
		if len(s) >= 8 {
			into[i] = 31*word(s) + word(s[len(s)-8:])
		} else if s != "" {
			into[i] = uint64(s[0]) | uint64(s[len(s)/2])<<8 | uint64(s[len(s)-1])<<16
		}
	}
}

func word(s string) uint64 { return binary.LittleEndian.Uint64([]byte(s[:8])) }

// smallDiff is Diff for small slices. One allocation serves both results.
func smallDiff[T comparable](have, want []T) Changes[T] {
	remove, add := scan(have, want)
	adds := bits.OnesCount(add)
	room := make([]T, adds+bits.OnesCount(remove))
	return Changes[T]{Add: pick(room[:0:adds], want, add), Remove: pick(room[adds:adds], have, remove)}
}

// pick appends the distinct elements at the given positions to an empty slice.
func pick[T comparable](picked, items []T, positions uint) []T {
	if positions == 0 {
		return nil
	}
	for i, x := range items {
		if positions&(1<<i) != 0 && !slices.Contains(picked, x) {
			picked = append(picked, x)
		}
	}
	return picked
}
