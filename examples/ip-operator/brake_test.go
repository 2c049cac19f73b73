package main

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/process"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// An estate is leases of one endpoint each, whose caches are never behind.
type estate struct {
	cluster // only deletions are expected
	*reconciler
	endpoints []endpoint
	time      time.Time
	deleted   []time.Time
}

func newEstate(leases, limit int) *estate {
	e := &estate{time: time.Now()}
	e.reconciler = &reconciler{now: func() time.Time { return e.time }, cluster: e, provider: provider, pool: defaultPool, namespace: "lease", view: view{
		claims: cache.NewIndexer(cache.MetaNamespaceKeyFunc, claimIndexes), services: cache.NewIndexer(cache.MetaNamespaceKeyFunc, serviceIndexes),
	}, brake: newBrake(provider, "lease", limit, testenv.Quiet)}
	for i := range leases {
		end := web(leaseNumber(uint64(i+1)), fmt.Sprint("e", i), 80)
		s := end.original()
		s.UID = types.UID(end.name)
		assign(s, fmt.Sprint("192.0.2.", i))
		_, e.endpoints = e.services.Add(s), append(e.endpoints, end)
		e.restore(i)
	}
	return e
}

func (e *estate) claimOf(i int) *claim {
	object := e.endpoints[i].object()
	object.SetNamespace("lease")
	return parseClaim(object)
}

func (e *estate) restore(i int)  { _ = e.claims.Add(e.claimOf(i)) }
func (e *estate) withdraw(i int) { _ = e.claims.Delete(e.claimOf(i)) }

func (*estate) ending(context.Context, string) bool                       { return false }
func (*estate) version(context.Context, cache.ObjectName) (string, error) { return "", nil }
func (*estate) create(context.Context, *corev1.Service) (string, error)   { return "", nil }

func (e *estate) remove(_ context.Context, s *corev1.Service, _ *claim) error {
	e.deleted = append(e.deleted, e.time)
	return e.services.Delete(s)
}

// pass lets time go by, and reconciles every key that has lost its claim.
func (e *estate) pass(t rapid.TB, d time.Duration) {
	e.time = e.time.Add(d)
	for _, end := range e.endpoints {
		if len(e.claimsBy(byKey, end.key())) > 0 {
			continue
		}
		if _, err := e.reconcile(context.Background(), end.key()); err != nil {
			t.Fatal(err)
		}
	}
}

func TestClaimsThatVanishTogetherLoseNoServiceAndSlowOnesFew(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit, leases := rapid.IntRange(1, 4).Draw(t, "limit"), rapid.IntRange(2, 12).Draw(t, "leases")
		gap := rapid.SampledFrom([]time.Duration{0, 100 * time.Millisecond, 1900 * time.Millisecond, 3 * time.Second, time.Minute}).Draw(t, "gap")
		e := newEstate(leases, limit)
		for i := range leases {
			e.withdraw(i)
			e.pass(t, gap)
		}
		for range 4 {
			e.pass(t, brakeDelay)
		}
		if together := gap < brakeDelay; together && len(e.deleted) > 0 {
			t.Fatalf("%d were deleted", len(e.deleted))
		}
		for i := limit; i < len(e.deleted); i++ {
			if e.deleted[i].Sub(e.deleted[i-limit]) < brakeWindow {
				t.Fatalf("they were deleted at %v", e.deleted)
			}
		}
		if gap > brakeDelay {
			return
		}

		// A restore, however slow, loses none either.
		for _, end := range rapid.Permutation(e.endpoints).Draw(t, "order") {
			e.pass(t, time.Hour)
			e.restore(slices.Index(e.endpoints, end))
		}
		if e.pass(t, time.Hour); len(e.deleted) > 0 {
			t.Fatalf("%d were deleted during the restore", len(e.deleted))
		}
	})
}

func TestInvalidClaimsDoNotEngageTheBrake(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		invalid := rapid.IntRange(1, 6).Draw(t, "invalid")
		e := newEstate(invalid+1, 3)
		for i := range invalid {
			object := e.endpoints[i].object()
			object.SetNamespace("lease")
			unstructured.RemoveNestedField(object.Object, "spec", "sharing_key") // So only its name ties it to its Service.
			_ = e.claims.Update(parseClaim(object))
		}
		e.withdraw(invalid)
		for range 2 {
			e.pass(t, brakeDelay)
		}
		if len(e.deleted) != 1 {
			t.Fatalf("%d were deleted", len(e.deleted))
		}
	})
}

func TestOneLeaseThatEndsBesideHeldOnesLosesItsService(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		e, held := newEstate(12, 3), rapid.SampledFrom([]int{0, 4, 11}).Draw(t, "held")
		for i := range held {
			e.withdraw(i)
		}
		e.pass(t, 0)
		e.pass(t, brakeDelay)
		e.pass(t, time.Minute)
		e.withdraw(11)
		e.pass(t, 0)
		if e.pass(t, brakeDelay); len(e.deleted) != 1 {
			t.Fatalf("%d were deleted", len(e.deleted))
		}
	})
}

func TestLeasesThatEndNowAndThenAreNeverHeld(t *testing.T) {
	e := newEstate(40, 3)
	for i := range 30 {
		e.withdraw(i)
		e.pass(t, 0)
		if e.pass(t, brakeDelay); len(e.deleted) != i+1 {
			t.Fatalf("%d of %d were deleted", len(e.deleted), i+1)
		}
		e.pass(t, 20*time.Second)
	}
}

func TestAllOfAFewLeasesAreHeldWhateverOthersHave(t *testing.T) {
	for _, test := range []struct{ leases, ports, deleted int }{{3, 1, 0}, {1, 28, 0}, {1, 4, 4}} {
		e := newEstate(0, 3)
		add := func(end endpoint) {
			s := end.original()
			s.UID = types.UID(end.name)
			_, e.endpoints = e.services.Add(s), append(e.endpoints, end)
		}
		for i := range test.leases * test.ports {
			add(web(leaseNumber(uint64(1+i%test.leases)), fmt.Sprint("ours", i), int32(80+i)))
		}
		for i := range 5 {
			lease := leaseNumber(uint64(100 + i))
			lease.Provider = otherProvider
			add(web(lease, fmt.Sprint("theirs", i), 80))
		}
		e.pass(t, 0)
		if e.pass(t, time.Hour); len(e.deleted) != test.deleted {
			t.Errorf("%+v: %d were deleted", test, len(e.deleted))
		}
	}
}

func TestTheBrakeShowsOutlastsARestartAndIsReleased(t *testing.T) {
	underBothRoles(t, func(t *testing.T, w *world) {
		var all []endpoint
		for i := range 6 {
			all = append(all, web(w.lease(), fmt.Sprint("e", i), 80))
		}
		w.declare(all...)
		r := w.open()
		for _, e := range all {
			w.await(e)
		}
		must(t, w.claims.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
		holds := func(n float64) {
			t.Helper()
			testenv.Eventually(t, fmt.Sprint(n, " are held"), func() bool { return r.metric("ip_operator_held_services") == n })
		}
		holds(6)
		r.Says(releaseCommand)
		r.Stop()
		r = w.open("--prune-interval=200ms")
		holds(6)
		r.awaitText("/barrier", all[0].serviceName())

		tornDown, restored, released := all[0], all[1], all[2:]
		must(t, w.Client.CoreV1().Namespaces().Delete(t.Context(), tornDown.lease.Namespace(), metav1.DeleteOptions{}))
		w.awaitGone(tornDown)
		w.declare(restored)
		holds(4)
		for _, e := range all[1:] {
			_, err := w.Client.CoreV1().Services(e.lease.Namespace()).Patch(t.Context(), e.serviceName(), types.MergePatchType,
				fmt.Appendf(nil, `{"metadata": {"annotations": {%q: "true"}}}`, annotationAllowDeletion), metav1.PatchOptions{})
			must(t, err)
		}
		for _, e := range released {
			w.awaitGone(e)
		}
		testenv.Eventually(t, "a wanted Service loses the annotation", func() bool { return w.service(restored).Annotations[annotationAllowDeletion] == "" })
		holds(0)
	})
}

func TestADryRunNamesEachWriteAndMakesNone(t *testing.T) {
	w := newIdleWorld(t, manifestAccount)
	right, missing, edited, orphan := web(w.lease(), "a", 80), web(w.lease(), "b", 80), web(w.lease(), "c", 80), web(w.lease(), "d", 80)
	w.declare(right, missing, edited)
	changed := edited.original()
	changed.Spec.Selector = map[string]string{"a": "b"}
	for i, s := range []*corev1.Service{right.original(), changed, orphan.original()} {
		w.plant(s, fmt.Sprint("192.0.2.", i+1))
	}
	dryRun := func(status int, args ...string) *process.Result {
		r := w.prepare()
		proxy := apptest.Proxy(t, w.account, func(rw http.ResponseWriter, req *http.Request, server http.Handler) {
			if req.Method != http.MethodGet {
				t.Errorf("it sent %s %s", req.Method, req.URL)
			}
			server.ServeHTTP(rw, req)
		})
		r.cmd.Args = slices.Concat(r.cmd.Args, args, []string{"--dry-run", "--leader-elect", "--kubeconfig=" + controlplane.Kubeconfig(t, &rest.Config{Host: proxy.URL})})
		return process.Run(t, r.cmd, status)
	}
	name := func(e endpoint) string { return e.lease.Namespace() + "/" + e.serviceName() }
	out := dryRun(0).Says("create "+name(missing), "change "+name(edited)+": selector", "delete "+name(orphan)+": it has 192.0.2.3",
		"16 addresses, and 3 are in use", "create: 1, change: 1, delete: 1, hold: 0")
	if strings.Contains(out.Stdout, name(right)) {
		t.Errorf("it names a Service that is right:\n%s", out.Stdout)
	}

	w.withdraw(right)
	dryRun(0).Says("hold "+name(right), "hold "+name(orphan), "delete: 0, hold: 2")
	dryRun(0, "--max-deletions=0").Says("delete: 2, hold: 0")
	dryRun(1, "--metal-lb-pool=misspelt").Says("the barrier would stay closed")
	w.declare(web(leaseNumber(99999), "e", 80))
	dryRun(1).Says("its namespace is missing")
}

func TestALeaseHasNoStatusUntilAllItsPortsHaveAddresses(t *testing.T) {
	lease := leaseNumber(1)
	ports := []endpoint{web(lease, "a", 80), web(lease, "a", 443), web(lease, "b", 81)}
	for last, want := range map[string]int{"assigned": 3, "pending": 0, "missing": 0, "malformed": 0} {
		v := newEstate(0, 1).view
		for i, e := range ports {
			c, s := parseClaim(e.object()), e.original()
			if i < 2 || last != "pending" {
				assign(s, "192.0.2.1")
			}
			if i == 2 && last == "malformed" {
				c.err = errStale
			}
			if _ = v.claims.Add(c); i < 2 || last != "missing" {
				_ = v.services.Add(s)
			}
		}
		if got := v.status(lease); len(got) != want {
			t.Errorf("the last is %s: %v", last, got)
		}
	}
}
