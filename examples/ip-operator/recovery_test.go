package main

import (
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/keelson/keelson/internal/testing/crds"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// https://github.com/akash-network/support/issues/105
func TestItOpensByItselfWhenMetalLBIsLateOrLost(t *testing.T) {
	underBothRoles(t, func(t *testing.T, w *world) {
		w.setPool()
		w.metalLB.dnsDown.Store(true)
		first, second := web(w.lease(), "a", 80), web(w.lease(), "b", 80)
		w.declare(first)
		r := w.start("--max-closed=200ms")
		r.awaitText("/barrier", "DNS has no record")
		testenv.Eventually(t, "it has tried again and again", func() bool { return w.metalLB.queries.Load() >= 10 })
		r.awaitStatus(r.metrics+"/healthz", http.StatusServiceUnavailable)
		r.awaitStatus(r.metrics+"/readyz", http.StatusServiceUnavailable)
		checkSafe(t, "/health", r.get("/health"), http.StatusServiceUnavailable)

		w.metalLB.dnsDown.Store(false)
		for _, target := range []string{r.api + "/health", r.metrics + "/healthz", r.metrics + "/readyz"} {
			r.awaitStatus(target, http.StatusOK)
		}
		w.await(first)

		// MetalLB goes away, and comes back somewhere else.
		w.metalLB.server.Close()
		r.awaitStatus(r.api+"/health", http.StatusServiceUnavailable)
		w.declare(second)
		w.withdraw(first)
		w.metalLB.move(t)
		w.await(second)
		w.awaitGone(first)

		w.metalLB.dnsDown.Store(true)
		r.awaitStatus(r.api+"/health", http.StatusServiceUnavailable)
		w.metalLB.dnsDown.Store(false)
		r.awaitStatus(r.api+"/health", http.StatusOK)
		r.Stop()
	})
}

func TestAPoolThatAppearsOpensTheBarrierWithoutDNS(t *testing.T) {
	w := newIdleWorld(t, manifestAccount)
	w.setPool()
	w.metalLB.dnsDown.Store(true)
	r := w.start()
	r.awaitText("/barrier", "IPAddressPool default cannot be read")
	r.awaitStatus(r.metrics+"/healthz", http.StatusOK) // --max-closed is off.
	w.setPool(poolCIDR)
	r.awaitStatus(r.api+"/health", http.StatusOK)
	r.awaitText("/barrier", `"usage-source":"pool"`)
}

func TestWhatChangedDuringAnOutageOfKubernetesIsCaughtUp(t *testing.T) {
	w := newWorld(t, stockAccount)
	gone, kept, fresh := web(w.lease(), "a", 80), web(w.lease(), "b", 80), web(w.lease(), "c", 80)
	w.declare(gone, kept)
	r := w.open()
	w.await(gone)
	before := w.await(kept)

	r.cutOff.Store(true)
	r.proxy.CloseClientConnections()
	r.awaitText("/barrier", `"open":false`)
	w.withdraw(gone)
	w.declare(fresh)
	r.cutOff.Store(false)
	w.await(fresh)
	w.awaitGone(gone)
	if w.service(kept).ResourceVersion != before.ResourceVersion {
		t.Error("a Service that was right has been written")
	}
}

func TestTheServedVersionIsDiscoveredAndFollowed(t *testing.T) {
	w := newWorld(t, stockAccount)
	crds.Remove(t, w.Plane, crds.ProviderLeasedIP)
	old := crds.ProviderLeasedIP
	old.Version = "v2beta1"
	first, second := web(w.lease(), "a", 80), web(w.lease(), "b", 80)
	w.plant(first.original(), "192.0.2.9")
	r := w.start()
	r.awaitText("/barrier", "install the provider's CRDs")
	if w.service(first) == nil {
		t.Error("a missing CRD was taken for an empty list")
	}

	crds.Install(t, w.Plane, old)
	object := second.object()
	object.SetAPIVersion("akash.network/v2beta1")
	_, err := dynamic.NewForConfigOrDie(w.Admin).Resource(old).Namespace("lease").Create(t.Context(), object, metav1.CreateOptions{})
	must(t, err)
	w.await(second)
	w.awaitGone(first)

	crds.Remove(t, w.Plane, old)
	crds.Install(t, w.Plane, crds.ProviderLeasedIP)
	w.declare(first)
	w.await(first)
}

func TestEveryReplicaServesAndOnlyTheLeaderWrites(t *testing.T) {
	w := newWorld(t, manifestAccount)
	args := []string{"--leader-elect", "--leader-elect-namespace=akash-services"}
	leader, standby := w.open(args...), w.open(args...)
	first, second := web(w.lease(), "a", 80), web(w.lease(), "b", 80)
	w.declare(first)
	ip := address(w.await(first))
	if standby.working() {
		leader, standby = standby, leader
	}
	for _, r := range []*replica{leader, standby} {
		r.awaitText(statusPath(first.lease), ip)
		r.awaitStatus(r.metrics+"/readyz", http.StatusOK)
	}
	if leader.writes.Load() == 0 || standby.writes.Load() != 0 {
		t.Errorf("the leader made %d writes, and the standby %d", leader.writes.Load(), standby.writes.Load())
	}

	leader.Stop()
	w.declare(second)
	w.withdraw(first)
	w.await(second)
	w.awaitGone(first)
	standby.Stop()
	if strings.Contains(leader.Output()+standby.Output(), "forbidden") {
		t.Error("the manifests lack a permission")
	}
}
