// Package ctrlruntime runs unmodified controller-runtime controllers, and other
// leader-only Runnables, under a Keelson elector and an optional barrier.
//
// On a gain of the Lease, each controller starts as soon as its own types have caught up
// with the API server. On a loss, reconciles are cancelled and awaited. A leader whose
// controller cannot get a current cache steps down.
//
// With an empty [Config], [NewManager] takes the place of manager.New and nothing else
// changes: the process exits after a loss, because its controllers can start only once.
// With Config.Setup it stays up, and gets new controllers for each term over the same
// warm cache.
package ctrlruntime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/internal/cachesync"
	"github.com/keelson/keelson/internal/task"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/shard"
	"github.com/keelson/keelson/metrics"
	"github.com/keelson/keelson/requeue"
)

// Config says what runs only on the leader, and under what.
type Config struct {
	// Setup adds the controllers and other leader-only Runnables to the manager
	// that it is given, as SetupWithManager does. If it is nil, they are added to
	// the manager from NewManager, and ExitOnLoss is implied.
	//
	// It is called twice when the manager starts, to warm the cache and to see that it
	// can be repeated, and again for each term. So it must build new ones each time, take
	// its cache from that manager, and register nothing global, such as webhooks, probes
	// or metrics.
	Setup func(manager.Manager) error

	// ExitOnLoss makes Start return an error when a term ends for any reason but a
	// shutdown. After a loss it does so within LeaseDuration - RenewDeadline, whether or
	// not the work has stopped, and the program must then exit.
	//
	// A program that starts work after <-Elected() needs it, since nothing else can stop
	// that work. Once Elected has been called, the Lease is held until Start is about to
	// return, and is released only with Options.LeaderElectionReleaseOnCancel.
	ExitOnLoss bool

	// Pod is the name of this process's Pod, and turns on crash takeover as
	// leader.Config.Pod does. With an Elector of your own, set it there instead.
	Pod string

	// Shards lets every replica work, as a group of package shard on the Lease that the
	// Options name. Each request is reconciled by the member that has its namespace and name.
	// Other leader-only Runnables, and controllers with a request type of their own, run on
	// one member. It needs Options.LeaderElection and the verb patch, and excludes Elector.
	Shards bool

	// Group is Shards with a group of your own, for its Status, its Fence or its hooks. The
	// manager calls its Run. It excludes Shards, Elector and Pod.
	Group *shard.Group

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
// With Config.Setup, the manager's Add refuses a Runnable that needs leader election: add
// those in Setup. When the context of Start ends, the manager drains the controllers and
// releases the Lease before it stops its caches and servers. If a Runnable outlives its
// term by Options.GracefulShutdownTimeout, Start returns [leader.ErrStuck].
func NewManager(restConfig *rest.Config, options manager.Options, cfg Config) (manager.Manager, error) {
	if restConfig == nil {
		return nil, errors.New("ctrlruntime: a rest.Config is required")
	}
	if err := checkOptions(options, cfg); err != nil {
		return nil, fmt.Errorf("ctrlruntime: %w", err)
	}
	m := &electedManager{
		cfg: cfg, exit: newExit(options, cfg),
		stopTimeout: cmp.Or(ptr.Deref(options.GracefulShutdownTimeout, 0), task.DefaultStopTimeout),
	}
	if cfg.Setup == nil {
		m.added = &addedWork{}
		m.cfg.Setup = m.added.handTo
	}
	if m.baseContext = options.BaseContext; m.baseContext == nil {
		m.baseContext = context.Background
	}
	collectors, err := metrics.New(ctrlmetrics.Registry)
	if err != nil {
		return nil, fmt.Errorf("ctrlruntime: %w", err)
	}
	m.cacheHooks = metrics.Queue[string](collectors, "manager-cache")
	if m.Manager, err = manager.New(restConfig, m.innerOptions(options)); err != nil {
		return nil, err
	}
	m.log = newLogger(m.GetLogger())
	build, _ := debug.ReadBuildInfo() // Nil if the binary has none.
	warnOfUnknownVersion(m.log, build, missingInternals(newController()))
	switch {
	case cfg.Elector != nil:
		m.election = electionOf(cfg.Elector)
	case cfg.Group != nil:
		m.useGroup(cfg.Group)
	case options.LeaderElection:
		if err := checkLock(options); err != nil { // A program with Setup has never been refused for it.
			m.log.Warn("using a Lease", "err", err)
		}
		if err := m.newElection(cmp.Or(options.LeaderElectionConfig, restConfig), options, collectors); err != nil {
			return nil, fmt.Errorf("ctrlruntime: from the LeaderElection options: %w", err)
		}
	}
	return m, nil
}

type electedManager struct {
	manager.Manager
	cfg         Config
	election    *election    // nil if the replica always works
	group       *shard.Group // nil without Config.Shards or Config.Group
	log         *slog.Logger
	stopTimeout time.Duration
	informers   informers
	cache       *gatedCache
	customCache bool
	exit        *exit
	added       *addedWork // nil with Config.Setup
	baseContext func() context.Context
	cacheHooks  requeue.Hooks[string] // the gate reports as a queue does
	started     atomic.Bool
	working     atomic.Bool        // a term's Runnables may be running
	setUp       atomic.Bool        // Setup has been called
	shared      []manager.Runnable // what it added on both calls at start-up
}

// innerOptions returns the options for controller-runtime's own manager.
func (m *electedManager) innerOptions(options manager.Options) manager.Options {
	options.LeaderElection = false
	options.BaseContext = func() context.Context { return context.WithValue(m.baseContext(), everyReplicaKey{}, true) }
	m.gateCache(&options)
	return options
}

// gateCache makes the manager build a gatedCache, of informers that can be restarted.
func (m *electedManager) gateCache(options *manager.Options) {
	newCache := options.NewCache
	if m.customCache = newCache != nil; !m.customCache {
		newCache = cache.New
	}
	m.informers.sharded = m.cfg.Shards || m.cfg.Group != nil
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

func (m *electedManager) Add(r manager.Runnable) error {
	_, isCache := r.(cache.Cache) // One for several namespaces does not say that it needs no election.
	switch {
	case leaderOnly(r) && m.added != nil:
		return m.added.add(r)
	case leaderOnly(r) && !isCache:
		return fmt.Errorf("ctrlruntime: %s would run on every replica: add it in Config.Setup, or give it a NeedLeaderElection that returns false", describe(r))
	}
	honourErrorClasses(r)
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
