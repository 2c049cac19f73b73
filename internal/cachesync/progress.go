package cachesync

import "time"

// quiet is the silence that is taken for the end of something which has no end marker:
// a replay of history, or an informer's backlog.
const quiet = 50 * time.Millisecond

// progress is how far an informer has come.
//
// Its reflector puts events in a queue, and another goroutine applies them to the
// store. A bookmark, or a list that changed nothing, reaches no handler, so the store's
// own version is not always known.
type progress struct {
	received version // everything up to this is in the queue or the store
	handled  version // an event with this version is in the store
	applied  version // everything up to this is in the store, for certain
	settled  version // the same, if an informer that is quiet has no backlog
	resume   version // a watch from here misses nothing that the store lacks
	idle     time.Duration
}

// An observer works out progress from one look after another.
type observer struct {
	cache *Cache
	progress
	events uint64
	moved  time.Time // when a look last showed a change
	since  time.Time // the same, or when a look was last held up
	mark   version   // an earlier value of received
}

func (c *Cache) observe() *observer {
	now := time.Now()
	o := &observer{cache: c, moved: now, since: now}
	o.look()
	return o
}

func (o *observer) look() progress {
	c, began := o.cache, time.Now()
	c.cached("") // It waits for an event that is being applied.
	c.mu.Lock()
	handled, checked, events := c.handled, c.checked, o.cache.events
	c.mu.Unlock()
	received, now := c.received(), time.Now()

	if received != o.received || events != o.events {
		o.moved, o.since = now, now
	} else if now.Sub(began) > quiet/2 {
		o.since = now
	}
	if !received.reached(o.received) { // Storage was restored, or this is the first look.
		o.progress, o.mark = progress{}, received
	}
	o.received, o.events, o.idle = received, events, now.Sub(o.since)
	if o.handled = ""; received.reached(handled) {
		o.handled = handled
	}
	// A list's objects come in no order, so a version that has been handled says nothing
	// of earlier ones. But the queue is in order: a later one shows that the mark is done.
	if o.handled.passed(o.mark) {
		o.applied, o.mark = o.mark, received
	}
	if o.settled = latest(o.settled, o.applied); o.idle >= quiet {
		o.settled = received
	}
	if o.resume = latest(o.handled, checked); !received.reached(o.resume) {
		o.resume = received
	}
	return o.progress
}
