package main

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/testenv"
)

func speakerOn(node string, ready bool, container corev1.Container) *pod {
	p := podOn(speaker, node, ready)
	p.readSpeaker(container)
	return p
}

func TestARelabeledStatusIsFollowed(t *testing.T) {
	// The hash prefers c, which was the first announcer. Then a took over its object.
	status := digestStatus(&unstructured.Unstructured{Object: map[string]any{
		"metadata": map[string]any{"name": "l2", "labels": map[string]any{"metallb.io/node": nodeA}},
		"status":   map[string]any{"node": nodeC, "serviceName": "web", "serviceNamespace": "default"},
	}})
	// The placements: while c still looks alive, when it is down, when it is back, and after a restart of ours.
	for image, want := range map[string]string{
		"metallb/speaker:v0.14.8": "aacc", "metallb/speaker:v0.15.3@sha256:00": "aaaa", "speaker:main": "aaca",
	} {
		s, got := serviceOn("web", ip10, false), ""
		last := announcement{service: s.id(), node: nodeC}
		for step, alive := range []bool{true, false, true, true} {
			if step == 3 {
				last = announcement{}
			}
			c := corev1.Container{Image: image}
			p := viewOf(s, status, podOn("web", nodeB, true), speakerOn(nodeA, true, c), speakerOn(nodeC, alive, c)).place([]*service{s}, last, time.Now())
			got, last = got+strings.TrimPrefix(p.node, "node-"), p.followed
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", image, got, want)
		}
	}
}

func TestExcludedNodesAreElectedOnlyAsTheirSpeakersWould(t *testing.T) {
	apiServerOn := func(namespace, node string) *pod {
		return digestPod(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: node, Labels: map[string]string{"component": "kube-apiserver"}},
			Spec:       corev1.PodSpec{NodeName: node},
		})
	}
	nodes := []metav1.Object{&node{header: named("", nodeA, 0), allowed: true, up: true}, &node{header: named("", nodeC, 0), allowed: true, up: true, excluded: true}}
	controlPlane := []metav1.Object{apiServerOn("kube-system", nodeC)}
	for name, test := range map[string]struct {
		objects []metav1.Object
		arg     string
		want    string
	}{
		"labelled":                    {nodes, "", nodeA},
		"labelled, and ignored":       {nodes, "--ignore-exclude-lb", nodeC},
		"labelled, and not ignored":   {nodes, "--ignore-exclude-lb=false", nodeA},
		"a control plane":             {controlPlane, "", nodeA},
		"a control plane, ignored":    {controlPlane, "-ignore-exclude-lb=true", nodeC},
		"nothing but a control plane": {append(controlPlane, apiServerOn("kube-system", nodeA)), "", nodeC},
		"a tenant's look-alike":       {[]metav1.Object{apiServerOn("tenant", nodeC)}, "", nodeC},
	} {
		s, c := serviceOn("web", ip10, false), corev1.Container{Args: []string{"--port=7472", test.arg}}
		v := viewOf(append([]metav1.Object{s, podOn("web", nodeA, true), speakerOn(nodeA, true, c), speakerOn(nodeC, true, c)}, test.objects...)...)
		if got := v.place([]*service{s}, announcement{}, time.Now()).node; got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestANodeThatIsNoCloudServerIsPassedOver(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "lenient")
	w.DeleteServer(w.servers[nodeC])
	ip := w.AddIP(ip10, nil)
	w.service("web", ip10)
	w.pods("web", nodeA, nodeC)
	w.start()
	w.reaches(ip, nodeA)
	w.AddServer(nodeC, "fsn1")
	w.reaches(ip, nodeC)
}

func TestAStaleProviderIDGivesWayToTheName(t *testing.T) {
	t.Parallel()
	w := newBareWorld(t, "lenient")
	w.grantManifests()
	old := w.AddServer(w.ns, "fsn1")
	w.DeleteServer(old)
	w.AddServer(w.ns, "fsn1")
	w.must(w.core.Nodes().Create(t.Context(), &corev1.Node{
		ObjectMeta: w.meta(w.ns), Spec: corev1.NodeSpec{ProviderID: fmt.Sprint("hcloud://", old)},
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}, metav1.CreateOptions{}))
	t.Cleanup(func() { _ = w.core.Nodes().Delete(context.Background(), w.ns, metav1.DeleteOptions{}) })
	ip := w.AddIP(ip10, nil)
	w.service("web", ip10)
	w.pods("web", w.ns)
	w.start("--node-selector", "world="+w.ns)
	w.reaches(ip, w.ns)
}

func TestAReadOnlyTokenIsUnreadyBeforeAnyMove(t *testing.T) {
	inEachVariant(t, func(t *testing.T, w *world) {
		w.SetReadOnly(true)
		address := apptest.Address(t)
		r := w.start("--metrics-address", address, "--leader-elect", "--leader-elect-namespace", w.ns)
		w.until("it says what the token lacks", func() bool {
			answer := apptest.Get(t, address+"/readyz")
			return answer.Status == http.StatusServiceUnavailable && strings.Contains(answer.Body, "Read & Write")
		})
		if r.Says("Read & Write"); len(w.Requests("POST")) != 1 {
			t.Errorf("it sent %v", w.Requests("POST"))
		}
	})
}

// Not parallel: every replica would read these pods.
func TestLargePodsFitTheMemoryLimit(t *testing.T) {
	w := newWorld(t, "lenient")
	w.plain = true
	testenv.InParallel(200, func(i int) {
		meta := w.meta(fmt.Sprint("large-", i))
		t.Cleanup(func() { // One request for all could outlast the server's timeout.
			w.must(nil, w.core.Pods(w.ns).Delete(context.Background(), meta.Name, *metav1.NewDeleteOptions(0)))
		})
		for j := range 800 { // Half of its size.
			meta.Labels[fmt.Sprintf("k%059d", j)] = fmt.Sprintf("v%029d%030d", i, j)
		}
		w.must(w.core.Pods(w.ns).Create(t.Context(), &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
			Containers: []corev1.Container{{Name: "c", Image: "i", Args: []string{strings.Repeat("x", 100<<10)}}},
		}}, metav1.CreateOptions{}))
	})
	ip := w.AddIP(ip10, nil)
	w.service("web", ip10)
	w.pods("web", nodeA)
	r := w.start()
	w.reaches(ip, nodeA)
	peak := r.Cost().Peak >> 20
	if t.Logf("%d MiB", peak); peak >= 64 {
		t.Error("that is over the limit")
	}
}
