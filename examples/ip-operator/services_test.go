package main

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson/keelson/internal/testing/testenv"
)

// checkOriginal compares a Service with what the server makes of the original's.
func (w *world) checkOriginal(got, want *corev1.Service) {
	w.Helper()
	want.Name += "-dry"
	want, err := w.Client.CoreV1().Services(want.Namespace).Create(w.Context(), want, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	must(w, err)
	want.Name = strings.TrimSuffix(want.Name, "-dry")
	want.UID, want.ResourceVersion, want.CreationTimestamp, want.ManagedFields = got.UID, got.ResourceVersion, got.CreationTimestamp, got.ManagedFields
	want.Spec.ClusterIP, want.Spec.ClusterIPs, want.Spec.Ports[0].NodePort = got.Spec.ClusterIP, got.Spec.ClusterIPs, got.Spec.Ports[0].NodePort
	want.Status = got.Status
	if diff := gocmp.Diff(want, got); diff != "" {
		w.Errorf("the Service differs from the original's (-want +got):\n%s", diff)
	}
}

func (w *world) patch(e endpoint, patch string) {
	_, err := w.Client.CoreV1().Services(e.lease.Namespace()).Patch(w.Context(), e.serviceName(), types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	must(w, err)
}

func TestAServiceIsCreatedRepairedRestoredAndDeleted(t *testing.T) {
	underBothRoles(t, func(t *testing.T, w *world) {
		r, e := w.open(), web(w.lease(), "a", 80)
		w.declare(e)
		first := w.await(e)
		w.checkOriginal(first, e.original())

		w.patch(e, `{"metadata":{"labels":{"team":"x","akash.network/service-target":null},"annotations":{"metallb.io/ip-allocated-from-pool":"default"}},
			"spec":{"selector":{"akash.network/manifest-service":"wrong"},"sessionAffinity":"ClientIP"}}`)
		testenv.Eventually(t, "the selector is repaired", func() bool { return w.service(e).Spec.Selector[labelWorkload] == "app" })
		want := e.original()
		want.Labels["team"], want.Annotations["metallb.io/ip-allocated-from-pool"], want.Spec.SessionAffinity = "x", "default", corev1.ServiceAffinityClientIP
		repaired := w.await(e)
		if w.checkOriginal(repaired, want); repaired.UID != first.UID || repaired.Spec.Ports[0].NodePort != first.Spec.Ports[0].NodePort {
			t.Error("the repair replaced the Service or its node port")
		}

		must(t, w.Client.CoreV1().Services(first.Namespace).Delete(t.Context(), first.Name, metav1.DeleteOptions{}))
		w.checkOriginal(w.await(e), e.original())
		w.withdraw(e)
		w.awaitGone(e)
		r.Stop()
	})
}

func TestTheOriginalsServicesAreAdoptedWithoutAWrite(t *testing.T) {
	underBothRoles(t, func(t *testing.T, w *world) {
		// The original can leave one key on two addresses. Tenants have been told both.
		lease := w.lease()
		a, b := web(lease, "a", 80), web(lease, "a", 443)
		w.declare(a, b)
		planted := []*corev1.Service{w.plant(a.original(), "192.0.2.7"), w.plant(b.original(), "192.0.2.9")}
		r := w.open("--prune-interval=20ms")
		r.awaitReconciles(5)
		if now := []*corev1.Service{w.service(a), w.service(b)}; r.writes.Load() != 0 || !gocmp.Equal(planted, now) {
			t.Errorf("%d writes: %s", r.writes.Load(), gocmp.Diff(planted, now))
		}
	})
}

func TestAnotherPoolIsAskedForOnlyByNewServices(t *testing.T) {
	w := newWorld(t, manifestAccount)
	pool, err := w.pools.Get(t.Context(), "default", metav1.GetOptions{})
	must(t, err)
	pool.SetName("public")
	pool.SetResourceVersion("")
	_, err = w.pools.Create(t.Context(), pool, metav1.CreateOptions{})
	must(t, err)
	old, fresh := web(w.lease(), "old", 80), web(w.lease(), "new", 80)
	w.plant(old.original(), "192.0.2.7")
	w.declare(old, fresh)
	w.open("--metal-lb-pool=public", "--prune-interval=20ms").awaitReconciles(5)
	want := fresh.original()
	want.Annotations["metallb.universe.tf/address-pool"] = "public"
	w.checkOriginal(w.await(fresh), want)
	w.checkOriginal(w.await(old), old.original())
}

func TestOnlyOurOrphansAreSwept(t *testing.T) {
	underBothRoles(t, func(t *testing.T, w *world) {
		orphan, theirs, unmarked, copied, garbled := web(w.lease(), "a", 80), web(w.lease(), "b", 80), web(w.lease(), "c", 80), web(w.lease(), "d", 80), web(w.lease(), "e", 80)
		theirs.lease.Provider = otherProvider
		w.namespace(theirs.lease.Namespace())
		for i, e := range []endpoint{orphan, theirs, unmarked, copied, garbled} {
			s := e.original()
			switch e {
			case unmarked:
				delete(s.Labels, labelTarget)
			case copied:
				s.Labels["akash.network/lease.id.dseq"] = "999999"
			}
			w.plant(s, "192.0.2."+string(rune('1'+i)))
		}
		bad := garbled.object()
		unstructured.RemoveNestedField(bad.Object, "spec", "sharing_key")
		w.put(bad)

		r := w.open("--prune-interval=20ms")
		w.awaitGone(orphan)
		r.awaitReconciles(30)
		for _, e := range []endpoint{theirs, unmarked, copied, garbled} {
			if w.service(e) == nil {
				t.Errorf("the Service of %q was deleted", e.name)
			}
		}
	})
}

func TestAMisspeltNamespaceDeletesNothing(t *testing.T) {
	w := newWorld(t, stockAccount)
	e := web(w.lease(), "a", 80)
	w.plant(e.original(), "192.0.2.7") // With no claim anywhere, only the namespace gives it away.
	r := w.open("--k8s-manifest-ns=laese")
	r.Says("--k8s-manifest-ns: namespaces")
	if w.service(e) == nil || r.writes.Load() != 0 {
		t.Errorf("it made %d writes", r.writes.Load())
	}
}

func TestOneKeyGetsOneAddressAndNobodyWaitsForASibling(t *testing.T) {
	underBothRoles(t, func(t *testing.T, w *world) {
		r, lease := w.open(), w.lease()
		w.metalLB.paused.Store(true)
		tcp, udp, late := web(lease, "a", 53), endpoint{lease, "a", "app", 53, "UDP"}, web(lease, "a", 80)
		w.declare(tcp, udp)
		testenv.Eventually(t, "both exist while pending", func() bool { return w.service(tcp) != nil && w.service(udp) != nil })
		if got := r.get(statusPath(lease)); got.Status == http.StatusOK {
			t.Errorf("pending addresses are reported: %s", got.Body)
		}

		// Left alone, MetalLB would give the others 192.0.2.0.
		testenv.Eventually(t, "one has an address", func() bool {
			s := w.service(tcp)
			assign(s, "192.0.2.9")
			_, err := w.Client.CoreV1().Services(s.Namespace).UpdateStatus(t.Context(), s, metav1.UpdateOptions{})
			return err == nil
		})
		w.await(tcp)
		w.metalLB.paused.Store(false)
		w.declare(late)
		for _, e := range []endpoint{tcp, udp, late} {
			s := w.await(e)
			if w.checkOriginal(s, e.original()); address(s) != "192.0.2.9" {
				t.Errorf("%s has %s", s.Name, address(s))
			}
		}
		r.awaitText("/usage", `{"Available":16,"InUse":1}`)
	})
}

// https://github.com/akash-network/support/issues/108
func TestAMigratedEndpointKeepsItsAddress(t *testing.T) {
	underBothRoles(t, func(t *testing.T, w *world) {
		from, to := web(w.lease(), "a", 80), web(leaseNumber(lastDSeq.Add(1)), "a", 80)
		w.declare(from)
		w.plant(from.original(), "192.0.2.9")
		r := w.open()
		r.awaitText(statusPath(from.lease), "192.0.2.9")
		r.awaitStatus(r.api+statusPath(to.lease), http.StatusNoContent)

		w.declare(to) // Its namespace does not exist yet.
		r.awaitText("/ignored-leases", to.lease.String())
		if w.service(from) == nil {
			t.Fatal("the address was let go before its heir existed")
		}
		w.namespace(to.lease.Namespace())
		w.checkOriginal(w.await(to), to.original())
		r.awaitText(statusPath(to.lease), `"IP":"192.0.2.9"`)
		r.awaitStatus(r.api+statusPath(from.lease), http.StatusNoContent)
		r.awaitText("/ignored-leases", "{}")
	})
}

func TestBadObjectsDelayNoOtherAndAreListed(t *testing.T) {
	underBothRoles(t, func(t *testing.T, w *world) {
		closing, taken, checkConflict := w.lease(), w.lease(), w.lease()
		must(t, w.Client.CoreV1().Namespaces().Delete(t.Context(), closing.Namespace(), metav1.DeleteOptions{}))
		tenants := web(taken, "a", 83).original()
		tenants.Labels, tenants.Annotations, tenants.Spec.Type = nil, nil, corev1.ServiceTypeClusterIP
		tenants = w.plant(tenants, "")
		bad := map[string]endpoint{ // All but the last share the good one's key.
			"not found":            web(leaseNumber(lastDSeq.Add(1)), "a", 81),
			"being terminated":     web(closing, "a", 82),
			"not an IP operator's": web(taken, "a", 83),
			"not TCP or UDP":       {w.lease(), "a", "app", 84, "SCTP"},
			"63 characters":        {w.lease(), "a", strings.Repeat("x", 60), 85, "TCP"},
			"already has":          web(checkConflict, "c", 86),
		}
		winner, good := web(checkConflict, "b", 86), web(w.lease(), "a", 90)
		w.declare(winner)
		for _, e := range bad {
			w.declare(e)
		}
		empty := web(taken, "empty", 1).object()
		delete(empty.Object, "spec")
		w.put(empty)
		w.declare(good)

		r := w.open()
		w.await(good)
		var listed map[string]failingLease
		for want, e := range bad {
			must(t, json.Unmarshal([]byte(r.awaitText("/ignored-leases", want)), &listed))
			if got := listed[e.lease.String()]; !strings.Contains(got.LastError, want) || got.Namespace != e.lease.Namespace() || !slices.Contains(got.SharingKeys, e.key()) {
				t.Errorf("want %q, got %+v", want, got)
			}
		}
		if _, ok := listed[empty.GetName()]; !ok || listed[good.lease.String()].LastError != "" {
			t.Errorf("listed: %v", listed)
		}
		if w.service(bad["not an IP operator's"]).ResourceVersion != tenants.ResourceVersion || sharingKey(w.await(winner)) != winner.key() {
			t.Error("a Service was taken from its owner")
		}

		w.withdraw(winner)
		testenv.Eventually(t, "the rival has the Service", func() bool { return sharingKey(w.await(winner)) == bad["already has"].key() })
	})
}

func TestEventsAreRecordedOnlyWhereGranted(t *testing.T) {
	t.Run("stock", func(t *testing.T) {
		w := newWorld(t, stockAccount)
		w.declare(web(leaseNumber(lastDSeq.Add(1)), "a", 80), web(leaseNumber(lastDSeq.Add(1)), "b", 80))
		r := w.open()
		r.awaitReconciles(6)
		for _, rule := range []string{"resources: [events]", "resources: [ipaddresspools]"} {
			if n := r.Count(rule); n != 1 {
				t.Errorf("%q is logged %d times", rule, n)
			}
		}
	})
	t.Run("manifests", func(t *testing.T) {
		w := newWorld(t, manifestAccount)
		e := web(leaseNumber(lastDSeq.Add(1)), "a", 80)
		w.declare(e)
		r := w.open()
		r.awaitReconciles(4)
		object, err := w.claims.Get(t.Context(), e.object().GetName(), metav1.GetOptions{})
		must(t, err)
		events, err := w.Client.CoreV1().Events("lease").List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(object.GetUID())})
		must(t, err)
		if len(events.Items) != 1 || events.Items[0].Reason != "ServiceFailed" || strings.Contains(r.Output(), "permission is missing") {
			t.Errorf("the Events are %v", events.Items)
		}
	})
}
