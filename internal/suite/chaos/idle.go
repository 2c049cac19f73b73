package chaos

import (
	"slices"
	"time"
)

// cycle is the longest that a working operator goes without a write. Every key is due again within
// that time, so beyond it some key is waiting.
const cycle = requeueAfter + workTime

// A Cause is why no useful work was done.
type Cause string

// The causes. A moment has the first that fits.
const (
	CheckingCache Cause = "a new leader has yet to reconcile"
	NotWriting    Cause = "the leader's reconciles do not write"
	ServerDown    Cause = "the API server is down"
	LeaseNew      Cause = "the Lease is new, or was restored"
	LeaderGone    Cause = "the leader is dead, paused or cut off"
)

var causes = []Cause{CheckingCache, NotWriting, ServerDown, LeaseNew, LeaderGone}

// measureIdle finds the time in which a key waited and no write was accepted.
func (c *checker) measureIdle() {
	var useful []Span
	for _, w := range c.Writes {
		if w.Accepted {
			useful = append(useful, Span{w.At, w.At.Add(cycle)})
		}
	}
	idle := c.without(useful)
	if c.Idle = total(idle); c.Operator == KeelsonShards { // The causes are about one leader.
		return
	}
	c.IdleBy = map[Cause]time.Duration{}
	for _, cause := range causes {
		var rest []Span
		during := c.spansOf(cause)
		for _, s := range idle {
			rest = append(rest, s.without(during)...)
		}
		c.IdleBy[cause], idle = total(idle)-total(rest), rest
	}
}

func (c *checker) spansOf(cause Cause) (spans []Span) {
	switch cause {
	case CheckingCache, NotWriting:
		for _, t := range c.terms {
			if first := slices.IndexFunc(c.Work, func(w Work) bool { return w.Term == t.ID }); first >= 0 && cause == CheckingCache {
				t.To = c.Work[first].From
			}
			spans = append(spans, t.without(c.pauses[t.Process])...)
		}
	case ServerDown:
		for _, f := range c.Faults {
			if f.Kind == RestartServer || f.Kind == RestartEtcd || f.Kind == RestoreEtcd {
				spans = append(spans, f.Span)
			}
		}
	case LeaseNew:
		spans = append(spans, c.untilNextTerm(c.From))
		for _, f := range c.Faults {
			if f.Kind == DeleteLease {
				spans = append(spans, c.untilNextTerm(f.From))
			}
		}
		for _, at := range c.Restores {
			spans = append(spans, c.untilNextTerm(at))
		}
	case LeaderGone:
		spans = append(spans, c.Span)
	}
	return spans
}

func (c *checker) untilNextTerm(from time.Time) Span {
	if i := slices.IndexFunc(c.terms, func(t Term) bool { return t.From.After(from) }); i >= 0 {
		return Span{from, c.terms[i].From}
	}
	return Span{from, c.To}
}
