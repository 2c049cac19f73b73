package lbwait

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/breaker"
	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/termcheck"
	"github.com/keelson/keelson/internal/wrapped"
)

// An operation is one call of a Waiter's method.
type operation struct {
	*Waiter
	id      string
	started time.Time
	polls   int
	wrote   bool
	refusal error // of the latest write, if that was busy
}

func (op *operation) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("load balancer %.100q: %w", op.id, err)
}

// resource is the same for every spelling of an id.
func (op *operation) resource() string { return strings.ToLower(op.id) }

func readiness(state State) error {
	switch state {
	case StateActive:
		return nil
	case StateError:
		return ErrFailed
	case StateGone:
		return ErrGone
	default:
		return ErrPending
	}
}

func (op *operation) awaitActive(ctx context.Context) error {
	state, err := op.await(ctx, StateActive, StateError, StateGone)
	if err != nil {
		return err
	}
	return readiness(state)
}

// await polls until the load balancer is in one of the given states.
func (op *operation) await(ctx context.Context, states ...State) (State, error) {
	var pause time.Duration
	if op.wrote {
		pause = op.cfg.MinInterval // Whether the write was accepted or refused as busy, the state is pending now.
	}
	var last error
	for since := time.Now(); alarm.Sleep(ctx, pause); {
		state, err := op.poll(ctx)
		switch {
		//mutant:true Only the state that was asked for ends a wait.
		case err == nil && slices.Contains(states, state):
			return state, nil
		case err == nil:
			last = fmt.Errorf("its state is %s", state)
		case ctx.Err() != nil:
		case errclass.IsTerminal(err), termcheck.Err(ctx) != nil:
			return "", err
		default:
			last = fmt.Errorf("its state cannot be read: %w", err)
		}
		if pause = op.cfg.interval(time.Since(since)); err != nil {
			asked, _ := errclass.RetryAfter(err)
			pause = max(op.cfg.jitter(pause), asked)
		}
	}
	return "", op.contextError(ctx, last)
}

// contextError explains the end of ctx, with what was last known, if anything.
func (op *operation) contextError(ctx context.Context, last error) error {
	if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return ctx.Err()
	}
	err := fmt.Errorf("%w after %v (%w)", ErrPending, time.Since(op.started).Round(time.Millisecond), ctx.Err())
	if op.refusal != nil {
		err = fmt.Errorf("%w: the change was refused as busy (%s)", err, op.refusal.Error())
	}
	if last != nil {
		err = fmt.Errorf("%w: %w", err, last)
	}
	return errclass.Retry(err, op.cfg.MaxInterval)
}

func (op *operation) poll(ctx context.Context) (State, error) {
	state, err := breaker.Call(ctx, op.breaker, op.resource(), func(ctx context.Context) (State, error) {
		op.polls++
		return op.provider.State(ctx, op.id)
	})
	if err != nil {
		state = ""
	}
	if hook := op.cfg.Hooks.Polled; hook != nil {
		hook(Poll{ID: op.id, State: state, Err: err, Elapsed: time.Since(op.started)})
	}
	return state, err
}

// write makes the caller's change. It bypasses the breaker, which cannot tell an
// outage from a refusal in the caller's errors. That is safe because the poll just
// before it has shown that the provider is up.
func (op *operation) write(ctx context.Context, change func(context.Context) error) (busy bool, err error) {
	//mutant:skip No change is made after the term.
	if err := termcheck.Err(ctx); err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, op.cfg.CallTimeout)
	defer cancel()
	op.wrote = true
	err, op.refusal = change(ctx), nil
	if err == nil || !op.provider.Busy(err) {
		return false, err
	}
	if p, ok := wrapped.Find[Provider, blocker](op.provider); ok {
		//mutant:false A refusal that waiting cannot end is not waited out.
		if cause := p.Blocked(ctx, err); cause != nil {
			return false, cause
		}
	}
	op.refusal = err
	return true, err
}

type blocker interface {
	Blocked(ctx context.Context, refusal error) error
}
