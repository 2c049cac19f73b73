package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	discoveryclient "k8s.io/client-go/kubernetes/typed/discovery/v1"

	"github.com/keelson/keelson/examples/internal/operator"
)

// Doing without an optional resource can move addresses, so one failed probe must
// not cause it.
const (
	maxRefusals    = 3                // 403s or 404s that it takes to give up one that was readable
	startupTimeout = 30 * time.Second // how long the start waits for one that fails in another way
)

// A cluster knows which resources this account can read, and watches those.
type cluster struct {
	*options
	op    *operator.Operator
	needs []need

	mu           sync.Mutex
	readable     map[string]bool // by resource; nil until the first probe
	due          time.Time
	refusals     map[string]int // by resource, since it was last read
	failingSince time.Time      // when the start first had to wait
}

// A need is one resource that placement reads.
type need struct {
	group, resource string
	required        bool
	without         string // what is lost without it
	probe           func(context.Context) error
	join            func(*watcher) error
}

func newCluster(o *options, op *operator.Operator) (*cluster, error) {
	core, coreErr := coreclient.NewForConfig(op.Config)
	discovery, discoveryErr := discoveryclient.NewForConfig(op.Config)
	custom, err := dynamic.NewForConfig(op.Config)
	if err := errors.Join(coreErr, discoveryErr, err); err != nil {
		return nil, err
	}
	l2 := schema.GroupVersionResource{Group: "metallb.io", Version: "v1beta1", Resource: "servicel2statuses"}
	var (
		services = newResource(core.Services(""), o.services.text, &corev1.Service{}, digestService)
		pods     = newResource(core.Pods(""), "", &corev1.Pod{}, digestPod)
		nodes    = newResource(core.Nodes(), "", &corev1.Node{}, func(n *corev1.Node) *node { return digestNode(n, o.nodeSelector) })
		slices   = newResource(discovery.EndpointSlices(""), discoveryv1.LabelServiceName, &discoveryv1.EndpointSlice{}, digestSlice)
		statuses = newResource(custom.Resource(l2).Namespace(o.metalLBNamespace), "", &unstructured.Unstructured{}, digestStatus)
	)
	withoutNodes := "nodes are matched to servers by name, and their health is unknown"
	if !o.nodeSelector.Empty() {
		withoutNodes = "--node-selector cannot be applied, and no address is placed"
	}
	c := &cluster{options: o, op: op, refusals: map[string]int{}, needs: []need{
		{"", "services", true, "no address is placed", services.probe,
			func(w *watcher) error { return services.join(w, &w.view.services, w.view.serviceKeys) }},
		{"", "pods", true, "no address is placed", pods.probe,
			func(w *watcher) error { return pods.join(w, &w.view.pods, w.view.podKeys) }},
		{"", "nodes", !o.nodeSelector.Empty(), withoutNodes, nodes.probe,
			func(w *watcher) error { return nodes.join(w, &w.view.nodes, w.view.nodeKeys) }},
	}}
	if !o.legacy() {
		c.needs = append(c.needs,
			need{discoveryv1.GroupName, "endpointslices", false, "Services without a selector are not placed", slices.probe,
				func(w *watcher) error { return slices.join(w, &w.view.slices, w.view.claimKeys) }},
			need{l2.Group, l2.Resource, false, "MetalLB's choice of node is computed instead of read", statuses.probe,
				func(w *watcher) error { return statuses.join(w, &w.view.statuses, w.view.claimKeys) }},
		)
	}
	return c, nil
}

// check passes while the required resources are readable. It probes once a minute,
// or when a watch has failed, and calls changed if others have come or gone. So no
// informer waits forever, and MetalLB may be installed later.
func (c *cluster) check(ctx context.Context, changed func(error)) error {
	c.mu.Lock()
	due := !time.Now().Before(c.due)
	c.mu.Unlock()
	if !due {
		return nil
	}
	failures, err := c.probe(ctx)
	if err != nil {
		return err
	}

	c.mu.Lock()
	before := c.readable
	err = c.updateReadable(failures, time.Now())
	after := c.readable
	c.mu.Unlock()
	if before != nil && !maps.Equal(before, after) {
		changed(fmt.Errorf("what can be read has changed to %v", after))
	}
	return err
}

// probe returns the outcome for each resource, or an error if a required one failed.
func (c *cluster) probe(ctx context.Context) (map[string]error, error) {
	failures := map[string]error{}
	for _, n := range c.needs {
		err := n.probe(ctx)
		c.op.Denied(err, operator.Rule{Group: n.group, Resource: n.resource, Verbs: "list, watch"}, n.without)
		if err != nil && n.required {
			return nil, fmt.Errorf("read %s: %w", n.resource, err)
		}
		failures[n.resource] = err
	}
	return failures, nil
}

// updateReadable decides what is readable after a probe. After an error other than
// 403 or 404, a resource stays as it was. At startup there is no earlier state, so
// that error is returned, for up to startupTimeout. The caller holds c.mu.
func (c *cluster) updateReadable(failures map[string]error, now time.Time) error {
	readable, next := map[string]bool{}, min(*c.syncInterval, time.Minute)
	for resource, err := range failures {
		switch {
		case err == nil:
			readable[resource], c.refusals[resource] = true, 0
		case apierrors.IsForbidden(err) || apierrors.IsNotFound(err):
			c.refusals[resource]++
			if readable[resource] = c.readable[resource] && c.refusals[resource] < maxRefusals; readable[resource] {
				next = min(next, 5*time.Second)
			}
		default:
			if c.failingSince = cmp.Or(c.failingSince, now); c.readable == nil && now.Sub(c.failingSince) < startupTimeout {
				return fmt.Errorf("read %s: %w", resource, err)
			}
			readable[resource] = c.readable[resource]
		}
	}
	c.readable, c.due = readable, now.Add(next)
	return nil
}

// watch returns informers, not yet running, for what the latest check could read.
func (c *cluster) watch() (*watcher, error) {
	c.mu.Lock()
	readable := c.readable
	c.mu.Unlock()
	w := &watcher{view: &view{legacy: c.legacy(), metalLBNamespace: c.metalLBNamespace}, lost: func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.due = time.Time{}
	}}
	for _, n := range c.needs {
		if readable[n.resource] {
			if err := n.join(w); err != nil {
				return nil, err
			}
		}
	}
	return w, nil
}
