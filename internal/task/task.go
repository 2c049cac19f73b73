// Package task holds the rules that barrier, leader and requeue share for
// running a caller's function: what its result means, and what happens when it
// does not stop.
package task

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/errclass"
)

// DefaultStopTimeout is the StopTimeout of a Config that sets none.
const DefaultStopTimeout = 30 * time.Second

// DefaultStartTimeout is how long a leader waits to begin its work, unless told
// otherwise. It is controller-runtime's CacheSyncTimeout.
const DefaultStartTimeout = 2 * time.Minute

// A Task is one call of a caller's function, on a goroutine of its own.
type Task struct {
	name      string
	scope     *Scope
	goroutine atomic.Uint64
	done      chan struct{}

	// Set before done is closed.
	err      error
	prompted bool
}

// Start calls f. As soon as f returns, cancelled is asked whether it had been
// told to. The name appears in errors and logs.
func Start(ctx context.Context, name string, f func(context.Context) error, cancelled func() bool) *Task {
	t := &Task{name: name, done: make(chan struct{})}
	ctx, t.scope = Enter(ctx, func(waited time.Duration) error {
		if t.returned() {
			return nil
		}
		return Stuck(t.goroutine.Load(), "%s is still running %v after it was cancelled", name, waited)
	})
	go func() {
		defer close(t.done)
		t.goroutine.Store(Goroutine())
		t.err = fmt.Errorf("%s: %w", name, ErrGoexit)
		t.err = f(ctx)
		t.prompted = cancelled()
	}()
	return t
}

// Done is closed when the function has returned.
func (t *Task) Done() <-chan struct{} { return t.done }

func (t *Task) returned() bool {
	select {
	case <-t.done:
		return true
	default:
		return false
	}
}

// Wait joins a task that has returned or been cancelled. It gives up after
// stopTimeout, unless that is negative.
//
// If final is true, the caller must return err and start nothing more: the
// function returned unprompted, its error is terminal, or work is stuck.
func (t *Task) Wait(stopTimeout time.Duration, log *slog.Logger) (final bool, err error) {
	defer func() { t.scope.Leave(err) }()

	limit := alarm.Limit(stopTimeout)
	defer limit.Stop()
	select {
	case <-t.done:
	case <-limit.C:
		t.scope.AwaitFinishing(t.done)
		if report := t.scope.Report(stopTimeout); report != nil {
			return true, report
		}
		<-t.done // It returned just in time.
	}

	if errors.Is(t.err, ErrStuck) {
		return true, t.err
	}
	// An errgroup keeps only its first error, and so can drop a report.
	if report := t.scope.Abandoned(); report != nil {
		return true, report
	}
	if !t.prompted || errclass.IsTerminal(t.err) {
		return true, t.err
	}
	LogDropped(log, t.err, slog.String("from", t.name))
	return false, nil
}

// LogDropped logs what a function returned after its cancellation, unless that
// only says that it was cancelled, or is not being dropped.
func LogDropped(log *slog.Logger, err error, from slog.Attr) {
	if err != nil && !errors.Is(err, context.Canceled) && !errors.Is(err, ErrStuck) {
		log.Info("dropped an error returned after cancellation", from, "err", err)
	}
}
