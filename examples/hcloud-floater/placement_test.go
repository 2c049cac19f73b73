package main

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"pgregory.net/rapid"
)

var allNodes = []string{nodeA, nodeB, nodeC}

func TestHashMatchesKnownElections(t *testing.T) {
	for text, order := range map[string]string{"default/web": "abc", ip10: "cab", ip11: "acb", ip12: "abc", "2001:db8:1:2::1": "bac"} {
		left := slices.Clone(allNodes)
		for _, want := range order {
			got := lowest(left, text)
			if got != "node-"+string(want) {
				t.Errorf("%s elected %s from %v", text, got, left)
			}
			left = slices.DeleteFunc(left, func(name string) bool { return name == got })
		}
	}
}

// viewOf returns a view in which Nodes are readable only if there is one.
func viewOf(objects ...metav1.Object) *view {
	v := &view{}
	for _, o := range objects {
		store := &v.statuses
		switch o.(type) {
		case *service:
			store = &v.services
		case *pod:
			store = &v.pods
		case *node:
			store = &v.nodes
		}
		if *store == nil {
			*store = cache.NewIndexer(cache.MetaNamespaceKeyFunc, v.indexers())
		}
		_ = (*store).Add(o)
	}
	return v
}

func named(namespace, name string, second int) header {
	return header{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, CreationTimestamp: metav1.Unix(int64(second), 0)}}
}

func serviceOn(name, address string, local bool) *service {
	return &service{
		header: named("default", name, 0), first: address, keys: []netip.Prefix{keyOf(netip.MustParseAddr(address))},
		selector: map[string]string{"app": name}, local: local,
	}
}

func podOn(app, node string, ready bool) *pod {
	return &pod{header: named("default", app+node, 0), labels: []label{{hashOf("app"), hashOf(app)}}, node: node, ready: ready, speaker: app == speaker}
}

func statusOn(app, node string, second int) *claim {
	return &claim{header: named("metallb", app+node, second), service: "default/" + app, nodes: []string{node}}
}

func TestStatusesAndTheGapBetweenThem(t *testing.T) {
	web := serviceOn("web", ip10, false)
	a, b, c := podOn(speaker, nodeA, true), podOn(speaker, nodeB, true), podOn(speaker, nodeC, true)
	now, last := time.Unix(100, 0), announcement{}
	for i, step := range []struct {
		after   time.Duration
		objects []metav1.Object
		want    string
		expires time.Duration
	}{
		{0, []metav1.Object{a, b, c, statusOn("web", "dead", 1)}, nodeC, 0},
		{0, []metav1.Object{a, b, c, statusOn("web", nodeB, 1), statusOn("web", nodeA, 1)}, nodeA, 0},
		{0, []metav1.Object{a, b, c, statusOn("web", nodeB, 2), statusOn("web", nodeA, 1)}, nodeB, 0},
		{time.Hour, []metav1.Object{a, b, c}, nodeB, 10 * time.Second},
		{9 * time.Second, []metav1.Object{a, b, c}, nodeB, time.Second},
		{time.Second, []metav1.Object{a, b, c}, nodeC, 0},
		{0, []metav1.Object{a, b, c, statusOn("web", nodeB, 3)}, nodeB, 0},
		{0, []metav1.Object{a, c}, nodeC, 0}, // A dead node is not waited for.
	} {
		now = now.Add(step.after)
		p := viewOf(append(step.objects, web, podOn("web", nodeA, true))...).place([]*service{web}, last, now)
		if last = p.followed; p.node != step.want || p.expires != step.expires {
			t.Errorf("step %d: %+v", i, p)
		}
	}
}

func TestPlacementIsSoundAndStable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		yes := func(what string) bool { return rapid.IntRange(0, 3).Draw(t, what) > 0 }
		services := []*service{serviceOn("one", "2001:db8::1", yes("local")), serviceOn("two", "2001:db8::2", !yes("cluster"))}
		objects := []metav1.Object{services[0], services[1]}
		seesNodes, seesSpeakers := yes("nodes"), yes("speakers")
		fit, serves := map[string]bool{}, map[string]bool{}
		for _, name := range allNodes {
			n, speaking := &node{header: named("", name, 0), allowed: yes("allowed"), up: yes("up")}, yes("speaking")
			if seesNodes {
				objects = append(objects, n)
			}
			if seesSpeakers {
				objects = append(objects, podOn(speaker, name, speaking))
			}
			fit[name] = (!seesNodes || n.allowed && n.up) && (!seesSpeakers || speaking)
			for _, s := range services {
				serves[s.Name+name] = !yes("unready")
				if objects = append(objects, podOn(s.Name, name, serves[s.Name+name])); !yes("silent") {
					objects = append(objects, statusOn(s.Name, name, rapid.IntRange(1, 2).Draw(t, "second")))
				}
			}
		}
		place := func(objects []metav1.Object, last announcement) placement {
			v := viewOf(objects...)
			return v.place(v.holders(services[0].keys[0]), last, time.Unix(9, 0))
		}
		p := place(objects, announcement{})
		if again := place(rapid.Permutation(objects).Draw(t, "order"), p.followed); again != p {
			t.Fatalf("%+v, and then %+v", p, again)
		}
		if p.node != "" && (!fit[p.node] || !slices.ContainsFunc(services, func(s *service) bool { return !s.local || serves[s.Name+p.node] })) {
			t.Fatalf("%s cannot serve", p.node)
		}
		if p.node == "" && slices.ContainsFunc(allNodes, func(name string) bool { return fit[name] && (serves["one"+name] || serves["two"+name]) }) {
			t.Fatal("a node could have served")
		}
	})
}

func TestDigests(t *testing.T) {
	in := &corev1.Service{Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer}}
	for _, ip := range []string{"", "2001:DB8:0::2", "10.0.0.1", ip10, "2001:db8::1"} {
		in.Status.LoadBalancer.Ingress = append(in.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: ip})
	}
	if s := digestService(in); s.first != "2001:db8::2" || fmt.Sprint(s.keys) != "[2001:db8::/64 203.0.113.10/32]" {
		t.Errorf("%s, %v", s.first, s.keys)
	}

	usable := digestSlice(&discoveryv1.EndpointSlice{Endpoints: []discoveryv1.Endpoint{
		{NodeName: ptr.To(nodeA)},
		{NodeName: ptr.To(nodeB), Conditions: discoveryv1.EndpointConditions{Ready: ptr.To(false), Serving: ptr.To(true)}},
		{NodeName: ptr.To(nodeC), Conditions: discoveryv1.EndpointConditions{Ready: ptr.To(false)}},
	}}).nodes
	if slices.Sort(usable); !slices.Equal(usable, allNodes[:2]) {
		t.Errorf("usable: %v", usable)
	}

	ready := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue}
	nodeWith := func(name string, set map[string]string, conditions ...corev1.NodeCondition) *node {
		return digestNode(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: set}, Status: corev1.NodeStatus{Conditions: conditions}}, labels.Everything())
	}
	v := viewOf(podOn("web", nodeA, true), nodeWith("fit", nil, ready), nodeWith(nodeA, nil),
		nodeWith(nodeB, map[string]string{corev1.LabelNodeExcludeBalancers: ""}, ready),
		nodeWith(nodeC, nil, ready, corev1.NodeCondition{Type: corev1.NodeNetworkUnavailable, Status: corev1.ConditionTrue}))
	if got := v.candidates(serviceOn("web", ip10, false), nil); !slices.Equal(got, []string{"fit"}) {
		t.Errorf("candidates: %v", got)
	}
}

func FuzzParseProviderID(f *testing.F) {
	for text, want := range map[string]string{
		"hcloud://4294967297": "4294967297 false", "HCLOUD://07\n": "7 false", "hcloud://bm-1": " true", "hrobot://1": " true", "k3s://1": " false", "1": " false",
	} {
		if server, dedicated := parseProviderID(text); fmt.Sprintf("%s %v", server, dedicated) != want {
			f.Errorf("%q gave %q, %v", text, server, dedicated)
		}
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		server, dedicated := parseProviderID(text)
		if id, _ := strconv.ParseInt(server, 10, 64); server != "" && (dedicated || id <= 0 || strconv.FormatInt(id, 10) != server) {
			t.Errorf("%q, %v", server, dedicated)
		}
	})
}

func TestAnyNumberOfMissesSharesAFewLists(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lists atomic.Int32
		l := &listing[int, int]{limit: maxBackoff, fetch: func(context.Context) (map[int]int, error) {
			lists.Add(1)
			time.Sleep(100 * time.Millisecond)
			return nil, nil
		}}
		var seekers sync.WaitGroup
		for key := range 200 {
			seekers.Go(func() {
				time.Sleep(time.Duration(key+1) * 150 * time.Millisecond)
				for start := time.Now(); time.Since(start) < time.Hour; {
					f, err := l.find(t.Context(), key)
					if err != nil || f.retry <= 0 || f.retry > maxBackoff {
						t.Errorf("%+v, %v", f, err)
						return
					}
					time.Sleep(f.retry)
				}
			})
		}
		if seekers.Wait(); lists.Load() > 240+45 { // Four a minute, after a faster start.
			t.Errorf("%d lists in an hour", lists.Load())
		}
	})
}
