package ctrlruntime

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/manager"
)

func (m *electedManager) Start(ctx context.Context) error {
	if m.started.Swap(true) {
		return errors.New("ctrlruntime: the manager has been started before")
	}
	leading, stopLeading := context.WithCancel(ctx)
	defer stopLeading()
	var types []watchedType
	if m.added != nil { // Before anything runs that could add a source.
		types = m.typesOf(m.added.runnables())
	}
	stopInner, innerFailure, err := m.startInner(ctx, stopLeading)
	if err != nil {
		return err
	}
	m.exit.leading, m.exit.stopLeading, m.exit.stopInner = leading, stopLeading, stopInner

	led := inBackground(func() error {
		select {
		case <-leading.Done():
			return nil
		case <-m.Manager.Elected(): // Its own election is off, so this means that it has started.
			return m.lead(leading, types)
		}
	})
	var withoutWaiting <-chan struct{}
	if m.exit.abrupt {
		withoutWaiting = leading.Done()
	}
	select {
	case err = <-led:
	case <-withoutWaiting:
		err = m.awaitBriefly(led)
	case <-m.exit.leaseOver:
	case <-m.exit.overdue:
	}
	select {
	case innerErr := <-inBackground(stopInner):
		err = errors.Join(innerErr, err)
	case <-m.exit.overdue:
		err = errors.Join(innerFailure(), err)
	}
	return errors.Join(m.exit.err(), err)
}

// briefWait is all the time that a GracefulShutdownTimeout of 0 gives. Work that is idle stops
// in it, and the Lease can then be released.
const briefWait = 100 * time.Millisecond

func (m *electedManager) awaitBriefly(led <-chan error) error {
	select {
	case err := <-led:
		return err
	case <-time.After(briefWait):
	}
	if !m.working.Load() && m.election != nil { // What is left is the release, which has a limit.
		select {
		case err := <-led:
			return err
		case <-m.exit.leaseOver:
		case <-m.exit.overdue:
		case <-time.After(releaseWait):
		}
	}
	return nil
}

const releaseWait = 5 * time.Second

func inBackground(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

// startInner starts controller-runtime's manager, with all that needs no election. That
// outlasts ctx, because reconciles use caches and webhooks as they drain. Stop waits for
// it, and returns its error. Failure returns what is known of that error, without waiting.
func (m *electedManager) startInner(ctx context.Context, stopLeading func()) (stop, failure func() error, err error) {
	drained := make(chan struct{})
	var failed, asked atomic.Bool
	// When a Runnable of its own fails, the inner manager stops the others of that kind,
	// then the leader's, and only then its caches. This one stands for the leader's.
	if err := m.Manager.Add(manager.RunnableFunc(func(stopping context.Context) error {
		defer context.AfterFunc(stopping, func() {
			failed.Store(!asked.Load())
			stopLeading()
		})()
		<-drained
		return nil
	})); err != nil {
		return nil, nil, err
	}
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	served := make(chan struct{})
	var result error
	go func() {
		defer close(served)
		defer stopLeading()
		result = m.Manager.Start(serving)
	}()
	markDrained := sync.OnceFunc(func() { close(drained) })
	stop = func() error {
		asked.Store(true)
		markDrained()
		stopServing()
		<-served
		return result
	}
	failure = func() error {
		select {
		case <-served:
			return result
		default:
		}
		if failed.Load() {
			return errInnerFailed
		}
		return nil
	}
	return stop, failure, nil
}

// controller-runtime gives a Runnable's error only once all the others have stopped.
var errInnerFailed = errors.New("ctrlruntime: a Runnable that needs no election has failed, and the others had not stopped when the Lease was about to expire")

// canLose reports whether a term can end before a shutdown.
func (m *electedManager) canLose() bool { return m.election != nil || m.cfg.Barrier != nil }

func (m *electedManager) lead(ctx context.Context, types []watchedType) error {
	if m.added != nil {
		m.added.startWarmups(withValues{ctx, m.baseContext()}, m.exit.fail)
		defer m.added.awaitWarmups(m.stopTimeout)
		m.warmCache(ctx, types)
	} else if err := m.warmUp(ctx); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return nil
	}
	work := m.runTerm
	if m.exit.onLoss {
		work = m.exit.after(work)
	}
	if m.election != nil {
		term := work
		work = m.exit.afterElector(func(ctx context.Context) error { return m.election.run(ctx, term) })
		ctx, cancel := context.WithCancel(ctx)
		var relisting sync.WaitGroup
		relisting.Go(func() { m.informers.relistAfterRestores(ctx, m.election.restored) })
		defer relisting.Wait()
		defer cancel()
	}
	if m.cfg.Barrier == nil {
		return work(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	probing := inBackground(func() error {
		defer cancel()
		return m.cfg.Barrier.Run(ctx)
	})
	err := m.cfg.Barrier.Guard(work)(ctx)
	cancel()
	return errors.Join(err, <-probing)
}
