package chaos

import (
	"fmt"
	"slices"
	"time"
)

// The limits on how long one term may keep a key waiting.
const (
	// silenceLimit is for a leader that has begun to work, and can list. It has 45s to
	// notice a silent watch. The 4s are for the watch with which it checks, whose timeout
	// is the server's and is not scaled. The 5s are to try a new watch, and to stop.
	silenceLimit = 45*time.Second/speedup + 4*time.Second + 5*time.Second
	// waitLimit is for any leader.
	waitLimit = silenceLimit + startTimeout
)

// checkWaits finds terms that went on while a key waited for its first reconcile.
func (c *checker) checkWaits() {
	firstWork := map[string]time.Time{} // by term
	found := map[string][]Work{}        // by key
	for _, w := range c.Work {
		if _, ok := firstWork[w.Term]; !ok {
			firstWork[w.Term] = w.From
		}
		if w.Found {
			found[w.Key] = append(found[w.Key], w)
		}
	}
	for _, t := range c.terms {
		began, working := firstWork[t.ID]
		reported := false
		for _, want := range c.Wants {
			wait := c.waitOf(want, found[want.Key]).within(t.Span)
			if wait.length() == 0 {
				continue
			}
			waited := total(wait.without(c.pauses[t.Process]))
			c.LongestWait = max(c.LongestWait, waited)
			if !reported && (waited > waitLimit || working && c.ignoredSilence(t, wait.within(Span{began, t.To}))) {
				reported = true
				c.broken(GivesWay, wait, fmt.Sprintf("%s led while %s waited for %v", t.ID, want.Key, waited.Round(time.Millisecond)))
			}
		}
	}
}

// waitOf returns the time from when the cluster had a key until a reconcile found it.
func (c *checker) waitOf(want Want, found []Work) Span {
	wait := Span{want.Stored, c.endOf(want)}
	if i := slices.IndexFunc(found, func(w Work) bool { return !w.From.Before(want.From) }); i >= 0 {
		return wait.within(Span{wait.From, found[i].From})
	}
	return wait
}

// ignoredSilence reports whether a wait has a stretch beyond silenceLimit in which
// the term's replica had no fault but a silent watch.
func (c *checker) ignoredSilence(t Term, wait Span) bool {
	if wait.length() <= silenceLimit {
		return false
	}
	others := slices.Clone(c.pauses[t.Process])
	for _, f := range c.Faults {
		if f.Kind == BlackHole { // It leaves the connection dead, until a ping finds that out.
			f.To = f.To.Add(pingAfter + pingTimeout)
		}
		if f.Kind != SilentWatch && (f.Replica == t.Replica || f.Replica == everyone) {
			others = append(others, f.Span)
		}
	}
	return slices.ContainsFunc(wait.without(others), func(s Span) bool { return s.length() > silenceLimit })
}
