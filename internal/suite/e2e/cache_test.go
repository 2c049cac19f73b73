package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/requeue"
	"github.com/keelson/keelson/requeue/informer"
)

// An adapter is one way to build an operator.
type adapter string

const (
	callersInformer adapter = "informer.Watch"
	ownInformer     adapter = "informer.New"
	managerAdapter  adapter = "ctrlruntime"
)

var adapters = []adapter{callersInformer, ownInformer, managerAdapter}

// An operator reconciles ConfigMaps, and records what its cache held each time, apart
// from the objects that only make the type large or busy.
type operator struct {
	*candidate
	cached func() string

	mu   sync.Mutex
	seen []string
}

// operator starts one, and returns when its cache is warm.
func (e *election) operator(a adapter, api *rest.Config, c *candidate) *operator {
	o := &operator{candidate: c}
	reconcile := func(get func(name string) *corev1.ConfigMap) string {
		var found []*corev1.ConfigMap
		for _, name := range []string{"a", "b", "c"} {
			if cm := get(name); cm != nil {
				found = append(found, cm)
			}
		}
		return summary(found)
	}
	record := func(state string) {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.seen = append(o.seen, state)
	}

	if a == managerAdapter {
		var m managed
		read := func(ctx context.Context) string {
			return reconcile(func(name string) *corev1.ConfigMap {
				cm := &corev1.ConfigMap{}
				if m.GetClient().Get(ctx, client.ObjectKey{Namespace: e.namespace, Name: name}, cm) != nil {
					return nil
				}
				return cm
			})
		}
		m = e.manager(api, c, e.controller(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
			record(read(ctx))
			return ctrl.Result{}, nil
		}), time.Minute, anyName)
		o.cached = func() string { return read(e.tb.Context()) }
		m.start()
		testenv.Eventually(e.tb, "it campaigns", func() bool { return c.Status().Holder != "" })
		return o
	}

	configMaps := kubernetes.NewForConfigOrDie(api).CoreV1().ConfigMaps(e.namespace)
	shared, source := informer.New(&corev1.ConfigMap{}, configMaps, informer.Self, onlyWatched)
	if a == callersInformer {
		shared = e.factoryInformer(api)
		source = informer.Watch(shared, configMaps, informer.Self, onlyWatched)
	}
	e.warm(shared)
	o.cached = func() string {
		return reconcile(func(name string) *corev1.ConfigMap {
			obj, _, _ := shared.GetStore().GetByKey(e.namespace + "/" + name)
			cm, _ := obj.(*corev1.ConfigMap)
			return cm
		})
	}
	queue, err := informer.NewQueue(requeue.Config[cache.ObjectName]{
		Logger: c.log.Logger(),
		Reconcile: func(context.Context, cache.ObjectName) (requeue.Result, error) {
			record(o.cached())
			return requeue.Result{}, nil
		},
	}, source)
	e.configMaps().check(err)
	c.run = testenv.Go(e.tb, sooner(c.Guard(queue.Run)))
	return o
}

func anyName(options *ctrl.Options) { options.Controller.SkipNameValidation = ptr.To(true) }

func (o *operator) states() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.seen
}

// firstSaw waits for a reconcile.
func (o *operator) firstSaw() string {
	testenv.Eventually(o.election.tb, "a reconcile", func() bool { return len(o.states()) > 0 })
	return o.states()[0]
}

func (o *operator) awaitState(want string) {
	o.election.tb.Helper()
	testenv.Eventually(o.election.tb, "a reconcile sees "+want, func() bool {
		states := o.states()
		return len(states) > 0 && states[len(states)-1] == want
	})
}

func (o *operator) wantRestart(cause string) {
	o.election.tb.Helper()
	testenv.Eventually(o.election.tb, "Run returns", o.run.Returned)
	if err := o.run.Wait(); !strings.Contains(fmt.Sprint(err), cause) {
		o.election.tb.Errorf("Run returned %v, want %q", err, cause)
	}
}

// together runs subtests at once, even where -parallel would queue them: they only wait.
func together[Name ~string](t *testing.T, names []Name, test func(*testing.T, Name)) {
	t.Helper()
	var running sync.WaitGroup
	for _, name := range names {
		running.Go(func() { t.Run(string(name), func(t *testing.T) { test(t, name) }) })
	}
	running.Wait()
}

// withOldLeader returns an election with a=1 and b=1, and a leader that does no work.
func withOldLeader(t *testing.T, plane *controlplane.Plane) (*election, *candidate) {
	t.Helper()
	e := newElectionOn(t, plane)
	e.timings = standard
	e.configMaps().create("a", "1")
	e.configMaps().create("b", "1")
	old := e.keelson(skipHold).start()
	old.leads()
	return e, old
}

// The older etcd gives no bookmark, so it tests the list that Keelson falls back on.
func TestCachesOnEachEtcd(t *testing.T) {
	t.Parallel()
	together(t, []string{"3.6", "3.4"}, func(t *testing.T, version string) {
		plane := controlplane.Shared(t)
		if version == "3.4" {
			plane = controlplane.OnEtcd34(t)
		}
		t.Run("a large type", func(t *testing.T) { testLargeType(t, plane, version == "3.6") })
		together(t, adapters, func(t *testing.T, a adapter) {
			t.Run("a late watch", func(t *testing.T) { testLateWatch(t, plane, a) })
			t.Run("a silent watch", func(t *testing.T) { testSilentWatch(t, plane, a) })
		})
	})
}

func testLargeType(t *testing.T, plane *controlplane.Plane, bookmarks bool) {
	e, old := withOldLeader(t, plane)
	objects := e.configMaps()
	testenv.InParallel(1300, func(i int) { objects.create(fmt.Sprint("filler-", i), strings.Repeat("x", 100)) })
	for i, a := range adapters {
		api, lag := newLag(t, e.api)
		api, traffic := newTraffic(api, "configmaps")
		objects.create("c", "1")
		next := e.operator(a, api, e.keelson())
		lag.begin(t)
		value := fmt.Sprint(i + 2)
		objects.update("a", value, "yes")
		objects.delete("c")
		traffic.bytes.Store(0)
		old.stop()
		testenv.Eventually(t, "it says what it lacks", func() bool {
			return len(next.states()) > 0 || strings.Contains(fmt.Sprint(next.Status().Waiting), "still lacks")
		})
		lag.release()
		if got, want := next.firstSaw(), "a="+value+" b=1"; got != want {
			t.Errorf("%s saw %s, want %s", a, got, want)
		}
		// A server that is starved of CPU may send its bookmark too late, so a list is no
		// failure here. BenchmarkFirstReconcile requires that there is none.
		if listed := traffic.bytes.Load() > 64<<10; !listed && !bookmarks {
			t.Errorf("%s needed no list, so this etcd does not test the fallback", a)
		}
		old = next.candidate
	}
}

func testLateWatch(t *testing.T, plane *controlplane.Plane, a adapter) {
	e, old := withOldLeader(t, plane)
	objects := e.configMaps()
	objects.create("busy", "0")
	api, traffic := newTraffic(e.api, "configmaps")
	next := e.operator(a, api, e.keelson())
	traffic.late.Store(int64(12 * time.Second))
	testenv.Go(t, func(ctx context.Context) error {
		for i := 1; alarm.Sleep(ctx, 250*time.Millisecond); i++ {
			_, _ = objects.Update(ctx, labelled("busy", fmt.Sprint(i), "yes"), metav1.UpdateOptions{})
		}
		return nil
	})
	objects.update("a", "2", "yes")
	old.stop()
	if got := next.firstSaw(); got != "a=2 b=1" {
		t.Errorf("it saw %s", got)
	}
	traffic.late.Store(0)
}

func testSilentWatch(t *testing.T, plane *controlplane.Plane, a adapter) {
	e, old := withOldLeader(t, plane)
	api, lag := newLag(t, e.api)
	t.Cleanup(lag.release)
	o := e.operator(a, api, e.keelson())
	old.stop()
	o.awaitState("a=1 b=1")
	token := o.Status().Token
	lag.begin(t)
	e.configMaps().delete("b")
	if a == callersInformer {
		if o.wantRestart("its watch is silent"); e.holder() != "" {
			t.Error("the Lease was not released")
		}
		lag.release()
		return
	}
	if o.awaitState("a=1"); o.log.Count("its watch is silent") == 0 || o.Status().Token != token {
		t.Errorf("its term began with %d, and is now %+v", token, o.Status())
	}
}

func TestRestoredEtcd(t *testing.T) {
	t.Parallel()
	plane := controlplane.Own(t)
	type cluster struct {
		*election
		operators []*operator
	}
	var clusters []cluster
	for _, a := range adapters {
		e, old := withOldLeader(t, plane)
		c := cluster{e, []*operator{e.operator(a, e.api, e.keelson()), e.operator(a, e.api, e.keelson())}}
		old.stop()
		clusters = append(clusters, c)
	}
	restore, err := plane.Backup()
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range clusters {
		c.configMaps().delete("b")
		for i := range 200 { // More than the servers write as they start again.
			c.configMaps().update("a", fmt.Sprint("erased-", 199-i), "yes")
		}
	}
	for _, c := range clusters {
		c.configMaps().update("a", "erased", "yes")
		for _, o := range c.operators {
			testenv.Eventually(t, "every cache has the writes", func() bool { return o.cached() == "a=erased" })
		}
	}
	together(t, adapters, func(_ *testing.T, a adapter) { clusters[slices.Index(adapters, a)].awaitRenewal() })
	// The replicas are cut off meanwhile, so that any reconcile that follows is of a new term.
	for _, c := range clusters {
		for _, o := range c.operators {
			o.relay.Refuse()
		}
	}
	if err := restore(); err != nil {
		t.Fatal(err)
	}
	together(t, adapters, func(t *testing.T, a adapter) {
		c := clusters[slices.Index(adapters, a)]
		c.configMaps().create("c", "new")
		var before []int
		for _, o := range c.operators {
			testenv.Eventually(t, "its term is over", func() bool { return !o.Status().Leading })
			before = append(before, len(o.states()))
		}
		for _, o := range c.operators {
			o.relay.Heal()
		}
		const want = "a=1 b=1 c=new"
		testenv.Eventually(t, "one of them works or ends", func() bool {
			return len(c.operators[0].states()) > before[0] || len(c.operators[1].states()) > before[1] ||
				c.operators[0].run.Returned() || c.operators[1].run.Returned()
		})
		for i, o := range c.operators {
			if o.run.Returned() { // Unless its informer happened to list again by itself.
				if err := o.run.Wait(); a != callersInformer || !strings.Contains(fmt.Sprint(err), "storage was restored") {
					t.Errorf("Run returned %v", err)
				}
			}
			if after := o.states()[before[i]:]; len(after) > 0 && after[0] != want {
				t.Errorf("it worked on %s", after[0])
			}
			if a == managerAdapter {
				testenv.Eventually(t, "the standby's cache is right too", func() bool { return o.cached() == want })
			}
		}
	})
}

// awaitRenewal returns once the Lease has been written twice more, so that every replica
// has seen a version from after this call.
func (e *election) awaitRenewal() {
	versions := map[string]bool{}
	testenv.Eventually(e.tb, "the Lease is renewed", func() bool {
		if lease, err := e.leases().Get(e.tb.Context(), leaseName, metav1.GetOptions{}); err == nil {
			versions[lease.ResourceVersion] = true
		}
		return len(versions) > 2
	})
}
