package requeue

import (
	"maps"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/queuerun"
)

// This file is the queue's half of informer.Source.Wrote.

const (
	writeWait = 10 * time.Second // how long a key waits for the cache to have a write
	maxHeard  = 16               // events that are remembered during one reconcile
)

// A write is one that the caller has announced for a key.
type write struct {
	queuerun.Event
	until  instant // when the wait for it ends
	cached bool
	own    bool // the key was being reconciled at the time
}

// heard is what has happened to a key during its reconcile. That may yet announce an
// event as its own write, so none is acted on before it returns.
type heard struct {
	events []queuerun.Event
	echo   bool
	since  instant
}

var _ queuerun.Events[int] = (*run[int])(nil)

// Changed implements queuerun.Events.
func (r *run[K]) Changed(key K, event queuerun.Event) bool {
	hash, ours := r.admit(key)
	if !ours {
		return r.ctx.Err() == nil
	}
	now := r.stamp()
	if !r.lock() {
		return false
	}
	r.backlog.changed(r.backlog.table.getOrCreate(key, hash), event, now, r.now)
	r.unlock()
	return true
}

// Cached implements queuerun.Events.
func (r *run[K]) Cached(key K, event queuerun.Event) {
	now := r.stamp()
	if hash, ours := r.admit(key); ours && r.lock() {
		r.backlog.markCached(key, r.backlog.table.get(key, hash), event, now)
		r.unlock()
	}
}

// Wrote implements queuerun.Events.
func (r *run[K]) Wrote(key K, event queuerun.Event) {
	w := write{Event: event, until: r.now().add(writeWait)}
	hash, ours := r.admit(key)
	if !ours || !r.lock() {
		return
	}
	defer r.mu.Unlock()
	b := r.backlog
	e := b.table.get(key, hash)
	w.own = e != nil && e.state == active
	w.cached = b.waited[e] // Or writes that keep coming would hold it for ever.
	if h, ok := b.heard[e]; ok {
		w.cached = slices.ContainsFunc(h.events, func(earlier queuerun.Event) bool { return earlier.Covers(event) })
		//mutant:false An echo that comes before the call of Wrote is still an echo.
		if slices.Contains(h.events, event) {
			h.echo, h.events = true, slices.DeleteFunc(h.events, func(earlier queuerun.Event) bool { return earlier == event })
			b.heard[e] = h
		}
	}
	b.writes[key] = append(b.writes[key], w)
}

func (b *backlog[K]) changed(e *entry[K], event queuerun.Event, now instant, clock func() instant) {
	var echo, own bool
	if len(b.writes) > 0 {
		b.markCached(e.key, e, event, now)
		for _, w := range b.writes[e.key] {
			if w.Event == event {
				echo, own = true, own || w.own
			}
		}
	}
	switch e.state {
	case active:
		if b.hear(e, event, own, now) {
			return
		}
	case delayed, listed, throttled:
		if own || echo && e.attempts > 0 {
			b.limitWait(e, clock())
			return
		}
	case unscheduled:
		if own && e.attempts > 0 { // It failed for good.
			b.limitWait(e, clock())
			return
		}
	case held, ready:
	}
	b.add(e, now, now)
}

// hear remembers an event of an active key, unless there have been too many.
func (b *backlog[K]) hear(e *entry[K], event queuerun.Event, echo bool, now instant) bool {
	h, ok := b.heard[e]
	if !ok {
		h.since = now
	}
	switch {
	case echo:
		h.echo = true
	case slices.Contains(h.events, event):
	case len(h.events) == maxHeard:
		return false
	default:
		h.events = append(h.events, event)
	}
	b.heard[e] = h
	return true
}

// limitWait acts on an echo for a key that is waiting. What looks like one may be somebody
// else's change: a patch that changes nothing returns the object's latest version. So it must
// lead to a run, though not sooner than any backoff would.
func (b *backlog[K]) limitWait(e *entry[K], now instant) {
	switch due := now.add(b.afterEcho); {
	case e.state == unscheduled:
		e.retry = false
		b.place(e, addLane, due, now)
	case e.state != throttled && due < e.due:
		e.due = due
		b.delayed.moveEarlier(e)
	}
}

// addHeard acts on what happened during a reconcile.
func (b *backlog[K]) addHeard(e *entry[K], o *outcome, now func() instant) {
	h := b.heard[e]
	delete(b.heard, e)
	switch {
	case len(h.events) > 0, h.echo && o.again == never && !o.terminal:
		b.add(e, h.since, h.since)
	//mutant:false What looks like an echo is never lost.
	case h.echo: // See limitWait.
		o.again = min(o.again, now().add(b.afterEcho))
	}
}

// markCached ends the waits that event satisfies. The key's entry may be nil.
func (b *backlog[K]) markCached(key K, e *entry[K], event queuerun.Event, now instant) {
	writes := b.writes[key]
	for i, w := range writes {
		writes[i].cached = w.cached || event.Covers(w.Event)
	}
	if e != nil && e.state == held && !slices.ContainsFunc(writes, write.awaited) {
		b.unschedule(e)
		b.place(e, e.lane, now, now)
	}
}

func (w write) awaited() bool { return !w.cached }

// holdForWrites holds e, which is about to run, if the cache lacks one of its writes. It
// reports whether it has given up on one instead.
func (b *backlog[K]) holdForWrites(e *entry[K], now instant) (gaveUp bool) {
	writes := b.writes[e.key]
	var until instant
	for _, w := range writes {
		if w.awaited() {
			until = max(until, w.until)
		}
	}
	//mutant:false A key waits until the cache has its write.
	if until > now && !b.waited[e] {
		e.state, e.due, e.lane, b.waited[e] = held, until, max(e.lane, dueLane), true
		b.delayed.push(e)
		return false
	}
	delete(b.waited, e)
	for i := range writes {
		writes[i].cached = true
	}
	return until > 0
}

// forgetWrites drops the writes whose echo would be very late by now.
func (b *backlog[K]) forgetWrites(now instant) {
	if len(b.writes) == 0 {
		return
	}
	for key, writes := range b.writes {
		if b.writes[key] = slices.DeleteFunc(writes, func(w write) bool { return w.until.add(writeWait) <= now }); len(b.writes[key]) == 0 {
			delete(b.writes, key)
		}
	}
	b.writes = maps.Collect(maps.All(b.writes)) // A map does not shrink.
}

func (r *run[K]) logStale(w *worker[K]) {
	r.beginCallback(w, &logger)
	r.cfg.Logger.WarnContext(r.ctx, "reconciling although the cache lacks a write that was announced", "key", w.job.entry.key, "waited", writeWait)
	w.endCall()
}
