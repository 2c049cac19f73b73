package requeue

import (
	"math"
	"time"
)

// An instant is a time since the start of a run, a third the size of time.Time.
type instant time.Duration

const never instant = math.MaxInt64

// add saturates just short of never, so that a huge delay is still a delay.
func (t instant) add(d time.Duration) instant {
	return t + min(instant(d), never-1-t)
}

type state uint8

const (
	unscheduled state = iota // waits for nothing: new, or failed for good
	delayed                  // in the heap
	listed                   // in the heap and in resyncLane, to run at whichever turn comes first
	held                     // in the heap, until the cache has its writes
	throttled                // its backoff is over, and it waits for Config.RetryRate
	ready                    // in a lane
	active                   // with a worker
)

// A lane is one of the lines in which ready keys wait. Each overtakes those before it.
type lane uint8

const (
	resyncLane lane = iota
	dueLane         // keys from one resync that were due to run again when another began
	addLane
	laneCount
)

// An entry is all that the queue holds for a key. It carries its own links, so
// moving it allocates nothing.
type entry[K comparable] struct {
	key        K
	chain      *entry[K] // the next in its bucket, or in the free list
	prev, next *entry[K] // its neighbours in a lane

	// due is when the key became or will become ready. While it is active, due
	// and lane collect the requests for another run.
	due        instant
	hash       uint32
	index      int32 // its place in the heap
	attempts   int32 // failures in a row
	state      state
	lane       lane
	generation uint8 // backlog.generation when it was last taken
	retry      bool  // its next run is one that Config.RetryRate limits
}

// A list is a doubly linked list of entries.
type list[K comparable] struct{ head, tail *entry[K] }

func (l *list[K]) push(e *entry[K]) {
	if e.prev = l.tail; e.prev == nil {
		l.head = e
	} else {
		e.prev.next = e
	}
	l.tail = e
}

func (l *list[K]) remove(e *entry[K]) {
	if e.prev == nil {
		l.head = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		l.tail = e.prev
	} else {
		e.next.prev = e.prev
	}
	e.prev, e.next = nil, nil
}
