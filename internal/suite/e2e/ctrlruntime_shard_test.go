package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/shard"
	"github.com/keelson/keelson/requeue/ctrlruntime"
)

// A sighting is what a reconcile found, and where.
type sighting struct{ manager, value string }

// shardedManagers records the reconciles of some managers, and which runs the leader-only work.
type shardedManagers struct {
	*election
	oneLine bool
	leading atomic.Pointer[string]
	elected atomic.Int32

	mu     sync.Mutex
	seen   map[string][]sighting
	tokens map[string]uint64
}

func (s *shardedManagers) start(name string, api *rest.Config) *testenv.Call {
	s.tb.Helper()
	setup := func(mgr ctrl.Manager) error {
		if err := mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			if !s.leading.CompareAndSwap(nil, &name) {
				s.tb.Error("a leader-only Runnable runs twice")
			}
			<-ctx.Done()
			s.leading.Store(nil)
			return nil
		})); err != nil {
			return err
		}
		return ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
			var object corev1.ConfigMap
			if err := mgr.GetClient().Get(ctx, req.NamespacedName, &object); err != nil {
				return ctrl.Result{}, err
			}
			token, _ := leader.Token(ctx)
			s.mu.Lock()
			defer s.mu.Unlock()
			if token == 0 || token < s.tokens[req.Name] {
				s.tb.Errorf("the token of %s went from %d to %d", req.Name, s.tokens[req.Name], token)
			}
			s.tokens[req.Name], s.seen[req.Name] = token, append(s.seen[req.Name], sighting{name, summary([]*corev1.ConfigMap{&object})})
			return ctrl.Result{}, nil
		}))
	}
	cfg := ctrlruntime.Config{Shards: true, Setup: setup}
	if s.oneLine {
		cfg.Setup = nil
	}
	mgr, err := ctrlruntime.NewManager(api, ctrl.Options{
		LeaderElection: true, LeaderElectionNamespace: s.namespace, LeaderElectionID: leaseName, LeaderElectionReleaseOnCancel: true,
		Metrics: metricsserver.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: ptr.To(true)},
		Cache: cache.Options{DefaultNamespaces: map[string]cache.Config{s.namespace: {}}},
	}, cfg)
	if err == nil && s.oneLine {
		err = setup(mgr)
		testenv.Go(s.tb, func(ctx context.Context) error {
			select {
			case <-mgr.Elected():
				s.elected.Add(1)
			case <-ctx.Done():
			}
			return nil
		})
	}
	if err != nil {
		s.tb.Fatal(err)
	}
	return testenv.Go(s.tb, mgr.Start)
}

// await waits until an object has had so many reconciles, and returns them.
func (s *shardedManagers) await(name string, n int) (seen []sighting) {
	s.tb.Helper()
	testenv.Eventually(s.tb, fmt.Sprint(name, " has had ", n, " reconciles"), func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		seen = s.seen[name]
		return len(seen) >= n
	})
	return seen
}

func TestManagersShareTheirRequests(t *testing.T) {
	t.Parallel()
	for name, oneLine := range map[string]bool{"with Setup": false, "in one line": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testManagersShare(t, &shardedManagers{election: newElection(t), oneLine: oneLine, seen: map[string][]sighting{}, tokens: map[string]uint64{}})
		})
	}
}

func testManagersShare(t *testing.T, s *shardedManagers) {
	t.Helper()
	first := s.keelson(skipHold).start() // It leaves a Lease that needs no hold.
	first.leads()
	first.stop()
	objects := s.configMaps()
	var stays, moves string // A first member keeps the lower half of the slots.
	for i := 0; stays == "" || moves == ""; i++ {
		if name := fmt.Sprint("object-", i); shard.Slot(s.namespace+"/"+name) < 128 {
			stays = name
		} else {
			moves = name
		}
	}
	objects.create(stays, "1")
	objects.create(moves, "1")
	a := s.start("a", s.api)
	s.await(stays, 1)
	s.await(moves, 1)

	api, lag := newLag(t, s.api)
	s.start("b", api)
	if got := s.await(moves, 2)[1]; got != (sighting{"b", moves + "=1"}) {
		t.Errorf("after the join: %v", got)
	}
	testenv.Eventually(t, "a runs the leader-only work", func() bool {
		return ptr.Deref(s.leading.Load(), "") == "a" && (!s.oneLine || s.elected.Load() == 1)
	})

	// b gains a slot whose last change it has not seen.
	lag.begin(t)
	objects.update(stays, "2", "yes")
	s.await(stays, 2)
	if err := a.Stop(); err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, "b has every slot", func() bool { return s.entriesHave(strings.Repeat("f", 64)) })
	lag.release()
	want := fmt.Sprint([]sighting{{"a", stays + "=1"}, {"a", stays + "=2"}, {"b", stays + "=2"}})
	if got := s.await(stays, 3)[:3]; fmt.Sprint(got) != want || len(s.await(moves, 2)) != 2 {
		t.Errorf("the reconciles were %v and %v", got, s.await(moves, 2))
	}
	testenv.Eventually(t, "b runs the leader-only work", func() bool {
		return ptr.Deref(s.leading.Load(), "") == "b" && (!s.oneLine || s.elected.Load() == 2)
	})
}

// Lists of Secrets hang. A webhook has cached them, and the controller does not use them.
func TestOneTypeDoesNotKeepOtherControllersFromTheirSlots(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	first := e.keelson(skipHold).start()
	first.leads()
	e.configMaps().create("object", "1")
	var hang, reconciled atomic.Bool
	api := rest.CopyConfig(e.api)
	api.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			if hang.Load() && strings.HasSuffix(req.URL.Path, "/secrets") && !req.URL.Query().Has("watch") {
				<-req.Context().Done()
				return nil, req.Context().Err()
			}
			return next.RoundTrip(req)
		})
	})
	group, err := shard.New(shard.Config{RESTConfig: e.api, Namespace: e.namespace, Name: leaseName, Logger: testenv.Quiet})
	if err != nil {
		t.Fatal(err)
	}
	mgr, err := ctrlruntime.NewManager(api, ctrl.Options{
		Metrics: metricsserver.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: ptr.To(true)},
		Cache: cache.Options{DefaultNamespaces: map[string]cache.Config{e.namespace: {}}},
	}, ctrlruntime.Config{Group: group, Setup: func(mgr ctrl.Manager) error {
		return ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) {
			reconciled.Store(true)
			return ctrl.Result{}, nil
		}))
	}})
	if err != nil {
		t.Fatal(err)
	}
	testenv.Go(t, mgr.Start)
	testenv.Eventually(t, "Secrets are cached", func() bool { return mgr.GetClient().List(t.Context(), &corev1.SecretList{}) == nil })
	hang.Store(true)
	first.stop()
	testenv.Eventually(t, "it has reconciled", reconciled.Load)
	var waiting error
	testenv.Eventually(t, "the wait shows", func() bool { waiting = group.Status().Waiting; return waiting != nil })
	if !strings.Contains(waiting.Error(), "Secret is not current: the server has not yet said") { // It would be a failure by now, had the controller waited.
		t.Error(waiting)
	}
}

// The slots are gained at the end of the hold, when the membership's own check of the caches is over.
func TestAGainWaitsForEveryTypeOfACustomCache(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	e.configMaps().create("object", "1")
	var slow, listed atomic.Bool
	api := rest.CopyConfig(e.api)
	api.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			if slow.Load() && strings.HasSuffix(req.URL.Path, "/secrets") && !req.URL.Query().Has("watch") {
				time.Sleep(6 * time.Second) // Longer than a type that passes the gate is waited for.
				listed.Store(true)
			}
			return next.RoundTrip(req)
		})
	})
	group, err := shard.New(shard.Config{RESTConfig: e.api, Namespace: e.namespace, Name: leaseName, Logger: testenv.Quiet})
	if err != nil {
		t.Fatal(err)
	}
	var reconciled atomic.Bool
	mgr, err := ctrlruntime.NewManager(api, ctrl.Options{
		Metrics: metricsserver.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: ptr.To(true)},
		Cache: cache.Options{DefaultNamespaces: map[string]cache.Config{e.namespace: {}}}, NewCache: cache.New,
	}, ctrlruntime.Config{Group: group, Setup: func(mgr ctrl.Manager) error {
		// If the hold is nearly over, as on a busy machine, the gain's check may be done already.
		slow.Store(time.Until(group.Status().HoldUntil) > 5*time.Second)
		return ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) {
			if reconciled.Store(true); slow.Load() && !listed.Load() {
				t.Error("it reconciled before the Secrets were known to be current")
			}
			return ctrl.Result{}, nil
		}))
	}})
	if err == nil {
		err = mgr.GetFieldIndexer().IndexField(t.Context(), &corev1.Secret{}, "none", func(client.Object) []string { return nil }) // It caches them.
	}
	if err != nil {
		t.Fatal(err)
	}
	testenv.Go(t, mgr.Start)
	testenv.Eventually(t, "it has reconciled", reconciled.Load)
}

// entriesHave reports whether the Lease's annotations have some text.
func (e *election) entriesHave(text string) bool {
	lease, err := e.leases().Get(e.tb.Context(), leaseName, metav1.GetOptions{})
	return err == nil && strings.Contains(fmt.Sprint(lease.Annotations), text)
}
