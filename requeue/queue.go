package requeue

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/slots"
)

// A Queue reconciles keys for as long as its Run is running. Its methods are
// safe for concurrent use. It holds each key at most once, and sets no other
// limit on its size.
type Queue[K comparable] struct {
	cfg     Config[K]
	current atomic.Pointer[run[K]] // nil outside Run

	running atomic.Bool
	stuck   error // belongs to whoever set running
}

// New checks cfg and returns a queue. It starts nothing.
func New[K comparable](cfg Config[K]) (*Queue[K], error) {
	if err := cfg.complete(); err != nil {
		return nil, fmt.Errorf("requeue: %w", err)
	}
	return &Queue[K]{cfg: cfg}, nil
}

// Run accepts keys, calls Resync, and reconciles until ctx ends. If ctx belongs
// to a leadership term, the term's clock is read before every reconcile, so a
// process that wakes from a pause starts nothing.
//
// When ctx ends, Run drops all keys, delays and failures, waits for the calls in
// progress, and returns nil. It may then be called again, but not concurrently.
//
// If a call outlives its context by StopTimeout or reports stuck work of its own, or
// if a hook takes that long, Run returns [ErrStuck] with the key and its stack. So
// does every later call.
func (q *Queue[K]) Run(ctx context.Context) error {
	if !q.running.CompareAndSwap(false, true) {
		return errors.New("requeue: Run is already running")
	}
	defer q.running.Store(false)
	if q.stuck != nil {
		return q.stuck
	}

	if slots.From(ctx) != nil && q.cfg.ShardKey == nil {
		return errNoShardKey
	}

	r := newRun(ctx, &q.cfg)
	q.current.Store(r)
	defer q.current.Store(nil)
	err := r.serve(Start{Status: q.Status})
	if errors.Is(err, ErrStuck) {
		q.stuck = err
	}
	return err
}

// Add asks for key to be reconciled as soon as a worker is free, cutting short
// any delay or backoff. It never blocks. Outside Run it does nothing: the next
// Run's Resync finds the key. Nor does it for another member's key; see Config.ShardKey.
func (q *Queue[K]) Add(key K) { q.AddAfter(key, 0) }

// AddAfter asks for key to be reconciled within delay. A key has one place in
// the queue and the earliest request wins, so a run that starts sooner also
// serves this one. Otherwise it is like [Queue.Add].
func (q *Queue[K]) AddAfter(key K, delay time.Duration) {
	if r := q.current.Load(); r != nil {
		r.add(key, delay)
	}
}
