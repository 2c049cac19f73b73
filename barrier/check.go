package barrier

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/task"
)

// maxAbandoned bounds the goroutines that one check can leak.
const maxAbandoned = 100

type check struct {
	name      string
	call      func(context.Context) error
	abandoned atomic.Int32 // calls that timed out and are still running

	// Guarded by the barrier's lock.
	last   CheckResult
	resets uint64 // how many there had been when that call began
	logged bool   // its failure has been logged since the barrier was last open
}

// Run calls the checks until ctx ends. Then it closes the barrier, since nothing
// vouches for it any more, and returns nil. It may be called again, but not
// concurrently. Without Checks it only waits for ctx.
//
// From the moment that the checks would pass, each within Interval, the barrier
// opens within one Interval plus one Timeout.
//
// Run returns [ErrStuck] if a check does, or has over 100 abandoned calls that
// are still running. It does not wait for abandoned calls.
func (b *Barrier) Run(ctx context.Context) error {
	if !b.running.CompareAndSwap(false, true) {
		return errors.New("barrier: Run is already running")
	}
	defer b.running.Store(false)
	if len(b.checks) == 0 {
		<-ctx.Done()
		return nil
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	b.mu.Lock()
	b.resets++
	b.resetCause = nil
	b.reconsider()
	b.unlock()

	stuck := make([]error, len(b.checks))
	var probing sync.WaitGroup
	for i, c := range b.checks {
		probing.Go(func() {
			stuck[i] = b.probe(ctx, c)
			cancel(stuck[i])
		})
	}
	<-ctx.Done()
	b.Reset(errStopped)
	probing.Wait()
	return errors.Join(stuck...)
}

// probe calls one check until ctx ends. Its error is nil or matches ErrStuck.
func (b *Barrier) probe(ctx context.Context, c *check) error {
	for ctx.Err() == nil {
		b.mu.Lock()
		resets := b.resets
		b.mu.Unlock()

		started := time.Now()
		err := b.attempt(ctx, c)
		if errors.Is(err, ErrStuck) {
			return err
		}
		b.mu.Lock()
		if ctx.Err() != nil { // Under the lock, so that nothing reopens what Run has closed.
			b.mu.Unlock()
			break
		}
		result := b.record(c, CheckResult{Name: c.name, Err: err, Duration: time.Since(started)}, resets)
		b.unlock()
		if hook := b.cfg.Hooks.Checked; hook != nil {
			hook(result)
		}
		alarm.Sleep(ctx, b.cfg.Interval-time.Since(started))
	}
	return nil
}

// A call is one call of a check, on a goroutine of its own.
type call struct {
	done      chan struct{}
	err       error
	goroutine atomic.Uint64
	settled   atomic.Bool // by whichever comes first of its return and its abandonment
}

func (c *check) start(ctx context.Context) *call {
	k := &call{done: make(chan struct{}), err: task.ErrGoexit}
	go func() {
		defer func() {
			if recovered := recover(); recovered != nil {
				k.err = task.Panicked(recovered)
			}
			if k.settled.Swap(true) {
				c.abandoned.Add(-1)
			}
			close(k.done)
		}()
		k.goroutine.Store(task.Goroutine())
		k.err = c.call(ctx)
	}()
	return k
}

// attempt makes one call, and waits for it no longer than Timeout.
func (b *Barrier) attempt(ctx context.Context, c *check) error {
	callCtx, cancel := context.WithTimeout(ctx, b.cfg.Timeout)
	defer cancel()
	deadline := time.Now().Add(b.cfg.Timeout)
	k := c.start(callCtx)
	select {
	case <-k.done:
	case <-callCtx.Done():
	}

	if ctx.Err() != nil && !k.wait(time.Until(deadline), b.cfg.StopTimeout) && time.Now().Before(deadline) {
		return task.Stuck(k.goroutine.Load(), "check %q is still running %v after it was cancelled", c.name, b.cfg.StopTimeout)
	}
	if !k.settled.Swap(true) {
		if c.abandoned.Add(1) > maxAbandoned {
			return task.Stuck(k.goroutine.Load(), "check %q has over %d calls that timed out and are still running", c.name, maxAbandoned)
		}
	} else if <-k.done; time.Now().Before(deadline) || errors.Is(k.err, ErrStuck) {
		return k.err
	}
	return fmt.Errorf("no answer within %v: %w", b.cfg.Timeout, context.DeadlineExceeded)
}

// wait reports whether a cancelled call returned before it timed out or got stuck.
func (k *call) wait(timeout, stopTimeout time.Duration) bool {
	if stopTimeout >= 0 {
		timeout = min(timeout, stopTimeout)
	}
	limit := alarm.New(timeout)
	defer limit.Stop()
	select {
	case <-k.done:
		return true
	case <-limit.C:
		return false
	}
}
