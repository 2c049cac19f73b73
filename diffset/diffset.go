// Package diffset compares slices as sets, so that the same things in another
// order do not look like a change.
//
// Order and duplicates are ignored, and nil equals empty. Inputs are never
// changed, results keep their order, and the time is linear in their length.
// Elements are compared with ==, so pointers are compared by address: use
// [EqualBy] or [ByKey] for those. A slice may have up to 2,147,483,647 elements.
package diffset

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Equal reports whether a and b have the same elements. It allocates nothing if
// neither has more than 16.
func Equal[T comparable](a, b []T) bool {
	if small(a, b) {
		onlyA, onlyB := scan(a, b)
		return onlyA|onlyB == 0
	}
	if slices.Equal(a, b) {
		return true
	}
	in := indexOf(a)
	return in.visit(b, 1) == nil && in.unvisited == 0
}

// EqualBy reports whether a and b have the same keys. It serves elements that
// are not comparable, or of which only a part matters.
func EqualBy[T any, K comparable](a, b []T, key func(T) K) bool {
	var bufA, bufB [smallLen]K
	return Equal(appendKeys(bufA[:0], a, key), appendKeys(bufB[:0], b, key))
}

func appendKeys[T any, K comparable](keys []K, items []T, key func(T) K) []K {
	keys = slices.Grow(keys, len(items))
	for _, item := range items {
		keys = append(keys, key(item))
	}
	return keys
}

// EqualCounts is like [Equal], except that each element must occur as many times
// in a as in b.
func EqualCounts[T comparable](a, b []T) bool {
	if len(a) != len(b) {
		return false
	}
	counts := make(map[T]int, len(a))
	for _, x := range a {
		counts[x]++
	}
	for _, x := range b {
		if counts[x]--; counts[x] < 0 {
			return false
		}
	}
	return true
}

// Changes turn one set into another. Each element appears once.
type Changes[T comparable] struct {
	Add    []T // in want and not in have
	Remove []T // in have and not in want
}

// Diff returns the changes that turn have into want.
func Diff[T comparable](have, want []T) Changes[T] {
	if small(have, want) {
		return smallDiff(have, want)
	}
	in := indexOf(have)
	c := Changes[T]{Add: in.visit(want, len(want))}
	c.Remove = in.rest()
	if in = indexOf(c.Add); in.unvisited < len(c.Add) {
		c.Add = in.rest() // Without the duplicates.
	}
	return c
}

// Empty reports whether there is nothing to change.
func (c Changes[T]) Empty() bool { return len(c.Add) == 0 && len(c.Remove) == 0 }

// String fits a log line: "+a +b -c", or "no changes". It shows at most eight
// elements of each kind, shortens long ones, and quotes any that could mislead.
func (c Changes[T]) String() string {
	if c.Empty() {
		return "no changes"
	}
	return strings.Join(append(describe("+", c.Add), describe("-", c.Remove)...), " ")
}

func describe[T any](sign string, items []T) []string {
	const maxItems, maxRunes = 8, 80
	var words []string
	for _, item := range items[:min(len(items), maxItems)] {
		text := fmt.Sprint(item)
		if utf8.RuneCountInString(text) > maxRunes {
			text = fmt.Sprintf("%.*s...", maxRunes, text)
		}
		if quoted := strconv.Quote(text); text == "" || len(quoted) != len(text)+2 || strings.ContainsFunc(text, unicode.IsSpace) {
			text = quoted
		}
		words = append(words, sign+text)
	}
	if len(items) > maxItems {
		words = append(words, fmt.Sprintf("%s(%d more)", sign, len(items)-maxItems))
	}
	return words
}
