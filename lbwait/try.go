package lbwait

import (
	"context"
	"errors"
	"fmt"

	"github.com/keelson/keelson/internal/errclass"
)

// TryMutate is [Waiter.Mutate] without its waits, for a reconcile that must not hold a worker.
// It polls once, and calls change if the load balancer is active. Nil means that the change was
// accepted, so the load balancer is now pending: come back later, and read what is left to do.
//
// If the load balancer is pending, is refused as busy, or another call has its turn, nothing has
// been changed. The error then matches [ErrPending], and has a RetryAfter.
func (w *Waiter) TryMutate(ctx context.Context, id string, change func(context.Context) error) error {
	return w.try(ctx, id, change, func(ctx context.Context, op *operation) error {
		if err := op.check(ctx); err != nil {
			return err
		}
		return op.tryWrite(ctx, change)
	})
}

// TryDelete is [Waiter.Delete] without its waits. It returns nil once the load balancer is gone.
// Until then its error matches [ErrPending], unless something has failed. Each call that finds
// the load balancer active or in ERROR calls del.
func (w *Waiter) TryDelete(ctx context.Context, id string, del func(context.Context) error) error {
	return w.try(ctx, id, del, func(ctx context.Context, op *operation) error {
		state, err := op.poll(ctx)
		if err == nil && (state == StateActive || state == StateError) {
			err = op.tryWrite(ctx, del)
		}
		if err != nil || state == StateGone {
			return err
		}
		return op.pending(ErrPending)
	})
}

func (w *Waiter) try(ctx context.Context, id string, write func(context.Context) error, do steps) error {
	if write == nil {
		return errNoChange
	}
	op, err := w.begin(id)
	if err != nil {
		return err
	}
	unlock, ok := w.locks.TryLock(op.resource())
	if !ok {
		return op.wrap(op.pending(fmt.Errorf("%w: an earlier change still has its turn", ErrPending)))
	}
	defer unlock()
	return op.wrap(do(ctx, op))
}

// check polls once.
func (op *operation) check(ctx context.Context) error {
	state, err := op.poll(ctx)
	if err != nil {
		return err
	}
	if err = readiness(state); errors.Is(err, ErrPending) {
		return op.pending(err)
	}
	return err
}

func (op *operation) tryWrite(ctx context.Context, write func(context.Context) error) error {
	busy, err := op.write(ctx, write)
	if busy {
		return op.pending(fmt.Errorf("%w: %w", ErrPending, err))
	}
	return err
}

func (op *operation) pending(err error) error { return errclass.Retry(err, op.cfg.MaxInterval) }
