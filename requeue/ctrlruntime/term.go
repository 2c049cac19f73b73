package ctrlruntime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/backoff"
	"github.com/keelson/keelson/internal/task"
	"github.com/keelson/keelson/internal/termcheck"
	"github.com/keelson/keelson/requeue"
)

// A term is the manager that Setup is given. What is added to it, and to the
// informers through it, lasts for one term.
type term struct {
	manager.Manager
	cache   *termCache
	warming bool // the Runnables are not going to be started

	ctx    context.Context
	cancel context.CancelFunc

	mu        sync.Mutex
	runnables []manager.Runnable
	tasks     []*task.Task
	started   bool
	failure   error
}

func (m *electedManager) newTerm(ctx context.Context, warming bool) (*term, error) {
	t := &term{Manager: m, warming: warming, cache: &termCache{Cache: m.GetCache(), indexes: &m.indexes, informers: &m.informers}}
	t.ctx, t.cancel = context.WithCancel(withValues{ctx, m.baseContext()})
	if err := errors.Join(m.cfg.Setup(t), t.failure); err != nil {
		t.cancel()
		t.cache.close()
		return nil, fmt.Errorf("ctrlruntime: Config.Setup: %w", err)
	}
	return t, nil
}

// withValues gives a term's context the values of Options.BaseContext too.
type withValues struct {
	context.Context
	base context.Context
}

func (c withValues) Value(key any) any {
	if value := c.Context.Value(key); value != nil {
		return value
	}
	return c.base.Value(key)
}

// warmUp starts the informers that the controllers watch, but no source. It also
// shows a mistake in Setup at once, and not at the first failover.
func (m *electedManager) warmUp(ctx context.Context) error {
	t, err := m.newTerm(ctx, true)
	if err != nil {
		return err
	}
	defer t.close()
	limited, cancel := context.WithTimeout(ctx, cmp.Or(m.GetControllerOptions().CacheSyncTimeout, 2*time.Minute))
	defer cancel()
	var warming sync.WaitGroup
	for _, r := range t.runnables {
		for _, obj := range watchedTypes(r) {
			warming.Go(func() {
				// The controller reports it too, in its term, if it has not passed by then.
				if _, err := m.GetCache().GetInformer(limited, obj); err != nil && ctx.Err() == nil {
					m.log.WarnContext(ctx, "cannot warm the cache", "for", describe(r), "err", err)
				}
			})
		}
	}
	warming.Wait()
	return nil
}

func (m *electedManager) runTerm(ctx context.Context) error {
	for failures := 1; ; failures++ {
		err := m.informers.catchUp(ctx)
		if termcheck.Err(ctx) != nil {
			return nil
		}
		if m.caughtUp(requeue.Resync{Err: err}); err == nil {
			break
		}
		m.log.WarnContext(ctx, "not reconciling until the cache has caught up", "err", err)
		alarm.Sleep(ctx, backoff.Delay(failures, 100*time.Millisecond, 10*time.Second))
	}

	t, err := m.newTerm(ctx, false)
	if err != nil {
		return err
	}
	defer t.close()
	select {
	case <-m.elected:
	default:
		close(m.elected)
	}
	t.mu.Lock()
	t.started = true
	for _, r := range t.runnables {
		t.start(r)
	}
	t.mu.Unlock()

	<-t.ctx.Done()
	t.mu.Lock()
	tasks := t.tasks // Add refuses any more.
	t.mu.Unlock()
	for _, running := range tasks {
		if _, err := running.Wait(m.stopTimeout, m.log); errors.Is(err, task.ErrStuck) {
			return err
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.failure
}

// start is called with the lock held. As in a stock manager, a Runnable may
// finish early, and an error from one stops the manager.
func (t *term) start(r manager.Runnable) {
	resetQueueGauges(r)
	guardReconciles(r)
	if warmer, ok := r.(interface{ Warmup(context.Context) error }); ok && controllerField[string](r, "Name") == nil {
		t.run(r, warmer.Warmup)
	}
	t.run(r, r.Start)
}

func (t *term) run(r manager.Runnable, f func(context.Context) error) {
	t.tasks = append(t.tasks, task.Start(t.ctx, describe(r), func(ctx context.Context) error {
		err := f(ctx)
		if err != nil && termcheck.Err(ctx) == nil {
			t.fail(fmt.Errorf("%s: %w", describe(r), err))
			if !errors.Is(err, task.ErrStuck) {
				return nil
			}
		}
		return err
	}, func() bool { return true }))
}

func (t *term) fail(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failure = errors.Join(t.failure, err)
	t.cancel()
}

func (t *term) close() {
	t.cancel()
	t.cache.close()
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.runnables {
		resetQueueGauges(r)
	}
}

func (t *term) Add(r manager.Runnable) error {
	if !leaderOnly(r) {
		return fmt.Errorf("%s runs on every replica, so add it to the manager from NewManager", describe(r))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.started && t.ctx.Err() != nil {
		return errors.New("ctrlruntime: this manager's term is over")
	}
	if t.runnables = append(t.runnables, r); t.started {
		t.start(r)
	}
	return nil
}

func (t *term) Start(context.Context) error {
	return errors.New("ctrlruntime: start the manager from NewManager, not the one that Setup is given")
}

func (t *term) GetCache() cache.Cache                { return t.cache }
func (t *term) GetFieldIndexer() client.FieldIndexer { return t.cache }

func (t *term) GetControllerOptions() config.Controller {
	options := t.Manager.GetControllerOptions()
	if !t.warming { // The names were checked then, and stay taken.
		options.SkipNameValidation = new(true)
	}
	return options
}

// GetWebhookServer fails Setup, since a second registration would panic.
func (t *term) GetWebhookServer() webhook.Server {
	t.fail(errors.New("webhooks run on every replica, so register them on the manager from NewManager"))
	return webhook.NewServer(webhook.Options{})
}
