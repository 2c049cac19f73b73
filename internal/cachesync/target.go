package cachesync

import (
	"fmt"
	"slices"
	"time"
)

// longIdle is how long an informer that has received a version must be quiet, to be
// believed although its store does not show what was expected.
const longIdle = time.Second

// A state is what a store or the server holds for one key.
type state struct {
	exists  bool
	version version // of the object, or of its deletion
}

// A target is what a cache must reach. It is fixed, so that a late watch gets there too.
type target interface {
	// missing names something that shows the cache to be older, or returns "".
	missing(c *Cache, p progress) string
}

// A versionTarget is the server's state at one version.
type versionTarget struct {
	version   version
	unseen    map[string]state // what the cache has yet to be seen to reach
	all       map[string]state // every object, if the type was listed
	lastEvent version          // the last one up to version that the cache may have missed
}

// add takes in the events that followed the cache's version.
func (t *versionTarget) add(h history) {
	if t.version.reached(h.from) {
		t.lastEvent = latest(t.lastEvent, h.from)
	}
	for _, e := range h.events {
		if t.version.reached(e.version) {
			t.lastEvent, t.unseen[e.key] = latest(t.lastEvent, e.version), e.state
		}
	}
}

func (t *versionTarget) missing(c *Cache, p progress) string {
	if p.applied.reached(t.version) || p.received.reached(t.version) && p.idle >= longIdle {
		return ""
	}
	for key, want := range t.unseen {
		have := c.cached(key)
		switch {
		case have.version.reached(want.version), !want.exists && !have.exists:
		case p.settled.reached(want.version) && p.handled.reached(want.version): // It has changed again.
		case p.settled.reached(want.version) && want.exists && have == (state{exists: true}): // A transform dropped its version.
		case want.exists:
			return fmt.Sprintf("version %s of %q", want.version, key)
		default:
			return fmt.Sprintf("the deletion of %q", key)
		}
		delete(t.unseen, key)
	}
	if t.all != nil {
		for _, key := range c.informer.GetStore().ListKeys() {
			if _, listed := t.all[key]; listed {
				continue
			}
			if have := c.cached(key); have.exists && !have.version.passed(t.version) {
				return fmt.Sprintf("the deletion of %q", key)
			}
		}
	}
	// An object that came and went is in neither the list nor the store, yet a cache
	// that is behind is about to show it.
	//mutant:false A cache must have applied the last event that it missed.
	if t.lastEvent != "" && !p.settled.reached(t.lastEvent) {
		return fmt.Sprintf("the events up to version %s", t.lastEvent)
	}
	return ""
}

// contradiction returns a key in which a cache that has reached t differs from its list.
// That is all there is to show a restore after which the server's version has caught up.
func (t *versionTarget) contradiction(c *Cache) string {
	if t.all == nil {
		return ""
	}
	ours := c.feed != nil // Otherwise a filter may differ, and so explain an object on one side only.
	for key, want := range t.all {
		have := c.cached(key)
		if have != want && t.version.reached(have.version) && (ours || have.version.passed(want.version)) {
			return key
		}
		if ours && !have.exists && t.version.reached(c.received()) {
			return key
		}
	}
	for _, key := range c.informer.GetStore().ListKeys() {
		if ours && !t.all[key].exists && t.version.reached(c.cached(key).version) {
			return key
		}
	}
	return ""
}

// An equalTarget is for versions that cannot be ordered: those that are not numbers,
// and those from either side of a restore. Each key must be seen as a list showed it.
// The cache may have gone past the first list, so later ones count too.
type equalTarget struct {
	unseen   map[string][]state
	first    map[string]state // the first list
	searched bool             // the cache has been searched for keys that the first list lacks
	grown    bool             // a later list had such a key, so a search might always find more
}

func newEqualTarget(c *Cache, listed map[string]state) *equalTarget {
	t := &equalTarget{unseen: map[string][]state{}, first: listed}
	for _, key := range c.informer.GetStore().ListKeys() {
		t.unseen[key] = nil
	}
	for key := range listed {
		t.unseen[key] = nil
	}
	t.allow(listed)
	return t
}

func (t *equalTarget) allow(listed map[string]state) {
	for key := range listed {
		//mutant:skip A type that keeps gaining objects does not keep its cache from being current.
		t.grown = t.grown || !t.first[key].exists
	}
	for key, states := range t.unseen {
		if !slices.Contains(states, listed[key]) {
			t.unseen[key] = append(states, listed[key])
		}
	}
}

func (t *equalTarget) missing(c *Cache, _ progress) string {
	missing := t.compare(c)
	if missing != "" || t.searched && t.grown {
		return missing
	}
	// On its way, the cache may have gained an object that has since been deleted.
	for _, key := range c.informer.GetStore().ListKeys() {
		if !t.first[key].exists {
			t.unseen[key] = []state{{}}
		}
	}
	t.searched = true
	return t.compare(c)
}

func (t *equalTarget) compare(c *Cache) (missing string) {
	for key, states := range t.unseen { // All of them, since a match may not last.
		switch want := states[len(states)-1]; {
		case slices.Contains(states, c.cached(key)):
			delete(t.unseen, key)
		case missing != "":
		case want.exists:
			missing = fmt.Sprintf("version %q of %q", want.version, key)
		default:
			missing = fmt.Sprintf("the deletion of %q", key)
		}
	}
	return missing
}
