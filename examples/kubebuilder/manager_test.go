package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/utils/ptr"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/relay"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/requeue/ctrlruntime"
)

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	controlplane.Main(m)
}

// A cluster is one namespace. It fails the test if two managers ever lead at once.
type cluster struct {
	t         *testing.T
	plane     *controlplane.Plane
	namespace string
	leader    atomic.Pointer[replica]
	made      int
}

func newCluster(t *testing.T) *cluster {
	t.Helper()
	plane := controlplane.Shared(t)
	return &cluster{t: t, plane: plane, namespace: plane.Namespace(t)}
}

type replica struct {
	relay    *relay.Relay
	run      *testenv.Call
	probes   string
	handlers atomic.Int32
	sick     atomic.Bool
}

// counting counts an informer's event handlers.
type counting struct {
	toolscache.SharedIndexInformer
	n *atomic.Int32
}

func (c counting) AddEventHandlerWithOptions(h toolscache.ResourceEventHandler, o toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	c.n.Add(1)
	return c.SharedIndexInformer.AddEventHandlerWithOptions(h, o)
}

func (c counting) RemoveEventHandler(r toolscache.ResourceEventHandlerRegistration) error {
	c.n.Add(-1)
	return c.SharedIndexInformer.RemoveEventHandler(r)
}

type mode int

const (
	stock mode = iota
	oneLine
	withSetup
)

func (c *cluster) start(m mode) *replica {
	c.t.Helper()
	api, cable := controlplane.Relay(c.t, c.plane.Admin)
	r := &replica{relay: cable, probes: apptest.Address(c.t)}
	options := ctrl.Options{
		LeaderElection: true, LeaderElectionNamespace: c.namespace, LeaderElectionID: "lease", LeaderElectionReleaseOnCancel: true,
		LeaseDuration: ptr.To(8 * time.Second), RenewDeadline: ptr.To(6 * time.Second), RetryPeriod: ptr.To(500 * time.Millisecond),
		HealthProbeBindAddress: r.probes, Metrics: metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: ptr.To(true)}, // Both replicas are in this process.
		Cache: cache.Options{
			DefaultNamespaces: map[string]cache.Config{c.namespace: {}},
			NewInformer: func(lw toolscache.ListerWatcher, obj apiruntime.Object, d time.Duration, i toolscache.Indexers) toolscache.SharedIndexInformer {
				return counting{toolscache.NewSharedIndexInformer(lw, obj, d, i), &r.handlers}
			},
		},
	}
	watched := func(mgr ctrl.Manager) error {
		return errors.Join(setup(mgr), mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			if !c.leader.CompareAndSwap(nil, r) {
				c.t.Error("two managers lead at once")
			}
			<-ctx.Done()
			c.leader.Store(nil)
			return nil
		})))
	}

	var mgr ctrl.Manager
	var err error
	switch m {
	case stock:
		mgr, err = ctrl.NewManager(api, options)
		c.must(err)
		c.must(watched(mgr))
	case oneLine:
		mgr, err = ctrlruntime.NewManager(api, options, ctrlruntime.Config{})
		c.must(err)
		c.must(watched(mgr))
	case withSetup:
		deps, err := barrier.New(barrier.Config{Interval: 10 * time.Millisecond, Timeout: time.Minute, Logger: testenv.Quiet,
			Checks: map[string]func(context.Context) error{"health": func(context.Context) error {
				return map[bool]error{true: errors.New("sick")}[r.sick.Load()]
			}}})
		c.must(err)
		mgr, err = ctrlruntime.NewManager(api, options, ctrlruntime.Config{Setup: watched, Barrier: deps})
		c.must(err)
	}
	c.must(mgr.AddReadyzCheck("ping", healthz.Ping))
	r.run = testenv.Go(c.t, mgr.Start)
	return r
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// works waits until r leads, and has reconciled a new object.
func (c *cluster) works(r *replica) {
	c.t.Helper()
	c.made++
	cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("object-", c.made), Labels: map[string]string{optInLabel: "true"}}}
	testenv.Eventually(c.t, "the replica leads", func() bool { return r == nil || c.leader.Load() == r })
	configMaps := c.plane.Client.CoreV1().ConfigMaps(c.namespace)
	_, err := configMaps.Create(c.t.Context(), cm, metav1.CreateOptions{})
	c.must(err)
	testenv.Eventually(c.t, cm.Name+" has its checksum", func() bool {
		time.Sleep(20 * time.Millisecond)
		got, err := configMaps.Get(c.t.Context(), cm.Name, metav1.GetOptions{})
		return err == nil && len(got.Annotations[checksumAnnotation]) == 64
	})
}

func ready(t *testing.T, address string) bool {
	t.Helper()
	return apptest.Get(t, address+"/readyz").Status == http.StatusOK
}

func TestPartitionedManagerStaysUpAndLeadsAgain(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a := c.start(withSetup)
	c.works(a)
	b := c.start(withSetup)
	a.relay.BlackHole()
	c.works(b)
	if a.run.Returned() || !ready(t, a.probes) || a.handlers.Load() != 0 {
		t.Fatalf("the cut-off manager is down, or has %d handlers", a.handlers.Load())
	}
	a.relay.Refuse() // Otherwise its informers take 45s to give up on their connection.
	a.relay.Heal()
	c.must(b.run.Stop())
	c.works(a)
}

func TestPartitionedOneLineManagerReturnsBeforeTheNextLeads(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a := c.start(oneLine)
	c.works(a)
	b := c.start(oneLine)
	a.relay.BlackHole()
	c.works(b)
	if !a.run.Returned() || !errors.Is(a.run.Wait(), leader.ErrExpired) {
		t.Fatalf("the cut-off manager returned %v", a.run.Stop())
	}
}

func TestRollingUpgradeFromAndBackToAStockManager(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	old := c.start(stock)
	c.works(old)
	for _, m := range []mode{oneLine, withSetup, stock} {
		next := c.start(m)
		testenv.Eventually(t, "the standby is ready", func() bool { return ready(t, next.probes) })
		c.works(old)
		c.must(old.run.Stop())
		c.works(next)
		old = next
	}
}

func TestNothingGrowsOverAHundredChangesOfLeader(t *testing.T) {
	c := newCluster(t)
	old := c.start(withSetup)
	c.works(old)
	next := c.start(withSetup)
	change := func(n int) {
		for range n {
			old.sick.Store(true)
			c.works(next)
			old.sick.Store(false)
			old, next = next, old
		}
	}
	change(4)
	before := runtime.NumGoroutine()
	change(100)
	if n, m := old.handlers.Load(), next.handlers.Load(); n != 1 || m != 0 {
		t.Errorf("the leader has %d handlers, and the standby %d", n, m)
	}
	// The margin is for the standby's election, which may have been about to restart.
	testenv.Eventually(t, fmt.Sprint("the goroutines are back to ", before), func() bool { return runtime.NumGoroutine() <= before+20 })
}
