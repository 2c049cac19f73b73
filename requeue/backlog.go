package requeue

import (
	"maps"
	"math"
	"time"
)

// maxOvertakes is how many keys in a row may pass the first of a lower lane, which
// leaves a resync at least an eighth of the reconciles.
const maxOvertakes = 7

// A backlog is the state of every key in one run. It has no lock and no timer.
//
// Every entry is in the table, and its state says where else. An entry is in failures
// exactly when its attempts are above zero.
type backlog[K comparable] struct {
	table      table[K]
	lanes      [laneCount]list[K]
	overtakes  [addLane]uint8
	generation uint8 // counts the lists of keys that resyncs have queued

	ready, active int
	delayed       heap[K]
	listed        int // how many of those are ready too
	listedAt      instant
	retries       retryLimit[K]
	failures      map[*entry[K]]failure
	resyncs       int // how many have begun

	writes    map[K][]write // see writes.go
	heard     map[*entry[K]]heard
	waited    map[*entry[K]]bool // the keys that have been held, and have yet to run
	afterEcho time.Duration      // the longest that an echo leaves a key waiting
}

type failure struct {
	Failure
	resync int // the latest to have begun when the key failed
}

// An outcome is what a finished reconcile means for its key.
type outcome struct {
	err      error
	terminal bool
	again    instant // when to run it again, or never
}

func newBacklog[K comparable](cfg *Config[K]) *backlog[K] {
	return &backlog[K]{
		table: newTable[K](), retries: newRetryLimit[K](cfg.RetryRate, cfg.RetryBurst),
		failures: map[*entry[K]]failure{}, writes: map[K][]write{}, heard: map[*entry[K]]heard{},
		waited: map[*entry[K]]bool{}, afterEcho: cfg.MaxBackoff,
	}
}

// notReady counts the keys that are waiting for their time.
func (b *backlog[K]) notReady() int { return len(b.delayed) - b.listed + b.retries.len }

// add asks for a run of e by due. Of several requests, the earliest wins.
func (b *backlog[K]) add(e *entry[K], due, now instant) {
	switch e.state {
	case unscheduled:
		e.retry = false
		b.place(e, addLane, due, now)
	case active:
		//mutant:skip An add during a run gives one more run.
		e.due, e.lane = min(e.due, due), addLane
	case ready:
		if e.retry && due <= now {
			e.retry = false
			b.retries.admitted--
		}
		if e.lane != addLane {
			b.unschedule(e)
			b.makeReady(e, addLane)
		}
	case listed, throttled:
		if e.lane = addLane; e.state == listed || due <= now {
			b.unschedule(e)
			e.retry = false
			b.place(e, addLane, now, now)
		}
	case held:
		e.lane = addLane
	case delayed:
		if e.lane = addLane; due <= now {
			b.unschedule(e)
			e.retry = false
			b.place(e, addLane, due, now)
		} else if due < e.due {
			e.due, e.retry = due, false
			b.delayed.moveEarlier(e)
		}
	}
}

// list gives e a turn in a resync. It keeps any turn that it has, which may come sooner.
func (b *backlog[K]) list(e *entry[K], now instant) {
	switch e.state {
	case unscheduled:
		e.retry = false
		b.place(e, resyncLane, now, now)
	case active:
		e.due = min(e.due, now)
	case delayed:
		e.state, b.listedAt = listed, now
		b.lanes[resyncLane].push(e)
		b.ready++
		b.listed++
	case listed, held, throttled, ready:
	}
}

// place files an entry that is nowhere but in the table.
func (b *backlog[K]) place(e *entry[K], in lane, due, now instant) {
	e.due, e.lane = due, in
	switch {
	case due > now:
		e.state = delayed
		b.delayed.push(e)
	case e.retry:
		e.state = throttled
		b.retries.push(e)
	default:
		b.makeReady(e, in)
	}
}

func (b *backlog[K]) makeReady(e *entry[K], in lane) {
	e.state, e.lane = ready, in
	b.lanes[in].push(e)
	b.ready++
}

// unschedule takes an entry out of wherever it waits.
func (b *backlog[K]) unschedule(e *entry[K]) {
	switch e.state {
	case ready:
		b.lanes[e.lane].remove(e)
		b.ready--
	case listed:
		b.lanes[resyncLane].remove(e)
		b.ready--
		b.listed--
		b.delayed.remove(e)
	case delayed, held:
		b.delayed.remove(e)
	case throttled:
		b.retries.remove(e)
	case unscheduled, active:
	}
}

// laneWhenDue keeps a key ahead of any resync that has begun since it was taken.
func (b *backlog[K]) laneWhenDue(e *entry[K], in lane) lane {
	//mutant:false A resync never makes a key later than it was.
	if e.generation != b.generation {
		return max(in, dueLane)
	}
	return in
}

// nextDue returns when promoteDue next has something to do.
func (b *backlog[K]) nextDue() instant {
	if len(b.delayed) == 0 {
		return b.retries.nextDue()
	}
	return min(b.delayed[0].due, b.retries.nextDue())
}

// promoteDue makes about limit keys ready whose time has come.
func (b *backlog[K]) promoteDue(now instant, limit int) {
	for n := 0; n < limit && len(b.delayed) > 0 && b.delayed[0].due <= now; n++ {
		e := b.delayed[0].entry
		b.unschedule(e)
		b.place(e, b.laneWhenDue(e, e.lane), e.due, now)
	}
	for n := 0; n < limit && b.retries.nextDue() <= now; n++ {
		e := b.retries.admit()
		e.due = now
		b.makeReady(e, max(e.lane, dueLane)) // It keeps a token from others while it waits.
	}
}

// A job is one run of a key.
type job[K comparable] struct {
	entry    *entry[K]
	ready    instant // since when
	attempts int32   // failures in a row before this run
	lane     lane
	stale    bool // the wait for its writes has reached the limit
}

// nextReady returns the key whose turn it is. There must be one.
func (b *backlog[K]) nextReady() *entry[K] {
	e, from := b.lanes[addLane].head, addLane
	for _, in := range [...]lane{dueLane, resyncLane} {
		if passed := b.lanes[in].head; passed != nil {
			if b.overtakes[in]++; e == nil || b.overtakes[in] > maxOvertakes {
				e, from = passed, in
			}
		}
	}
	if from != addLane {
		b.overtakes[from] = 0
	}
	return e
}

// take hands out the next ready key. It returns false if that has to wait for a write.
func (b *backlog[K]) take(j *job[K], now func() instant) bool {
	e := b.nextReady()
	b.unschedule(e)
	if e.state == listed {
		e.due, e.lane = b.listedAt, b.laneWhenDue(e, e.lane)
	} else if e.retry {
		b.retries.spend(now())
	}
	e.generation, e.retry = b.generation, false
	stale := false
	if len(b.writes)+len(b.waited) > 0 {
		if stale = b.holdForWrites(e, now()); e.state == held {
			return false
		}
	}
	b.active++
	// A literal would be built on the stack and copied, which stalls until earlier stores have landed.
	j.entry, j.lane, j.ready, j.attempts, j.stale = e, e.lane, e.due, e.attempts, stale
	e.state, e.due, e.lane = active, never, resyncLane
	return true
}

// finish takes a key back from its worker. The clock is read only if the key is
// to run again, which keeps it out of the common path.
func (b *backlog[K]) finish(j *job[K], o *outcome, now func() instant) {
	e := j.entry
	b.active--
	if o.err != nil {
		b.recordFailure(e, o)
	} else if e.attempts > 0 {
		e.attempts = 0
		delete(b.failures, e)
	}
	if len(b.heard) > 0 {
		b.addHeard(e, o, now)
	}

	//mutant:false A failed key is retried.
	if o.again != never {
		e.retry = o.err != nil && o.again < e.due && b.retries.interval > 0
		e.due, e.lane = min(e.due, o.again), max(e.lane, b.laneWhenDue(e, j.lane))
	}
	switch {
	case e.due != never:
		b.place(e, e.lane, e.due, now())
	case o.terminal:
		e.state = unscheduled
	default:
		b.table.delete(e)
	}
}

func (b *backlog[K]) recordFailure(e *entry[K], o *outcome) {
	since := b.failures[e].Since
	if e.attempts == 0 {
		since = time.Now()
	}
	e.attempts = min(e.attempts, math.MaxInt32-1) + 1
	b.failures[e] = failure{
		Failure: Failure{Err: o.err, Attempts: int(e.attempts), Since: since, Terminal: o.terminal},
		resync:  b.resyncs,
	}
}

// forgetUnlisted drops keys that had a terminal error before the given resync began,
// and have not been listed since. They neither exist nor should, so nothing would ever
// wake them.
func (b *backlog[K]) forgetUnlisted(resync int) {
	for e, f := range b.failures {
		if e.state == unscheduled && f.resync < resync {
			delete(b.failures, e)
			b.table.delete(e)
		}
	}
}

// trim gives back the memory that a burst left behind.
func (b *backlog[K]) trim(now instant) {
	b.forgetWrites(now)
	if b.table.trim() {
		b.delayed = append(heap[K](nil), b.delayed...)
		b.failures = maps.Collect(maps.All(b.failures)) // A clone would be as large.
	}
}
