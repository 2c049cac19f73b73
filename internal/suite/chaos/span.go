package chaos

import (
	"slices"
	"time"
)

// A Span is a stretch of time. All processes share one host, and so one clock.
type Span struct{ From, To time.Time }

func (s Span) length() time.Duration { return max(0, s.To.Sub(s.From)) }

func (s Span) within(other Span) Span {
	if other.From.After(s.From) {
		s.From = other.From
	}
	if other.To.Before(s.To) {
		s.To = other.To
	}
	return s
}

// without returns the parts of s that none of the holes covers, in order.
func (s Span) without(holes []Span) (parts []Span) {
	for _, hole := range slices.SortedFunc(slices.Values(holes), func(a, b Span) int { return a.From.Compare(b.From) }) {
		if hole = hole.within(s); hole.length() > 0 {
			parts = append(parts, Span{s.From, hole.From})
			s.From = hole.To
		}
	}
	return slices.DeleteFunc(append(parts, s), func(part Span) bool { return part.length() == 0 })
}

func total(spans []Span) (sum time.Duration) {
	for _, s := range spans {
		sum += s.length()
	}
	return sum
}
