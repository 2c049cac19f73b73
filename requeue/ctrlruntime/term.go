package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/utils/ptr"

	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/cachesync"
	"github.com/keelson/keelson/internal/slots"
	"github.com/keelson/keelson/internal/task"
	"github.com/keelson/keelson/internal/termcheck"
)

// A term is the manager that Setup is given. What is added to it, and to the
// informers through it, lasts for one term.
type term struct {
	*electedManager
	cache   *termCache
	gate    *gate    // nil at start-up, when the Runnables are not going to be started
	sharder *sharder // nil without Config.Shards
	first   bool     // this is the first call of Setup

	ctx    context.Context
	cancel context.CancelFunc

	mu        sync.Mutex
	runnables []manager.Runnable
	tasks     []*task.Task
	started   bool
	failure   error
}

// newTerm calls Setup.
func (m *electedManager) newTerm(ctx context.Context, g *gate) (*term, error) {
	t := &term{electedManager: m, gate: g, first: !m.setUp.Swap(true), cache: &termCache{gatedCache: m.cache, warming: g == nil}}
	t.ctx, t.cancel = context.WithCancel(withValues{ctx, m.baseContext()})
	setup := task.Start(t.ctx, "Config.Setup", func(context.Context) (err error) {
		defer func() {
			if recovered := recover(); recovered != nil {
				err = task.Panicked(recovered)
			}
		}()
		return m.cfg.Setup(t)
	}, func() bool { return false })
	select {
	case <-setup.Done():
	case <-t.ctx.Done():
	}
	_, err := setup.Wait(m.stopTimeout, m.log)
	t.mu.Lock()
	err = errors.Join(err, t.failure)
	t.mu.Unlock()
	if err != nil {
		t.close()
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

// setupGrace is how long Setup may take before that shows. It is also added to Setup's
// limit, so that a read in it reaches its own limit first, and says why.
const setupGrace = 10 * time.Second

var errSlowSetup = errors.New("Config.Setup has not returned")

// expectSetup steps down unless its result is called in time.
func (g *gate) expectSetup() (returned func()) {
	ctx, cancel := context.WithCancel(g.ctx)
	go func() {
		if !alarm.Sleep(ctx, setupGrace) {
			return
		}
		g.slowSetup.Store(true)
		defer g.slowSetup.Store(false)
		g.log.WarnContext(ctx, "nothing can start yet", "cause", errSlowSetup)
		if alarm.Sleep(ctx, g.limit) {
			termcheck.StepDown(ctx, errSlowSetup)
			<-ctx.Done()
		}
	}()
	return cancel
}

// runTerm starts the leader's work at once. The gate then holds back each part of it
// for as long as its own types need.
func (m *electedManager) runTerm(ctx context.Context) error {
	m.working.Store(true)
	defer m.working.Store(false)
	g := newGate(ctx, m.syncTimeout(), m.log, &m.informers.handedOut, m.customCache)
	m.informers.setGate(g)
	var maintaining sync.WaitGroup
	maintaining.Go(func() { g.maintain(m.cacheHooks) })
	defer maintaining.Wait()
	err := m.work(g)
	if !errors.Is(err, task.ErrStuck) { // What is still running stays behind the gate.
		m.informers.setGate(nil)
	}
	if failure := g.close(); failure != nil && !errors.Is(err, task.ErrStuck) {
		return failure
	}
	return err
}

// awaitUngated waits for the caches that can be read without passing the gate, unless
// they cannot be listed.
func (m *electedManager) awaitUngated(g *gate) {
	for key := range m.informers.running() {
		if g.bypassed(key) {
			_ = await(g.ctx, g.followersOf(key), (*cachesync.Follower).WaitWhileListable) // The gate shows why.
		}
	}
}

func (m *electedManager) work(g *gate) error {
	if m.awaitUngated(g); g.ctx.Err() != nil {
		return nil
	}
	returned := g.expectSetup()
	t, err := m.newTerm(g.ctx, g)
	returned()
	if isCacheError(err) && termcheck.StepDown(g.ctx, err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer t.close()
	if table := slots.From(g.ctx); table != nil && m.group != nil {
		t.sharder = newSharder(table, &m.informers)
	}
	t.mu.Lock()
	t.started = true
	for _, r := range t.runnables {
		if termcheck.Err(t.ctx) == nil { // Setup may have outlasted the term.
			t.start(r)
		}
	}
	if t.sharder != nil {
		t.startSharder()
	}
	t.mu.Unlock()
	if t.sharder == nil {
		m.exit.announceElection()
	}

	<-t.ctx.Done()
	if m.added != nil {
		m.added.stopWarmups() // A warm controller's queue ends with those.
	}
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
	guardReconciles(r)
	if t.added == nil { // Otherwise there is no earlier term, and Warmup has been called.
		resetQueueGauges(r)
		honourErrorClasses(r)
		if w, ok := r.(warmer); ok && !isController(r) {
			t.run(r, w.Warmup)
		}
	}
	if t.sharder == nil {
		t.run(r, r.Start)
	} else if start := t.sharder.shard(r); start != nil {
		t.run(r, start)
	} else {
		t.run(r, t.onOneMember(r.Start))
	}
}

func (t *term) run(r manager.Runnable, f func(context.Context) error) {
	self := &runnable{name: describe(r), controller: isController(r)}
	t.tasks = append(t.tasks, task.Start(context.WithValue(t.ctx, runnableKey{}, self), self.name, func(ctx context.Context) error {
		err := f(ctx)
		if err == nil || termcheck.Err(ctx) != nil {
			return err
		}
		failure, blocked := fmt.Errorf("%s: %w", self.name, err), t.gate.blocking(self)
		if blocked != nil {
			failure = fmt.Errorf("%w: %w", failure, blocked)
		}
		if errors.Is(err, task.ErrStuck) {
			t.fail(failure)
			return err
		}
		if blocked != nil || isCacheError(err) { // A standby may have the type.
			if termcheck.StepDown(ctx, failure) {
				return nil
			}
		} else if t.isShared(r) {
			failure = fmt.Errorf("%w (Config.Setup adds this same value for every term; if it cannot start twice, build a new one)", failure)
		}
		t.fail(failure)
		return nil
	}, func() bool { return true }))
}

func isCacheError(err error) bool {
	return errors.As(err, new(*cachesync.Error))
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
	if !t.first { // The names were checked then, and stay taken.
		options.SkipNameValidation = ptr.To(true)
	}
	return options
}

// GetWebhookServer fails Setup, since a second registration would panic.
func (t *term) GetWebhookServer() webhook.Server {
	t.fail(errors.New("webhooks run on every replica, so register them on the manager from NewManager"))
	return webhook.NewServer(webhook.Options{})
}
