package requeue

import (
	"maps"
	"math"
	"time"
)

// maxOvertakes is how many added keys in a row may pass a resync's, which
// leaves a resync at least an eighth of the reconciles.
const maxOvertakes = 7

// A backlog is the state of every key in one run. It has no lock and no timer.
//
// Every entry is in the table. A ready one is also in exactly one lane, a delayed
// one is in the heap, and any other is in neither. An entry is in failures exactly
// when its attempts are above zero.
type backlog[K comparable] struct {
	table    table[K]
	lanes    [2]list[K]
	delayed  heap[K]
	failures map[*entry[K]]failure

	ready, active int
	overtakes     int
	resyncs       int // how many have begun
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

func newBacklog[K comparable]() *backlog[K] {
	return &backlog[K]{table: newTable[K](), failures: map[*entry[K]]failure{}}
}

// request asks for a run of e by due. Of several requests, the earliest wins.
func (b *backlog[K]) request(e *entry[K], in lane, due, now instant) {
	switch e.state {
	case active:
		//mutant:skip An add during a run gives one more run.
		e.due, e.lane = min(e.due, due), max(e.lane, in)
	case ready:
		if in > e.lane {
			b.lanes[e.lane].remove(e)
			b.lanes[in].push(e)
			e.lane = in
		}
	case delayed:
		if due <= now {
			b.delayed.remove(e)
			b.place(e, in, due, now)
			return
		}
		e.lane = max(e.lane, in)
		if due < e.due {
			e.due = due
			b.delayed.moveEarlier(e)
		}
	case unscheduled:
		b.place(e, in, due, now)
	}
}

// place files an entry that is in no lane and not in the heap.
func (b *backlog[K]) place(e *entry[K], in lane, due, now instant) {
	e.due, e.lane = due, in
	if due > now {
		e.state = delayed
		b.delayed.push(e)
		return
	}
	e.state = ready
	b.lanes[in].push(e)
	b.ready++
}

// nextDue returns when the first delayed key becomes ready.
func (b *backlog[K]) nextDue() instant {
	if len(b.delayed) == 0 {
		return never
	}
	return b.delayed[0].due
}

// promoteDue makes up to limit keys ready whose time has come.
func (b *backlog[K]) promoteDue(now instant, limit int) {
	for ; limit > 0 && b.nextDue() <= now; limit-- {
		e := b.delayed[0].entry
		b.delayed.remove(e)
		b.place(e, e.lane, e.due, now)
	}
}

// A job is one run of a key.
type job[K comparable] struct {
	entry    *entry[K]
	lane     lane
	ready    instant // since when
	attempts int     // failures in a row before this run
}

// take hands out the next ready key. There must be one.
func (b *backlog[K]) take() job[K] {
	e := b.lanes[addLane].head
	if passed := b.lanes[resyncLane].head; passed != nil {
		if b.overtakes++; e == nil || b.overtakes > maxOvertakes {
			e, b.overtakes = passed, 0
		}
	}
	b.lanes[e.lane].remove(e)
	b.ready--
	b.active++
	j := job[K]{entry: e, lane: e.lane, ready: e.due, attempts: int(e.attempts)}
	e.state, e.due, e.lane = active, never, resyncLane
	return j
}

// finish takes a key back from its worker. The clock is read only if the key is
// to run again, which keeps it out of the common path.
func (b *backlog[K]) finish(j job[K], o outcome, now func() instant) {
	e := j.entry
	b.active--
	if o.err != nil {
		b.recordFailure(e, o)
	} else if e.attempts > 0 {
		e.attempts = 0
		delete(b.failures, e)
	}

	//mutant:false A failed key is retried.
	if o.again != never {
		b.request(e, j.lane, o.again, 0)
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

func (b *backlog[K]) recordFailure(e *entry[K], o outcome) {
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
func (b *backlog[K]) trim() {
	if b.table.trim() {
		b.delayed = append(heap[K](nil), b.delayed...)
		b.failures = maps.Collect(maps.All(b.failures)) // A clone would be as large.
	}
}
