package barrier

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/keelson/keelson/internal/task"
)

// Guard returns a function that runs f whenever the barrier is open. A reset
// cancels f's context, with [Barrier.Err] as its [context.Cause]. Once f has
// returned and the barrier is open again, f is called again.
//
// When its own context ends, the function waits for f and returns nil. It may
// then be called again, but not concurrently. What f returns after its
// cancellation is logged and dropped, unless it is terminal. If f returns
// unprompted, that result is returned.
//
// Inside a leadership term, the leader steps down after waiting for StepDownAfter.
//
// If f outlives its context by StopTimeout or reports stuck work of its own, or if a
// hook takes that long, the function returns [ErrStuck]. So does every later call.
func (b *Barrier) Guard(f func(context.Context) error) func(context.Context) error {
	var running atomic.Bool
	var stuck error // belongs to whoever set running
	return func(ctx context.Context) error {
		if f == nil {
			return errors.New("barrier: Guard needs a function to call")
		}
		if !running.CompareAndSwap(false, true) {
			return errors.New("barrier: the guarded function is already running")
		}
		defer running.Store(false)
		ctx, cancel := b.untilStuck(ctx)
		defer cancel(nil)

		for stuck == nil && ctx.Err() == nil && b.stuck.Err() == nil {
			if s := b.state.Load(); s.opening == nil {
				_ = b.awaitOpening(ctx, s, true) // It fails only if ctx ends.
			} else if final, err := b.runWhileOpen(ctx, f); errors.Is(err, ErrStuck) {
				stuck = err
			} else if final {
				return err
			}
		}
		return cmp.Or(stuck, context.Cause(b.stuck))
	}
}

// runWhileOpen calls f, unless the barrier has closed again already.
func (b *Barrier) runWhileOpen(parent context.Context, f func(context.Context) error) (final bool, err error) {
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)
	b.mu.Lock()
	o := b.state.Load().opening
	if o == nil {
		b.mu.Unlock()
		return false, nil
	}
	o.guards[ctx] = cancel
	b.mu.Unlock()
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(o.guards, ctx)
	}()

	// A cancellation reaches contexts one by one, so f may learn of it first.
	work := task.Start(ctx, "the guarded work", f, func() bool {
		return parent.Err() != nil || b.state.Load().opening != o
	})
	select {
	case <-ctx.Done():
	case <-work.Done():
	}
	return work.Wait(b.cfg.StopTimeout, b.cfg.Logger)
}
