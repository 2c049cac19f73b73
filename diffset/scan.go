package diffset

import (
	"math/bits"
	"slices"
)

// smallLen is the length up to which comparing pairs beats hashing.
const smallLen = 16

func small[T any](a, b []T) bool { return len(a) <= smallLen && len(b) <= smallLen }

// scan returns the positions, as bits, of the elements that only one of two
// small slices has.
func scan[T comparable](a, b []T) (onlyA, onlyB uint) {
	// Crossing matches off halves the comparisons.
	onlyA = 1<<len(a) - 1
next:
	for j, x := range b {
		for left := onlyA; left != 0; left &= left - 1 {
			if i := bits.TrailingZeros(left); a[i] == x {
				onlyA &^= 1 << i
				continue next
			}
		}
		onlyB |= 1 << j
	}
	return absent(a, onlyA, b), absent(b, onlyB, a)
}

// absent clears the positions of duplicates, whose match was already crossed off.
func absent[T comparable](items []T, positions uint, other []T) uint {
	for left := positions; left != 0; left &= left - 1 {
		if i := bits.TrailingZeros(left); slices.Contains(other, items[i]) {
			positions &^= 1 << i
		}
	}
	return positions
}

// pick returns the distinct elements at the given positions.
func pick[T comparable](items []T, positions uint) (picked []T) {
	for left := positions; left != 0; left &= left - 1 {
		if x := items[bits.TrailingZeros(left)]; !slices.Contains(picked, x) {
			picked = append(picked, x)
		}
	}
	return picked
}
