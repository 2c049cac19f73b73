// Package ctrlruntime runs unmodified controller-runtime controllers, and other
// leader-only Runnables, under a Keelson elector and an optional barrier.
//
// A stock manager exits when it loses its Lease, because its controllers can start
// only once. This one calls Config.Setup for each term, and so gets new
// controllers over the same warm cache. On a loss their reconciles are cancelled
// and awaited and their queues go, while the process, its webhooks and its probes
// stay up. On a gain each controller starts as soon as its own types have caught up
// with the API server, and reconciles every object again. A leader whose controller
// cannot get a current cache steps down.
package ctrlruntime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/internal/cachesync"
	"github.com/keelson/keelson/internal/task"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/metrics"
	"github.com/keelson/keelson/requeue"
)

// Config says what runs only on the leader, and under what.
type Config struct {
	// Setup adds the controllers and other leader-only Runnables to the manager
	// that it is given, as SetupWithManager does. It is required.
	//
	// It is called twice when the manager starts, to warm the cache and to see that it
	// can be repeated, and again for each term. So it must build new ones each time, take its cache from that
	// manager, and register nothing global, such as webhooks, probes or metrics.
	Setup func(manager.Manager) error

	// Elector decides who leads. By default, if Options.LeaderElection is set, one
	// is made for the Lease and the timings that the Options name, with metrics in
	// controller-runtime's registry. With neither, the replica always works.
	Elector *leader.Elector

	// Barrier, if set, keeps the replica from campaigning while it is closed. The
	// manager calls its Run.
	Barrier *barrier.Barrier
}

// NewManager is manager.New with Keelson's election in place of the manager's own.
//
// The manager's Add refuses a Runnable that needs leader election, because it would
// run on every replica: add those in Config.Setup. When the context of Start ends,
// the manager drains the controllers and releases the Lease before it stops its
// caches and servers. If a Runnable outlives its term by
// Options.GracefulShutdownTimeout, Start returns [leader.ErrStuck].
func NewManager(restConfig *rest.Config, options manager.Options, cfg Config) (manager.Manager, error) {
	switch {
	case restConfig == nil:
		return nil, errors.New("ctrlruntime: a rest.Config is required")
	case cfg.Setup == nil:
		return nil, errors.New("ctrlruntime: Config.Setup is required")
	case options.LeaderElectionResourceLockInterface != nil:
		return nil, errors.New("ctrlruntime: Options.LeaderElectionResourceLockInterface is not supported; set Config.Elector")
	}
	m := &electedManager{
		cfg: cfg, elected: make(chan struct{}),
		stopTimeout: cmp.Or(valueOf(options.GracefulShutdownTimeout), task.DefaultStopTimeout),
	}
	if m.baseContext = options.BaseContext; m.baseContext == nil {
		m.baseContext = context.Background
	}
	collectors, err := metrics.New(ctrlmetrics.Registry)
	if err != nil {
		return nil, fmt.Errorf("ctrlruntime: %w", err)
	}
	m.cacheHooks = metrics.Queue[string](collectors, "manager-cache")
	elect := options.LeaderElection && cfg.Elector == nil
	options.LeaderElection = false
	options.BaseContext = func() context.Context { return context.WithValue(m.baseContext(), everyReplicaKey{}, true) }
	m.gateCache(&options)
	if m.Manager, err = manager.New(restConfig, options); err != nil {
		return nil, err
	}
	m.log = slog.New(logr.ToSlogHandler(m.GetLogger()))
	build, _ := debug.ReadBuildInfo() // Nil if the binary has none.
	warnOfUnknownVersion(m.log, build, missingInternals(newController()))
	if elect {
		if m.cfg.Elector, err = m.newElector(cmp.Or(options.LeaderElectionConfig, restConfig), options, collectors); err != nil {
			return nil, fmt.Errorf("ctrlruntime: from the LeaderElection options: %w", err)
		}
	}
	return m, nil
}

type electedManager struct {
	manager.Manager
	cfg         Config
	log         *slog.Logger
	stopTimeout time.Duration
	informers   informers
	cache       *gatedCache
	customCache bool
	elected     chan struct{}
	baseContext func() context.Context
	cacheHooks  requeue.Hooks[string] // the gate reports as a queue does
	started     atomic.Bool
	setUp       atomic.Bool        // Setup has been called
	shared      []manager.Runnable // what it added on both calls at start-up
}

// gateCache makes the manager build a gatedCache, of informers that can be restarted.
func (m *electedManager) gateCache(options *manager.Options) {
	newCache := options.NewCache
	if m.customCache = newCache != nil; !m.customCache {
		newCache = cache.New
	}
	m.informers.byType = map[typeKey][]*cachesync.Cache{}
	options.Cache.NewInformer = m.informers.track(options.Cache.NewInformer)
	options.NewCache = func(restConfig *rest.Config, cacheOptions cache.Options) (cache.Cache, error) {
		m.informers.scheme = cacheOptions.Scheme
		inner, err := newCache(restConfig, cacheOptions)
		m.cache = &gatedCache{Cache: inner, informers: &m.informers}
		return startupCache{m.cache}, err
	}
}

// GetCache returns a custom cache as it is, since its owner may assert its type.
func (m *electedManager) GetCache() cache.Cache {
	if m.customCache {
		return m.cache.Cache
	}
	return m.cache
}

func (m *electedManager) GetFieldIndexer() client.FieldIndexer { return m.GetCache() }

func (m *electedManager) syncTimeout() time.Duration {
	return cmp.Or(m.GetControllerOptions().CacheSyncTimeout, task.DefaultStartTimeout)
}

func (m *electedManager) newElector(restConfig *rest.Config, options manager.Options, collectors *metrics.Metrics) (*leader.Elector, error) {
	return leader.New(leader.Config{
		RESTConfig: restConfig, Namespace: options.LeaderElectionNamespace, Name: options.LeaderElectionID,
		LeaseDuration: valueOf(options.LeaseDuration), RenewDeadline: valueOf(options.RenewDeadline), RetryPeriod: valueOf(options.RetryPeriod),
		StopTimeout: m.stopTimeout,
		Logger:      m.log, Hooks: collectors.Elector(options.LeaderElectionID),
	})
}

func valueOf(d *time.Duration) time.Duration {
	if d == nil {
		return 0
	}
	return *d
}

// Elected is closed when the first term begins. It cannot say when one ends.
func (m *electedManager) Elected() <-chan struct{} { return m.elected }

func (m *electedManager) Add(r manager.Runnable) error {
	if leaderOnly(r) {
		return fmt.Errorf("ctrlruntime: %s would run on every replica: add it in Config.Setup, or give it a NeedLeaderElection that returns false", describe(r))
	}
	return m.Manager.Add(r)
}

// leaderOnly sorts a Runnable as the stock manager does.
func leaderOnly(r manager.Runnable) bool {
	switch r := r.(type) {
	case interface{ GetCache() cache.Cache }, webhook.Server:
		return false
	case manager.LeaderElectionRunnable:
		return r.NeedLeaderElection()
	}
	return true
}

func (m *electedManager) Start(ctx context.Context) error {
	if m.started.Swap(true) {
		return errors.New("ctrlruntime: the manager has been started before")
	}
	// Caches and webhooks outlast ctx, because reconciles use them as they drain.
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopServing()
	leading, stopLeading := context.WithCancel(ctx)
	defer stopLeading()
	drained := make(chan struct{})
	// When a Runnable of its own fails, the inner manager stops the others of that kind,
	// then the leader's, and only then its caches. This one stands for the leader's.
	if err := m.Manager.Add(manager.RunnableFunc(func(stopping context.Context) error {
		defer context.AfterFunc(stopping, stopLeading)()
		<-drained
		return nil
	})); err != nil {
		return err
	}

	served := make(chan error, 1)
	go func() {
		defer stopLeading()
		served <- m.Manager.Start(serving)
	}()
	var err error
	select {
	case <-leading.Done():
	case <-m.Manager.Elected(): // Its own election is off, so this means that it has started.
		err = m.lead(leading)
	}
	close(drained)
	stopServing()
	return errors.Join(<-served, err)
}

func (m *electedManager) lead(ctx context.Context) error {
	if err := m.warmUp(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	work := m.runTerm
	if m.cfg.Elector != nil {
		work = m.cfg.Elector.Guard(work)
		ctx, cancel := context.WithCancel(ctx)
		var relisting sync.WaitGroup
		relisting.Go(func() { m.informers.relistAfterRestores(ctx, m.cfg.Elector) })
		defer relisting.Wait()
		defer cancel()
	}
	if m.cfg.Barrier == nil {
		return work(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	probing := make(chan error, 1)
	go func() {
		defer cancel()
		probing <- m.cfg.Barrier.Run(ctx)
	}()
	err := m.cfg.Barrier.Guard(work)(ctx)
	cancel()
	return errors.Join(err, <-probing)
}
