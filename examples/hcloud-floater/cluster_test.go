package main

import (
	"context"
	"fmt"
	"testing"

	"github.com/hetznercloud/hcloud-go/v2/hcloud/schema"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/crds"
)

func TestStockPermissionsFollowMetalLBsHash(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "lenient")
	ip := w.AddIP(ip10, nil)
	w.service("web", ip10)
	w.pods("web", nodeA, nodeB, nodeC)
	r := w.start()
	w.reaches(ip, nodeC)
	w.lose("web", nodeC)
	w.reaches(ip, nodeA)

	w.pods(speaker, nodeA, nodeB, nodeC) // Under the Cluster policy, c needs no pod.
	w.reaches(ip, nodeC)
	w.patch("web", `{"spec": {"externalTrafficPolicy": "Local"}}`)
	w.reaches(ip, nodeA)
	w.ready(speaker, nodeA, corev1.ConditionFalse)
	w.reaches(ip, nodeB)
	w.lose("web", nodeB)
	r.Says("no node can serve")
	w.moved(ip, nodeC, nodeA, nodeC, nodeA, nodeB)
	for _, resource := range []string{"nodes", "endpointslices", "servicel2statuses", "events"} {
		if n := r.Count("resources: [" + resource + "]"); n != 1 {
			t.Errorf("the rule for %s was logged %d times", resource, n)
		}
	}
}

// The CRD and the permission arrive only after the start.
func TestServiceL2StatusIsFollowedWhileItIsSane(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "lenient")
	ip := w.AddIP(ip10, nil)
	w.service("web", ip10)
	w.pods("web", nodeA)
	w.pods(speaker, nodeA, nodeB, nodeC)
	r := w.start("--sync-interval=1")
	w.reaches(ip, nodeC)
	w.account.Grant(t, w.ns, reading("metallb.io", "servicel2statuses"))
	crds.Install(t, w.plane, crds.ServiceL2Status)
	r.Says("servicel2statuses:true")

	w.announce("")
	w.announce("dead-node")
	withdrawB := w.announce(nodeB)
	w.reaches(ip, nodeB)
	withdrawB() // In the gap, the hash would choose c.
	w.announce(nodeA)
	w.reaches(ip, nodeA)
	w.ready(speaker, nodeA, corev1.ConditionFalse)
	w.reaches(ip, nodeC)
	w.moved(ip, nodeC, nodeB, nodeA, nodeC)
}

func TestNodesAndEndpointSlices(t *testing.T) {
	t.Parallel()
	w := newBareWorld(t, "lenient")
	w.grantManifests()
	w.servers["by-id"] = w.AddServer("by-id", "fsn1")
	for name, providerID := range map[string]string{nodeA: "k3s://a", nodeB: "hrobot://1", nodeC: fmt.Sprint("hcloud://", w.servers["by-id"])} {
		w.must(w.core.Nodes().Create(t.Context(), &corev1.Node{
			ObjectMeta: w.meta(name), Spec: corev1.NodeSpec{ProviderID: providerID},
			Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		}, metav1.CreateOptions{}))
		t.Cleanup(func() { _ = w.core.Nodes().Delete(context.Background(), name, metav1.DeleteOptions{}) })
	}
	ip := w.AddIP(ip10, nil)
	w.service("web", ip10, ip11)
	w.patch("web", `{"spec": {"selector": null}}`)
	w.pods("unrelated", nodeA)
	w.start("--node-selector", "world="+w.ns)
	w.event("web", "NoCandidate", ip10)
	w.event("web", "NoFloatingIP", ip11)

	w.FailNextAction(ip)
	w.must(w.plane.Client.DiscoveryV1().EndpointSlices(w.ns).Create(t.Context(), &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: "web", Labels: map[string]string{discoveryv1.LabelServiceName: "web"}},
		AddressType: discoveryv1.AddressTypeIPv4, Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"192.0.2.1"}}},
	}, metav1.CreateOptions{}))
	w.event("web", "AttachFailed", "action_failed")
	w.event("web", "Attached", nodeC)
	w.reaches(ip, "by-id")

	w.must(w.core.Nodes().Patch(t.Context(), nodeC, types.MergePatchType, []byte(`{"metadata": {"labels": {"world": null}}}`), metav1.PatchOptions{}))
	w.reaches(ip, nodeA)
	w.moved(ip, "by-id", "by-id", nodeA)
}

func TestServicesThatChangeAndShare(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "lenient")
	v4, next, v6 := w.AddIP(ip12, nil), w.AddIP(ip11, nil), w.AddIP("2001:db8:1:2::/64", nil)
	w.service("a-six", "2001:db8:1:2::1")
	w.pods("a-six", nodeA, nodeB, nodeC)
	w.service("b-six", "2001:db8:1:2::2")
	w.pods("b-six", nodeC)
	w.service("web")
	w.patch("web", `{"spec": {"type": "ClusterIP", "allocateLoadBalancerNodePorts": null}}`)
	w.pods("web", nodeB)
	w.pods("other", nodeC)
	w.start("--sync-interval=1")
	w.reaches(v6, nodeB)

	w.patch("web", `{"spec": {"type": "LoadBalancer"}}`)
	w.hold("web", ip12)
	w.reaches(v4, nodeB)
	w.service("web-sharer", ip12)
	w.pods("web-sharer", nodeA)
	w.syncs()
	w.moved(v4, nodeB)
	w.moved(v6, nodeB)

	byHand := func(ip int64) { w.Edit(ip, func(ip *schema.FloatingIP) { ip.Server = ptr.To(w.servers[nodeA]) }) }
	byHand(v4)
	w.reaches(v4, nodeB)

	w.must(nil, w.core.Services(w.ns).Delete(t.Context(), "web-sharer", metav1.DeleteOptions{}))
	w.hold("web", ip11)
	w.patch("web", `{"spec": {"selector": {"app": "other"}}}`)
	w.reaches(next, nodeC)
	byHand(v4) // No Service holds it now.
	w.syncs()
	w.moved(v4, nodeB, nodeB)
}

func TestChangesDuringAWatchGapAreSeen(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "lenient")
	config, relay := controlplane.Relay(t, w.account.Config)
	w.account.Config = config
	ip := w.AddIP(ip12, nil)
	w.service("web", ip12)
	w.pods("web", nodeA, nodeB)
	w.start()
	w.reaches(ip, nodeA)
	relay.Refuse()
	w.lose("web", nodeA)
	relay.Heal()
	w.reaches(ip, nodeB)
}
