package chaos

import (
	"fmt"
	"slices"
	"time"
)

// A Promise is something that the checker verifies.
type Promise string

// The promises.
const (
	OneTerm     Promise = "no two terms at work together"
	NoLateStart Promise = "no new work after a successor began"
	TokensRise  Promise = "tokens rise"
	NoStale     Promise = "no stale write accepted"
	EveryKey    Promise = "every key reconciled after the faults"
	GivesWay    Promise = "no leader keeps a key waiting"
	FreshCache  Promise = "no term works on a cache from before it"
	OneAddress  Promise = "one lasting address per key"
	NoRestart   Promise = "no exit that was not asked for"
)

// A Violation is one case of a broken promise.
type Violation struct {
	Span
	Promise Promise
	Detail  string
}

// A Report is what the checker found in one history.
type Report struct {
	*History
	Violations []Violation
	// Overlap is the time for which two terms worked together against the guarantees.
	Overlap time.Duration
	// Tolerated is the overlap that the guarantees allow, just after a pause.
	Tolerated time.Duration
	// Refused counts the stale writes that the receiver rejected.
	Refused int
	// Leaderless is the time for which no running process had a term. Under shards it is
	// the mean over the slots.
	Leaderless time.Duration
	// Idle is the time without useful work: a key waited, and no write was accepted. IdleBy
	// divides that, except under shards.
	Idle   time.Duration
	IdleBy map[Cause]time.Duration
	// LongestWait is the most that one term kept a key waiting, while its process ran.
	LongestWait time.Duration
	// RecoveryTimes has, for each burst, the time from its end to the first accepted
	// write, in ascending order.
	RecoveryTimes []time.Duration
}

// Count returns how often a promise was broken.
func (r *Report) Count(promise Promise) (n int) {
	for _, v := range r.Violations {
		if v.Promise == promise {
			n++
		}
	}
	return n
}

type checker struct {
	Report
	terms  []Term // in the order in which they began
	byID   map[string]Term
	pauses map[string][]Span // by process
}

// Check verifies a history. It allows only what the guarantees do: a process that
// was paused may finish the work that it had begun, in the usual time to stop.
// After a restore, tokens start again, and a key that comes back may get a new address.
func Check(h *History) *Report {
	c := newChecker(h)
	if h.Operator == KeelsonShards {
		c.checkKeys()
	} else {
		c.checkTerms()
		c.checkStarts()
		c.checkWrites()
		c.checkWaits()
		c.checkCaches()
	}
	c.checkRecoveries()
	c.checkAddresses()
	c.checkExits()
	c.measureIdle()
	slices.SortStableFunc(c.Violations, func(a, b Violation) int { return a.From.Compare(b.From) })
	slices.Sort(c.RecoveryTimes)
	return &c.Report
}

func newChecker(h *History) *checker {
	c := &checker{Report: Report{History: h}, byID: map[string]Term{}, pauses: map[string][]Span{}}
	// Work that outlives its term is a violation too, so extend each term to its last work.
	lastWork := map[string]time.Time{}
	for _, w := range h.Work {
		if w.To.After(lastWork[w.Term]) {
			lastWork[w.Term] = w.To
		}
	}
	c.terms = slices.SortedStableFunc(slices.Values(h.Terms), func(a, b Term) int { return a.From.Compare(b.From) })
	for i, t := range c.terms {
		if lastWork[t.ID].After(t.To) {
			c.terms[i].To = lastWork[t.ID]
		}
		c.byID[t.ID] = t
	}
	for process, stalls := range h.Stalls {
		c.pauses[process] = slices.Clone(stalls)
	}
	for _, f := range h.Faults {
		if f.Kind == Pause {
			c.pauses[f.Process] = append(c.pauses[f.Process], f.Span)
		}
	}
	return c
}

func (c *checker) broken(promise Promise, s Span, detail string) {
	c.Violations = append(c.Violations, Violation{Span: s, Promise: promise, Detail: detail})
}

func (c *checker) checkTerms() {
	var led []Span
	for i, old := range c.terms {
		led = append(led, old.without(c.pauses[old.Process])...)
		if i > 0 && old.Token != 0 && old.Token <= c.terms[i-1].Token && !c.restoredBetween(c.terms[i-1], old) {
			c.broken(TokensRise, old.Span, fmt.Sprintf("%s has the token %d, after %d", old.ID, old.Token, c.terms[i-1].Token))
		}
		for _, next := range c.terms[i+1:] {
			if !next.From.Before(old.To) {
				break
			}
			tolerated := slices.Clone(c.pauses[next.Process])
			for _, pause := range c.pauses[old.Process] {
				tolerated = append(tolerated, Span{pause.From, pause.To.Add(stopAllowance)})
			}
			both := old.within(next.Span)
			parts := both.without(tolerated)
			c.Tolerated += total(both.without(slices.Concat(c.pauses[old.Process], c.pauses[next.Process]))) - total(parts)
			if len(parts) > 0 {
				c.Overlap += total(parts)
				c.broken(OneTerm, Span{parts[0].From, parts[len(parts)-1].To},
					fmt.Sprintf("%s worked beside %s for %v", old.ID, next.ID, total(parts).Round(time.Microsecond)))
			}
		}
	}
	c.Leaderless = total(c.without(led))
}

func (c *checker) restoredBetween(old, next Term) bool {
	return slices.ContainsFunc(c.Restores, func(at time.Time) bool { return old.From.Before(at) && !next.From.Before(at) })
}

// checkStarts allows a term one late reconcile per worker, which may have been
// paused just after its check.
func (c *checker) checkStarts() {
	succeeded := map[string]time.Time{}
	for i := 1; i < len(c.terms); i++ {
		succeeded[c.terms[i-1].ID] = c.terms[i].From
	}
	late := map[string][]Span{}
	for _, w := range c.Work {
		if at, ok := succeeded[w.Term]; ok && w.From.After(at) && c.byID[w.Term].wonBefore(w.From).Before(at) {
			late[w.Term] = append(late[w.Term], w.Span)
		}
	}
	for _, t := range c.terms {
		allowed := 0
		if slices.ContainsFunc(c.pauses[t.Process], func(pause Span) bool { return pause.within(t.Span).length() > 0 }) {
			allowed = workers
		}
		if work := late[t.ID]; len(work) > allowed {
			c.broken(NoLateStart, work[0], fmt.Sprintf("%s began %d reconciles after its successor's term had", t.ID, len(work)))
		}
	}
}

// checkWrites orders terms by when they began, because the tokens are under test.
func (c *checker) checkWrites() {
	var newest Term
	var newestWon time.Time
	for _, w := range c.Writes {
		switch t := c.byID[w.Term]; {
		case !w.Accepted:
			c.Refused++
		case t.wonBefore(w.At).Before(newestWon):
			c.broken(NoStale, Span{w.At, w.At}, fmt.Sprintf("%s wrote after %s", t.ID, newest.ID))
		default:
			newest, newestWon = t, t.wonBefore(w.At)
		}
	}
}

func (c *checker) checkRecoveries() {
	for i, recovery := range c.Recoveries {
		reconciled := map[string]bool{}
		for _, w := range c.Work {
			if w.Address != "" && !w.From.Before(recovery.From) && !w.To.After(recovery.To) &&
				(recovery.Replica == everyone || c.byID[w.Term].Replica == recovery.Replica) {
				reconciled[w.Key] = true
			}
		}
		for _, key := range recovery.Wanted {
			if !reconciled[key] {
				c.broken(EveryKey, recovery.Span, key+" was not reconciled")
			}
			if n := len(recovery.Addresses[key]); n != 1 {
				c.broken(OneAddress, recovery.Span, fmt.Sprintf("%s has %d addresses", key, n))
			}
		}
		for key := range recovery.Addresses {
			if !slices.Contains(recovery.Wanted, key) {
				c.broken(OneAddress, recovery.Span, key+" is not wanted, and has an address")
			}
		}

		first := slices.IndexFunc(c.Writes, func(w Write) bool { return w.Accepted && w.At.After(recovery.From) })
		if i > 0 && recovery.Replica == everyone && first >= 0 { // The first recovery is the start-up.
			c.RecoveryTimes = append(c.RecoveryTimes, c.Writes[first].At.Sub(recovery.From))
		}
	}
}

// checkCaches finds terms in which a reconcile had missed a change from before the term.
func (c *checker) checkCaches() {
	wants := map[string][]Want{}
	for _, want := range c.Wants {
		wants[want.Key] = append(wants[want.Key], want)
	}
	reported := map[string]bool{}
	for _, w := range c.Work {
		began := c.byID[w.Term].From
		mayHave, mustHave := false, false
		for _, want := range wants[w.Key] {
			mayHave = mayHave || !want.From.After(w.From) && (want.Gone.IsZero() || !want.Gone.Before(began))
			mustHave = mustHave || want.Stored.Before(began) && w.From.Before(c.endOf(want))
		}
		if stale := w.Found && !mayHave || !w.Found && mustHave; stale && !reported[w.Term] {
			reported[w.Term] = true
			c.broken(FreshCache, w.Span, fmt.Sprintf("%s reconciled %s without a change from before its term", w.Term, w.Key))
		}
	}
}

func (c *checker) checkAddresses() {
	ensured := map[string][]Work{}
	for _, w := range c.Work {
		if w.Address != "" {
			ensured[w.Key] = append(ensured[w.Key], w)
		}
	}
	for _, want := range c.Wants {
		var given string
		for _, w := range ensured[want.Key] {
			if w.From.Before(want.From) || w.To.After(c.endOf(want)) {
				continue
			}
			if given != "" && given != w.Address {
				c.broken(OneAddress, w.Span, fmt.Sprintf("%s was given %s, and then %s", w.Key, given, w.Address))
			}
			given = w.Address
		}
	}
}

func (c *checker) checkExits() {
	for _, e := range c.Exits {
		if !e.Asked || e.Status > 0 {
			c.broken(NoRestart, Span{e.At, e.At}, fmt.Sprintf("%s exited with status %d", e.Process, e.Status))
		}
	}
}
