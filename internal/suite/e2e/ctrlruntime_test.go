package e2e

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/requeue/ctrlruntime"
)

func init() { ctrl.SetLogger(logr.Discard()) }

// managed is a manager under a candidate's elector.
type managed struct {
	ctrl.Manager
	*candidate
}

func (e *election) manager(api *rest.Config, c *candidate, setup func(ctrl.Manager) error, stopTimeout time.Duration, changes ...func(*ctrl.Options)) managed {
	e.tb.Helper()
	options := ctrl.Options{
		Logger: logr.FromSlogHandler(slog.NewTextHandler(&c.log, nil)), Metrics: metricsserver.Options{BindAddress: "0"},
		GracefulShutdownTimeout: &stopTimeout,
		Cache: cache.Options{
			DefaultNamespaces:    map[string]cache.Config{e.namespace: {}},
			DefaultLabelSelector: labels.SelectorFromSet(labels.Set{"watched": "yes"}),
		},
	}
	for _, change := range changes {
		change(&options)
	}
	mgr, err := ctrlruntime.NewManager(api, options, ctrlruntime.Config{Setup: setup, Elector: c.Elector})
	if err != nil {
		e.tb.Fatal(err)
	}
	return managed{mgr, c}
}

func (m managed) start() managed {
	m.run = testenv.Go(m.election.tb, sooner(m.Start))
	return m
}

// controller names it after the namespace, since names and metrics are global.
func (e *election) controller(r reconcile.Func) func(ctrl.Manager) error {
	return func(mgr ctrl.Manager) error {
		return ctrl.NewControllerManagedBy(mgr).Named(e.namespace).For(&corev1.ConfigMap{}).Complete(r)
	}
}

// metric sums a controller's series of one name.
func (e *election) metric(name string) (sum float64) {
	families, err := ctrlmetrics.Registry.Gather()
	if err != nil {
		e.tb.Fatal(err)
	}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == name && strings.Contains(m.String(), `"`+e.namespace+`"`) {
				sum += m.GetGauge().GetValue() + m.GetCounter().GetValue()
			}
		}
	}
	return sum
}

func TestManagerWaitsForItsCache(t *testing.T) {
	t.Parallel()
	t.Run("with Setup", func(t *testing.T) { testManagerWaitsForItsCache(t, false) })
	t.Run("in one line", func(t *testing.T) { testManagerWaitsForItsCache(t, true) })
}

func testManagerWaitsForItsCache(t *testing.T, oneLine bool) { //nolint:thelper // It is the test.
	t.Parallel()
	e := newElection(t)
	e.timings = standard
	objects := e.configMaps()
	objects.create("a", "1")
	objects.create("b", "1")
	old := e.keelson(skipHold).start()
	old.leads()

	api, lag := newLag(t, e.api)
	seen := make(chan string, 100)
	var next managed
	setup := e.controller(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
		var list corev1.ConfigMapList
		err := next.GetClient().List(ctx, &list)
		var all []*corev1.ConfigMap
		for i := range list.Items {
			all = append(all, &list.Items[i])
		}
		seen <- summary(all)
		return ctrl.Result{}, err
	})
	if !oneLine {
		next = e.manager(api, e.keelson(), setup, time.Minute)
	} else if next = e.manager(api, e.keelson(), nil, time.Minute); setup(next.Manager) != nil {
		t.Fatal("the controller was refused")
	}
	next.start().follows(old.Status().Identity) // It campaigns only once it is warm.

	lag.begin(t)
	objects.update("a", "2", "yes")
	objects.delete("b")
	old.stop()
	testenv.Eventually(t, "the manager says what it lacks", func() bool { return len(seen) > 0 || next.log.Count("still lacks") > 0 })
	lag.release()
	if got := testenv.Receive(t, "a reconcile", seen); got != "a=2" {
		t.Errorf("it saw %s", got)
	}
}

func TestLossCancelsAndEmptiesAndGainReconcilesEverything(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	e.timings = standard
	for _, name := range []string{"a", "b", "c"} {
		e.configMaps().create(name, "1")
	}
	started, finish := make(chan context.Context, 100), make(chan struct{})
	var terms atomic.Int32
	control := e.controller(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
		started <- ctx
		<-finish
		return ctrl.Result{}, nil
	})
	m := e.manager(e.api, e.keelson(skipHold), func(mgr ctrl.Manager) error {
		return errors.Join(control(mgr),
			mgr.GetFieldIndexer().IndexField(t.Context(), &corev1.ConfigMap{}, "value", func(client.Object) []string { return nil }),
			mgr.Add(manager.RunnableFunc(func(context.Context) error { terms.Add(1); return nil })))
	}, time.Minute).start()

	first := testenv.Receive(t, "a reconcile", started)
	testenv.Receive(t, "Elected", m.Elected())
	testenv.Eventually(t, "two keys wait", func() bool { return e.metric("workqueue_depth") == 2 })
	m.relay.Refuse()
	wantEnd(t, first, leader.ErrExpired)
	close(finish)
	testenv.Eventually(t, "the queue has gone", func() bool {
		return e.metric("workqueue_depth")+e.metric("workqueue_unfinished_work_seconds")+e.metric("workqueue_longest_running_processor_seconds") == 0
	})
	if len(started) > 0 || m.run.Returned() {
		t.Fatalf("%d reconciles began after the loss; Start returned: %v", len(started), m.run.Returned())
	}

	m.relay.Heal()
	for range 3 {
		wantRising(t, first, testenv.Receive(t, "a reconcile in the next term", started))
	}
	if terms.Load() != 2 || e.metric("workqueue_depth") != 0 {
		t.Errorf("the Runnable ran %d times, and the depth is %v", terms.Load(), e.metric("workqueue_depth"))
	}
}

func TestPrioritiesRequeuesAndTerminalErrorsKeepWorking(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	e.timings = standard
	for _, name := range []string{"a", "b", "c"} {
		e.configMaps().create(name, "1")
	}
	order, proceed := make(chan string, 100), make(chan struct{})
	var again atomic.Bool
	later := ctrl.Result{RequeueAfter: time.Millisecond}
	priority := reflect.ValueOf(&later).Elem().FieldByName("Priority") // Since v0.23.
	if priority.IsValid() {
		priority.Set(reflect.ValueOf(ptr.To(-1000)))
	}
	e.manager(e.api, e.keelson(skipHold), e.controller(func(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
		order <- req.Name
		<-proceed
		if req.Name == "new" && !again.Swap(true) {
			return later, nil
		}
		return ctrl.Result{}, reconcile.TerminalError(errors.New("invalid"))
	}), time.Minute, func(options *ctrl.Options) { options.Controller.UsePriorityQueue = ptr.To(true) }).start()

	testenv.Receive(t, "a reconcile", order)
	e.configMaps().create("new", "1")
	testenv.Eventually(t, "it is queued", func() bool { return e.metric("workqueue_depth") == 3 })
	close(proceed)
	testenv.Eventually(t, "all have failed", func() bool { return e.metric("controller_runtime_terminal_reconcile_errors_total") == 4 })
	if got := []string{<-order, <-order, <-order, <-order}; got[0] != "new" || !slices.Contains(got[1:], "new") || priority.IsValid() && got[3] != "new" ||
		len(order) > 0 || e.metric("workqueue_retries_total") != 1 {
		t.Errorf("reconciled %q, and %d more", got, len(order))
	}
}

func TestShutdownDrainsWithTheCacheUpAndThenReleases(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	e.timings = standard
	e.configMaps().create("a", "1")
	started, finish := make(chan context.Context, 100), make(chan struct{})
	m := e.manager(e.api, e.keelson(skipHold), e.controller(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
		started <- ctx
		<-finish
		return ctrl.Result{}, nil
	}), testenv.Timeout).start()
	term := testenv.Receive(t, "a reconcile", started)
	m.run.Cancel()
	wantEnd(t, term, context.Canceled)

	e.configMaps().create("late", "1")
	testenv.Eventually(t, "the cache sees a new object", func() bool {
		return m.GetClient().Get(t.Context(), client.ObjectKey{Namespace: e.namespace, Name: "late"}, &corev1.ConfigMap{}) == nil
	})
	held := e.holder()
	close(finish)
	if m.stop(); held == "" || e.holder() != "" {
		t.Errorf("the holder was %q, and then %q", held, e.holder())
	}
}

func TestStuckReconcileIsNamedAndNotReleased(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	e.timings = standard
	e.configMaps().create("a", "1")
	started := make(chan struct{}, 100)
	m := e.manager(e.api, e.keelson(skipHold), e.controller(func(context.Context, ctrl.Request) (ctrl.Result, error) {
		started <- struct{}{}
		<-t.Context().Done()
		return ctrl.Result{}, nil
	}), time.Second).start()
	testenv.Receive(t, "a reconcile", started)
	if err := m.run.Stop(); !errors.Is(err, leader.ErrStuck) || !strings.Contains(err.Error(), e.namespace+`/a"`) || e.holder() == "" {
		t.Errorf("the holder is %q, and Start returned %v", e.holder(), err)
	}
}

func TestStuckReconcileIsNamedWithoutAnElector(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	e.configMaps().create("a", "1")
	started := make(chan struct{}, 100)
	m := e.manager(e.api, &candidate{election: e}, e.controller(func(context.Context, ctrl.Request) (ctrl.Result, error) {
		started <- struct{}{}
		<-t.Context().Done()
		return ctrl.Result{}, nil
	}), time.Second).start()
	testenv.Receive(t, "a reconcile", started)
	if err := m.run.Stop(); !errors.Is(err, leader.ErrStuck) || !strings.Contains(err.Error(), e.namespace+`/a"`) {
		t.Errorf("Start returned %v", err)
	}
}

func TestForbiddenOptionalTypeDoesNotStopLaterTerms(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	e.timings = standard
	e.configMaps().create("a", "1")
	account := e.plane.Account(t, e.namespace)
	account.Grant(t, e.namespace, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"list", "watch"}})
	reconciled := make(chan struct{}, 100)
	var m managed
	m = e.manager(account.Config, e.keelson(skipHold), e.controller(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
		if m.GetClient().Get(ctx, req.NamespacedName, &corev1.Secret{}) != nil {
			reconciled <- struct{}{}
		}
		return ctrl.Result{}, nil
	}), time.Minute)
	m.start()
	testenv.Receive(t, "a reconcile", reconciled)
	e.deleteLease()
	testenv.Receive(t, "a reconcile in the next term", reconciled)
}

type everywhere struct{ manager.RunnableFunc }

func (everywhere) NeedLeaderElection() bool { return false }

func TestMistakesAreLoud(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	m := e.manager(e.api, e.keelson(), func(ctrl.Manager) error { return nil }, time.Minute)
	if err := e.controller(func(context.Context, ctrl.Request) (ctrl.Result, error) { return ctrl.Result{}, nil })(m.Manager); !strings.Contains(fmt.Sprint(err), "would run on every replica") {
		t.Errorf("a controller outside Setup: %v", err)
	}
	if err := m.Add(everywhere{}); err != nil {
		t.Error(err)
	}

	for want, setup := range map[string]func(ctrl.Manager) error{
		"runs on every replica": func(mgr ctrl.Manager) error { return mgr.Add(everywhere{}) },
		"webhooks run on every replica": func(mgr ctrl.Manager) error { //nolint:unparam // Setup has this signature.
			mgr.GetWebhookServer().Register("/mutate", http.NotFoundHandler())
			return nil
		},
		"broken": func(mgr ctrl.Manager) error {
			return mgr.Add(manager.RunnableFunc(func(context.Context) error { return errors.New("broken") }))
		},
	} {
		if err := e.manager(e.api, e.keelson(skipHold), setup, time.Minute).start().run.Wait(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
