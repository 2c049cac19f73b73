package requeuetest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/task"
)

// A run is one world, reconciled under one plan until it is quiet.
type run struct {
	injector
	story
	world   World
	timeout time.Duration
	term    *term
	count   int   // of the reconciles so far
	failure error // nil if the reconciler converged

	abandoned atomic.Bool // Its bubble ran out of real time.
}

// An attempt is one reconcile.
type attempt struct {
	term   *term
	writes []*write
	err    error

	// These are set once it has returned.
	changed *write // the first write that changed something
	dropped *write // a write that the kit refused, and that was not repeated
}

// execute makes one run. It fails the test only for a mistake in Setup, or a bubble that hangs.
func execute(tb testing.TB, cfg Config, p plan) *run {
	tb.Helper()
	r := &run{timeout: cfg.Timeout, injector: injector{plan: p, ignore: cfg.Ignore, replies: map[string]string{}, segments: map[string]bool{}}}
	body := func(tb testing.TB) {
		tb.Helper()
		t := newScope(tb)
		defer t.end()
		if r.world = cfg.Setup(t, r.wrap); r.world.Reconcile == nil || r.world.Check == nil {
			tb.Fatal("requeuetest: Setup must return a World with Reconcile and Check")
		}
		r.failure = r.converge(t.Context())
	}
	if t, ok := tb.(*testing.T); ok && cfg.Synctest {
		r.inBubble(t, body)
	} else {
		body(tb)
	}
	return r
}

// converge reconciles until nothing is left to cause another, and judges the end state.
func (r *run) converge(outer context.Context) error {
	ctx, cancel := context.WithTimeoutCause(outer, r.timeout, fmt.Errorf("it never goes quiet: it is not done after %v, which is Config.Timeout", r.timeout))
	defer cancel()
	ctx, r.abort = context.WithCancelCause(ctx)

	var (
		pause   time.Duration // before the next reconcile, if the last made no progress
		passed  *attempt      // the reconcile after which the check has just passed
		waiting error         // what the check said, while the reconciler kept asking to run again
	)
	for alarm.Sleep(ctx, pause) {
		a, err := r.reconcile(ctx)
		if err != nil {
			return err
		}
		if ctx.Err() != nil {
			break
		}
		confirming := passed
		passed, pause = nil, min(max(2*pause, r.timeout/30_000), r.timeout/30)
		if a.changed != nil || a.term.Check() != nil {
			pause = 0
		}

		switch next := retryOf(a.err); {
		case confirming != nil && a.changed != nil && retryOf(confirming.err) == never:
			return explain(confirming, fmt.Errorf("it was quiet and passed the check, but one more reconcile made write %d", a.changed.number))
		case a.term.Check() != nil, next == required:
			waiting = nil
		//mutant:true A change causes another reconcile, unless a refusal was swallowed.
		case a.changed != nil && (a.dropped == nil || next == asked):
			waiting = nil
		case r.tellLate(r.applyHeld(ctx)):
			pause = 0
		case confirming != nil:
			return nil
		default:
			switch waiting = r.check(outer); {
			case waiting == nil:
				passed, pause = a, 0
			case next == never:
				return explain(a, waiting)
			}
		}
	}
	return errors.Join(context.Cause(ctx), waiting)
}

// explain adds to a failure why nothing would have run the reconciler after a.
func explain(a *attempt, failure error) error {
	switch {
	case a.err != nil:
		return fmt.Errorf("%w\nthe error was terminal, so nothing would retry it", failure)
	case a.dropped != nil:
		return fmt.Errorf("%w\nthe reconcile reported success although write %d had failed, so nothing would retry it", failure, a.dropped.number)
	}
	return failure
}

func (r *run) check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	if err := r.world.Check(ctx); err != nil {
		return fmt.Errorf("the check failed: %w", err)
	}
	return nil
}

// reconcile calls the reconciler once, in a new term if the last has ended. Its error ends the run.
func (r *run) reconcile(ctx context.Context) (*attempt, error) {
	if r.term == nil || r.term.Check() != nil {
		if err := r.startTerm(ctx); err != nil {
			return nil, err
		}
	}
	a := &attempt{term: r.term}
	r.mu.Lock()
	r.count++
	r.current = a
	r.mu.Unlock()

	result, failure := call(ctx, a.term, "Reconcile", r.world.Reconcile)

	r.mu.Lock()
	defer r.mu.Unlock()
	r.current, a.err = nil, result
	for i, w := range slices.Backward(a.writes) {
		repeated := slices.ContainsFunc(a.writes[i+1:], func(next *write) bool {
			return next.reached && next.method == w.method && next.path == w.path && next.body == w.body
		})
		if w.changed {
			a.changed = w
		} else if (w.fault == refused || w.fault == conflict) && !repeated {
			a.dropped = w
		}
	}
	r.tellReconcile(r.count, a, failure == nil)
	return a, failure
}

func (r *run) startTerm(ctx context.Context) error {
	token := firstToken
	if r.term != nil {
		token = r.term.token + 1
		r.tell("a new term begins")
	}
	if r.term = newTerm(ctx, token); r.world.StartTerm == nil {
		return nil
	}
	result, failure := call(ctx, r.term, "StartTerm", r.world.StartTerm)
	if result != nil {
		return fmt.Errorf("StartTerm failed: %w", result)
	}
	return failure
}

// stopTimeout is how long a call may take to return once its run is over.
const stopTimeout = 2 * time.Second

// call runs f in a term. It returns f's result, or else a failure if f panics or does not return.
func call(ctx context.Context, t *term, name string, f func(context.Context) error) (result, failure error) {
	var panicked error
	running := task.Start(t.ctx, name, func(ctx context.Context) error {
		defer func() {
			if recovered := recover(); recovered != nil {
				panicked = task.Panicked(recovered)
			}
		}()
		return task.CheckError(f(ctx))
	}, func() bool { return false })
	select {
	case <-running.Done():
	case <-ctx.Done():
	}
	_, err := running.Wait(stopTimeout, slog.New(slog.DiscardHandler))
	if errors.Is(err, task.ErrStuck) || errors.Is(err, task.ErrGoexit) {
		return nil, err
	}
	return err, panicked
}
