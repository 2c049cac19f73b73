package lbwait

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/breaker"
	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/keylock"
)

// A Waiter serves any number of load balancers of one provider. Its methods are
// safe for concurrent use.
type Waiter struct {
	provider Provider
	cfg      Config
	breaker  *breaker.Breaker
	locks    keylock.Set
	waiting  atomic.Int64
}

// New checks cfg and returns a waiter. It starts nothing.
func New(provider Provider, cfg Config) (*Waiter, error) {
	if provider == nil {
		return nil, errors.New("lbwait: a Provider is required")
	}
	if err := cfg.complete(); err != nil {
		return nil, fmt.Errorf("lbwait: %w", err)
	}
	return &Waiter{provider: provider, cfg: cfg, breaker: breaker.New(breaker.Config{
		Timeout: cfg.CallTimeout, Logger: cfg.Logger,
		Changed: func(outage error) {
			if hook := cfg.Hooks.BreakerChanged; hook != nil {
				hook(BreakerChange{Err: outage})
			}
		},
	})}, nil
}

// Wait returns nil once the load balancer is active, and [ErrFailed] or [ErrGone]
// as soon as it cannot become so. Failed polls are retried. If time runs out, the
// error matches [ErrPending] and [context.DeadlineExceeded].
func (w *Waiter) Wait(ctx context.Context, id string) error {
	return w.operate(ctx, id, func(ctx context.Context, op *operation) error { return op.awaitActive(ctx) })
}

// Check is Wait with a single poll, for a reconcile that would rather requeue
// than hold a worker. While the load balancer is pending, it returns [ErrPending].
func (w *Waiter) Check(ctx context.Context, id string) error {
	op, err := w.begin(id)
	if err != nil {
		return err
	}
	return op.wrap(op.check(ctx))
}

// Mutate waits for the load balancer to be active, calls change, and waits for it
// to be active again. Calls for one load balancer take turns.
//
// Change must make at most one write, and must not call Mutate or Delete on the
// same load balancer. It is called again only if the provider says that it was
// refused as busy. After any other error it may have happened, so read before
// trying again.
//
// An active load balancer does not prove that the change worked: the child may
// be in ERROR. Package octavia has a check for that.
func (w *Waiter) Mutate(ctx context.Context, id string, change func(context.Context) error) error {
	return w.withLock(ctx, id, change, func(ctx context.Context, op *operation) error {
		for {
			if err := op.awaitActive(ctx); err != nil {
				return err
			}
			busy, err := op.write(ctx, change)
			if err == nil {
				break
			}
			//mutant:false A change that may have happened is not repeated.
			if !busy {
				return err
			}
		}
		if err := op.awaitActive(ctx); err != nil {
			return fmt.Errorf("after the change was accepted: %w", err)
		}
		return nil
	})
}

// Delete calls del once the load balancer is active or in ERROR, and returns nil
// when it is gone. If it is already gone or being deleted, del is not called.
// A deletion that ends in ERROR is sent again. After the third, the error matches
// [ErrFailed], and is not terminal. Otherwise it is like [Waiter.Mutate].
func (w *Waiter) Delete(ctx context.Context, id string, del func(context.Context) error) error {
	return w.withLock(ctx, id, del, func(ctx context.Context, op *operation) error {
		for failures := 0; ; {
			state, err := op.await(ctx, StateActive, StateError, StateGone)
			if err != nil || state == StateGone {
				return err
			}
			busy, err := op.write(ctx, del)
			if busy {
				continue
			}
			if err != nil {
				// It may have happened all the same, or someone else may have been quicker.
				if state, _ := op.poll(ctx); state == StateGone {
					return nil
				} else if state != StateDeleting {
					return err
				}
			}
			if state, err = op.await(ctx, StateError, StateGone); state != StateError {
				return err
			}
			if failures++; failures == maxDeletions {
				return errclass.Retry(fmt.Errorf("after %d deletions were accepted: %w", failures, ErrFailed), 0)
			}
		}
	})
}

const maxDeletions = 3

var errNoChange = errclass.Terminal(errors.New("lbwait: the function that makes the change is nil"))

type steps func(context.Context, *operation) error

func (w *Waiter) withLock(ctx context.Context, id string, write func(context.Context) error, do steps) error {
	if write == nil {
		return errNoChange
	}
	return w.operate(ctx, id, func(ctx context.Context, op *operation) error {
		unlock, err := w.locks.Lock(ctx, op.resource())
		if err != nil {
			return op.contextError(ctx, errors.New("an earlier change still has its turn"))
		}
		defer unlock()
		return do(ctx, op)
	})
}

func (w *Waiter) operate(ctx context.Context, id string, do steps) error {
	op, err := w.begin(id)
	if err != nil {
		return err
	}
	w.waiting.Add(1)
	defer w.waiting.Add(-1)
	ctx, cancel := context.WithTimeout(ctx, w.cfg.Timeout)
	defer cancel()
	err = op.wrap(do(ctx, op))
	if hook := w.cfg.Hooks.Waited; hook != nil {
		hook(Wait{ID: op.id, Duration: time.Since(op.started), Polls: op.polls, Err: err})
	}
	return err
}

func (w *Waiter) begin(id string) (*operation, error) {
	if id = strings.TrimSpace(id); id == "" {
		return nil, errclass.Terminal(errors.New("lbwait: the load balancer's id is empty"))
	}
	return &operation{Waiter: w, id: id, started: time.Now()}, nil
}
