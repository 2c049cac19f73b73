package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/keelson/keelson/internal/task"
	"github.com/keelson/keelson/internal/termcheck"
)

// An exit decides when Start returns, for a manager that has only one term.
type exit struct {
	onLoss  bool // see Config.ExitOnLoss
	release bool // Options.LeaderElectionReleaseOnCancel
	abrupt  bool // Options.GracefulShutdownTimeout is 0

	elected          chan struct{}
	announceElection func()
	leaseOver        chan struct{} // closed when Start should not wait for the elector, or for what comes after it
	endLease         func()
	overdue          chan struct{} // closed when Start must return, whatever is still running

	// Set by Start.
	leading     context.Context
	stopLeading func()
	stopInner   func() error

	mu       sync.Mutex
	gated    bool // Elected has been called, so there may be work that nothing can stop
	drained  bool // the last term's Runnables have returned
	finished bool // and so has all else that the Lease is held for
	lost     error
	failure  error
}

func newExit(options manager.Options, cfg Config) *exit {
	e := &exit{
		onLoss: cfg.ExitOnLoss || cfg.Setup == nil, release: options.LeaderElectionReleaseOnCancel,
		abrupt:  options.GracefulShutdownTimeout != nil && *options.GracefulShutdownTimeout == 0,
		elected: make(chan struct{}), overdue: make(chan struct{}), leaseOver: make(chan struct{}),
	}
	e.announceElection = sync.OnceFunc(func() { close(e.elected) })
	e.endLease = sync.OnceFunc(func() { close(e.leaseOver) })
	return e
}

var errElected = errors.New("work that starts after <-Elected() cannot be stopped, so after a loss of the Lease it runs on two replicas: " +
	"set ctrlruntime.Config.ExitOnLoss, or add that work as a Runnable in Config.Setup")

// Elected is closed when the first term has begun. It cannot say when one ends.
func (m *electedManager) Elected() <-chan struct{} {
	e := m.exit
	e.mu.Lock()
	first, tooLate := !e.gated, e.drained && !e.gated // The Lease may have been released.
	e.gated = !tooLate
	e.mu.Unlock()
	if tooLate {
		return make(chan struct{})
	}
	if first && !e.onLoss && m.canLose() {
		m.log.Error("Elected is not safe in a manager that stays up", "err", errElected)
	}
	return e.elected
}

// gatedReleaseWait is how long work behind Elected may go on once a release has been sent. A
// standby can lead as soon as that is stored, however late the reply is.
const gatedReleaseWait = time.Second

// after returns runTerm, for a term that is the manager's last.
func (e *exit) after(runTerm func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		ended := sync.OnceFunc(func() { e.termEnded(context.Cause(ctx)) })
		context.AfterFunc(ctx, ended)
		lease, elected := termcheck.From(ctx).(termcheck.Leadership)
		if elected {
			context.AfterFunc(lease.Held(), func() { e.leaseEnded(lease) })
		}

		err := runTerm(ctx)
		if ctx.Err() != nil {
			ended()
		}
		if errors.Is(err, task.ErrStuck) {
			return err
		}
		e.fail(err)

		e.mu.Lock()
		gated := e.gated
		e.drained = true
		e.mu.Unlock()
		if gated && elected && !e.release && e.announced() {
			lease.KeepLease()
		}
		//mutant:false With work behind Elected, the Lease is held until all else has stopped.
		if gated {
			_ = e.stopInner() // Start reports its error.
		}
		//mutant:false Work behind Elected outlasts a release only briefly.
		if gated && elected {
			context.AfterFunc(lease.Releasing(), func() { time.AfterFunc(gatedReleaseWait, e.endLease) })
		}
		if elected && lease.Held().Err() != nil { // There is nothing to release, and a request may hang.
			e.endLease()
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		e.finished = true
		return nil
	}
}

// announced reports whether work behind Elected may have started. In a group it does on one member.
func (e *exit) announced() bool {
	select {
	case <-e.elected:
		return true
	default:
		return false
	}
}

// afterElector makes Start return with the elector, if there may be work behind Elected. That
// goes on until then, and the Lease is no longer held for it.
func (e *exit) afterElector(run func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		err := run(ctx)
		e.mu.Lock()
		last := e.gated && e.finished
		e.mu.Unlock()
		if !last {
			return err
		}
		e.fail(err)
		e.endLease()
		return nil
	}
}

func (e *exit) termEnded(cause error) {
	e.mu.Lock()
	if e.leading.Err() == nil {
		e.lost = fmt.Errorf("ctrlruntime: leader election lost, so the process must exit: %w", cause)
	}
	e.mu.Unlock()
	e.stopLeading()
}

// leaseEnded makes Start return before the Lease expires, unless an orderly shutdown has left
// no work running. A fifth of the margin is left for the process to exit.
func (e *exit) leaseEnded(lease termcheck.Leadership) {
	e.mu.Lock()
	defer e.mu.Unlock()
	limit := lease.Margin() * 4 / 5
	if e.finished && e.lost == nil {
		//mutant:true Work behind Elected is not kept running by a release, a renewal or a hook.
		if !e.gated {
			return
		}
		//mutant:skip With work behind Elected, a shutdown may use the rest of the term.
		limit += max(time.Until(lease.Deadline()), 0)
	}
	//mutant:skip After a loss, Start returns within the margin.
	time.AfterFunc(max(limit, 1), func() { // Positive: see package alarm.
		e.termEnded(context.Cause(lease.Held()))
		e.mu.Lock()
		defer e.mu.Unlock()
		if !e.drained {
			e.failure = errors.Join(e.failure, fmt.Errorf("%w: the leader's work is still running, and another replica may soon lead (%s)",
				task.ErrStuck, context.Cause(lease.Held()).Error()))
		}
		close(e.overdue)
	})
}

// fail ends the manager. Start returns err, which may be nil.
func (e *exit) fail(err error) {
	e.mu.Lock()
	e.failure = errors.Join(e.failure, err)
	e.mu.Unlock()
	e.stopLeading()
}

func (e *exit) err() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return errors.Join(e.lost, e.failure)
}
