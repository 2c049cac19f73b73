package barrier

import (
	"context"
	"errors"
	"fmt"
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
	abandoned atomic.Int32          // calls that timed out and are still running
	late      atomic.Pointer[error] // the last error to come after its deadline, which may say why

	// Guarded by the barrier's lock.
	last   CheckResult
	resets uint64 // how many there had been when that call began
	logged bool   // its failure has been logged since the barrier was last open
}

// Run calls the checks until ctx ends. Then it closes the barrier, since nothing
// checks it any more, and returns nil. It may be called again, but not
// concurrently. Without Checks it only waits for ctx, and closes nothing.
//
// Once the checks would pass, the barrier opens within the longer of Interval and
// Timeout, plus the time that the slowest takes. That is within one Interval plus
// one Timeout, unless Timeout is the longer and a check takes over an Interval.
//
// Run returns [ErrStuck] if a check does, or has over 100 abandoned calls that
// are still running, or if a hook takes StopTimeout. It does not wait for abandoned calls.
func (b *Barrier) Run(ctx context.Context) error {
	if !b.running.CompareAndSwap(false, true) {
		return errors.New("barrier: Run is already running")
	}
	defer b.running.Store(false)
	ctx, cancel := b.untilStuck(ctx)
	defer cancel(nil)
	if len(b.checks) == 0 || b.stuck.Err() != nil {
		<-ctx.Done()
		return context.Cause(b.stuck)
	}

	b.mu.Lock()
	b.resets++
	b.resetCause = nil
	for _, c := range b.checks {
		c.last = CheckResult{}
	}
	b.reevaluate()
	b.unlock()

	var tasks []*task.Task
	start := func(name string, f func(context.Context) error) {
		tasks = append(tasks, task.Start(ctx, name, f, func() bool { return true }))
	}
	for _, c := range b.checks {
		start(fmt.Sprintf("a hook after check %q", c.name), func(ctx context.Context) (err error) {
			defer func() { cancel(err) }()
			return b.probe(ctx, c)
		})
	}
	<-ctx.Done()
	b.mu.Lock()
	//mutant:skip The barrier closes when Run ends.
	b.reset(errStopped)
	b.mu.Unlock()
	start("the Changed hook", func(context.Context) error {
		b.mu.Lock()
		b.unlock() // Announces the closing.
		return nil
	})
	for _, t := range tasks {
		if b.stuck.Err() != nil {
			break
		}
		if _, stuck := t.Wait(b.cfg.StopTimeout, b.cfg.Logger); stuck != nil {
			return stuck
		}
	}
	return context.Cause(b.stuck)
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
			b.watchdog.Call("the Checked hook", func() { hook(result) })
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

func (c *check) run(ctx context.Context, k *call) {
	defer close(k.done)
	defer func() {
		if recovered := recover(); recovered != nil {
			k.err = task.Panicked(recovered)
		}
		if !k.settled.Swap(true) {
			return
		}
		c.abandoned.Add(-1)
		if earlier := c.late.Load(); k.err != nil && (earlier == nil || !errors.Is(*earlier, ErrStuck)) {
			c.late.Store(&k.err)
		}
	}()
	k.goroutine.Store(task.Goroutine())
	k.err = task.CheckError(c.call(ctx))
}

// attempt makes one call, and waits for it no longer than Timeout.
func (b *Barrier) attempt(ctx context.Context, c *check) error {
	deadline := time.Now().Add(b.cfg.Timeout)
	k := &call{done: make(chan struct{}), err: task.ErrGoexit}
	ctx, scope := task.Enter(ctx, func(waited time.Duration) error {
		return task.Stuck(k.goroutine.Load(), "check %q is still running %v after it was cancelled", c.name, waited)
	})
	defer scope.Leave(nil)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	limit := alarm.New(b.cfg.Timeout) // Unlike ctx, it waits for a call that is cancelled.
	defer limit.Stop()

	go c.run(ctx, k)
	select {
	case <-k.done:
	case <-limit.C:
		<-ctx.Done() // So that the call sees a timeout, not a cancellation.
	}
	if late := c.late.Load(); late != nil && errors.Is(*late, ErrStuck) {
		return *late
	}
	if !k.settled.Swap(true) {
		if c.abandoned.Add(1) > maxAbandoned {
			return task.Stuck(k.goroutine.Load(), "check %q has over %d calls that timed out and are still running", c.name, maxAbandoned)
		}
	} else if <-k.done; time.Now().Before(deadline) || errors.Is(k.err, ErrStuck) {
		c.late.Store(nil)
		return k.err
	} else if k.err != nil {
		c.late.Store(&k.err)
	}

	err := fmt.Errorf("no answer within %v: %w", b.cfg.Timeout, context.DeadlineExceeded)
	if late := c.late.Load(); late != nil && *late != context.DeadlineExceeded { //nolint:errorlint // A wrapped one has more to tell.
		err = fmt.Errorf("%w (the last late answer: %w)", err, *late)
	}
	return err
}
