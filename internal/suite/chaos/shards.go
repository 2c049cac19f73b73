package chaos

import (
	"fmt"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/slots"
)

// Under shards every member works, and each key has terms of its own. So the checker's rules
// for terms are applied to one key at a time.

// checkKeys is checkTerms and the other rules about terms, for a sharded operator.
func (c *checker) checkKeys() {
	byKey := map[string]*History{}
	for _, want := range c.Wants {
		if byKey[want.Key] == nil {
			byKey[want.Key] = &History{Span: c.Span, Faults: c.Faults, Stalls: c.Stalls, Restores: c.Restores}
		}
		byKey[want.Key].Wants = append(byKey[want.Key].Wants, want)
	}
	for key, h := range byKey {
		c.checkKey(key, *h)
		c.checkWaitsOf(key, *h)
	}

	var held time.Duration
	for _, h := range c.Holdings {
		held += total(h.without(c.pauses[h.Process])) * time.Duration(h.Slots.Len())
	}
	c.Leaderless = max(c.length()-held/slots.Count, 0)
}

// checkKey takes a key's term to last from the first reconcile with its token to the last.
func (c *checker) checkKey(key string, h History) {
	name := func(membership string, token uint64) string {
		return fmt.Sprintf("%s#%d of %s", membership, token, key)
	}
	joined := map[string]time.Time{}
	for _, w := range c.Work {
		if w.Key != key {
			continue
		}
		t := c.byID[w.Term]
		w.Term = name(w.Term, w.Token)
		if _, known := joined[w.Term]; !known {
			joined[w.Term] = t.From
			t.ID, t.Token, t.Span = w.Term, w.Token, Span{c.beganBy(w, t.Process), w.To}
			h.Terms = append(h.Terms, t)
		}
		h.Work = append(h.Work, w)
	}
	for _, w := range c.Writes {
		if w.Key == key {
			w.Term = name(w.Term, w.Token)
			h.Writes = append(h.Writes, w)
		}
	}

	k := newChecker(&h)
	k.checkTerms()
	k.checkStarts()
	k.checkWrites()
	// A slot is gained at some time before its first reconcile, but after its member has joined, and
	// after the last member began its last reconcile.
	for i, t := range k.terms {
		t.From = joined[t.ID]
		for _, w := range h.Work {
			if i > 0 && w.Term == k.terms[i-1].ID && !w.Late && w.From.After(t.From) {
				t.From = w.From
			}
		}
		k.byID[t.ID] = t
	}
	k.checkCaches()
	c.add(k)
}

// beganBy returns a time at which a reconcile's term had begun. One that was paused just after
// it entered its slot tells the time only when it wakes.
func (c *checker) beganBy(w Work, process string) time.Time {
	for _, pause := range c.pauses[process] {
		if w.Late && pause.From.Before(w.From) && w.From.Before(pause.To.Add(stopAllowance)) {
			w.From = pause.From
		}
	}
	return w.From
}

// checkWaitsOf takes a key's term to last while a member says that it has the key's slot.
func (c *checker) checkWaitsOf(key string, h History) {
	slot := slots.Of(key)
	for _, holding := range c.Holdings {
		if !holding.Slots.Has(slot) {
			continue
		}
		if i := slices.IndexFunc(h.Terms, func(t Term) bool { return t.Process == holding.Process && t.To.Equal(holding.From) }); i >= 0 {
			h.Terms[i].To = holding.To
		} else if i := slices.IndexFunc(c.terms, func(t Term) bool { return t.Process == holding.Process && t.To.After(holding.From) }); i >= 0 {
			t := c.terms[i]
			t.Span = holding.Span
			h.Terms = append(h.Terms, t)
		}
	}
	k := &checker{Report: Report{History: &h}, terms: h.Terms, pauses: c.pauses}
	h.Work = c.Work // A member that has begun to work on any key must notice a silent watch.
	k.checkWaits()
	c.add(k)
}

func (c *checker) add(key *checker) {
	c.Violations = append(c.Violations, key.Violations...)
	c.Overlap, c.Tolerated, c.Refused = c.Overlap+key.Overlap, c.Tolerated+key.Tolerated, c.Refused+key.Refused
	c.LongestWait = max(c.LongestWait, key.LongestWait)
}
