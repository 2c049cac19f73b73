package requeue

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/keelson/keelson/internal/hook"
)

// Hooks are optional callbacks. They may be called concurrently and may use the
// queue. They should be quick, because they hold up a worker. One that takes
// StopTimeout makes Run return [ErrStuck].
type Hooks[K comparable] struct {
	// Started is called once per Run, when the queue has begun to accept keys.
	Started func(Start)
	// Reconciled is called after every reconcile.
	Reconciled func(Reconciliation[K])
	// Resynced is called after every call of Resync or ExtraResync.
	Resynced func(Resync)
	// Stopped is called once per Run, just before it returns.
	Stopped func(Stop)
}

// Join returns hooks that call those of h, and then those of other.
func (h Hooks[K]) Join(other Hooks[K]) Hooks[K] {
	return Hooks[K]{
		Started: hook.Join(h.Started, other.Started), Reconciled: hook.Join(h.Reconciled, other.Reconciled),
		Resynced: hook.Join(h.Resynced, other.Resynced), Stopped: hook.Join(h.Stopped, other.Stopped),
	}
}

// Start describes the beginning of a Run.
type Start struct {
	// Status is [Queue.Status], for a hook that was made before its queue was.
	Status func() Status
}

// Reconciliation describes one call of Reconcile.
type Reconciliation[K comparable] struct {
	Key        K
	Waited     time.Duration // how long the key was ready before a worker took it
	Duration   time.Duration // how long the call took
	Err        error         // its error, timeout or panic
	RetryAfter time.Duration // the least wait before Err is retried; zero if it will not be
	Pending    bool          // Err is from [Pending], and so is no failure
}

// Resync describes one call of Config.Resync or Config.ExtraResync.
type Resync struct {
	Keys     int           // how many it listed
	Duration time.Duration // how long the call took
	Err      error         // its error, timeout or panic
}

// Stop describes the end of a Run.
type Stop struct {
	Dropped int           // the ready and delayed keys that were let go
	Drain   time.Duration // how long the calls in progress took to return
}

// Failure describes a key whose last reconcile failed.
type Failure struct {
	Err      error     // the latest error
	Attempts int       // how many reconciles in a row have failed
	Since    time.Time // when the first of them did
	Terminal bool      // Err is terminal, so it is not retried
}

// Status is a snapshot of a [Queue]. It is the zero value outside Run.
type Status struct {
	// Running reports whether the queue accepts keys.
	Running bool
	// Synced is when Resync last succeeded. While it is zero, nothing runs.
	Synced time.Time
	// Err is the error of the latest Resync or ExtraResync, which is being retried,
	// or what is wrong with an informer's cache.
	Err error
	// Waiting says why keys may be going unreconciled: Resync has yet to succeed, at all or
	// since slots were gained, or an informer's cache is not current.
	Waiting error
	// Ready, Delayed and Active count the keys that wait for a worker, wait for
	// their time, and are being reconciled.
	Ready, Delayed, Active int
	// Failing counts the keys in [Queue.Failures].
	Failing int
}

// Status returns a snapshot.
func (q *Queue[K]) Status() Status {
	r := q.lockCurrent()
	if r == nil {
		return Status{}
	}
	b := r.backlog
	s := Status{
		Running: true, Synced: r.synced, Err: r.resync.err,
		Ready: b.ready, Delayed: r.delayed(), Active: b.active, Failing: len(b.failures),
	}
	if r.extra != nil {
		s.Err = cmp.Or(s.Err, r.extra.err)
	}
	r.mu.Unlock()
	s.Err, s.Waiting = cmp.Or(r.adapter.waiting(), s.Err), r.waiting()
	return s
}

// delayed counts the keys that wait for their time, or for their slot's Resync.
func (r *run[K]) delayed() int {
	if r.shards != nil {
		return r.backlog.notReady() + len(r.shards.early)
	}
	return r.backlog.notReady()
}

var errFirstResync = errors.New("the first Resync has not succeeded")

// waiting returns Status.Waiting.
func (r *run[K]) waiting() error {
	if err := r.adapter.waiting(); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	wait := errFirstResync
	if !r.synced.IsZero() {
		wait = r.errBehind()
	}
	if wait == nil || r.resync.err == nil {
		return wait
	}
	return fmt.Errorf("%w: %w", wait, r.resync.err)
}

// Len returns how many keys are ready or delayed. It leaves out those that are
// being reconciled, or have failed with a terminal error.
func (q *Queue[K]) Len() int {
	r := q.lockCurrent()
	if r == nil {
		return 0
	}
	defer r.mu.Unlock()
	return r.backlog.ready + r.delayed()
}

// Failures returns the keys whose last reconcile failed. A key leaves when it
// succeeds, when Run ends, or if its error is terminal and Resync no longer lists it.
func (q *Queue[K]) Failures() map[K]Failure {
	r := q.lockCurrent()
	if r == nil {
		return map[K]Failure{}
	}
	defer r.mu.Unlock()
	failures := make(map[K]Failure, len(r.backlog.failures))
	for e, f := range r.backlog.failures {
		failures[e.key] = f.Failure
	}
	return failures
}

// lockCurrent locks and returns the run in progress, or returns nil. A run is over
// from the instant its context is, even if it has yet to notice.
func (q *Queue[K]) lockCurrent() *run[K] {
	if r := q.current.Load(); r != nil && r.live() && r.lock() {
		return r
	}
	return nil
}
