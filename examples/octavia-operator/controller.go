package main

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"

	"github.com/gophercloud/gophercloud/v2"
	corev1 "k8s.io/api/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/ptr"

	"github.com/keelson/keelson/examples/internal/caches"
	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/lbwait"
	"github.com/keelson/keelson/lbwait/octavia"
	"github.com/keelson/keelson/metrics"
	"github.com/keelson/keelson/requeue"
	"github.com/keelson/keelson/requeue/informer"
)

// An environment is the cluster and the cloud that a controller works in.
type environment struct {
	placement
	kube      coreclient.CoreV1Interface
	events    record.EventRecorder
	api       *gophercloud.ServiceClient // Octavia
	project   string
	addresses fipalloc.Provider
	metrics   *metrics.Metrics
	log       *slog.Logger
}

// A controller's keys are the names of Services, as "namespace/name".
type controller struct {
	environment
	class     string
	options   *options
	informers []cache.SharedIndexInformer
	queue     *requeue.Queue[string]

	services, nodes cache.Indexer
	source          informer.Source[string] // of the Services

	octavia   *octavia.Provider
	waiter    *lbwait.Waiter
	balancers *octavia.Owner
	ips       *fipalloc.Allocator
	attempts  sync.Map // by key; see attemptsOf
}

func newController(o *options, env environment) (c *controller, err error) {
	c = &controller{environment: env, class: o.class, options: o}
	if c.octavia, err = octavia.New(c.api); err != nil {
		return nil, err
	}
	if c.waiter, err = lbwait.New(c.octavia, lbwait.Config{Logger: c.log, Hooks: c.metrics.Waiter("octavia")}); err != nil {
		return nil, err
	}
	if c.balancers, err = octavia.NewOwner(c.octavia, c.waiter, octavia.OwnerConfig{Name: o.owner(), Project: c.project}); err != nil {
		return nil, err
	}
	if c.ips, err = fipalloc.New(c.addresses, fipalloc.Config{Owner: o.owner(), Logger: c.log, Hooks: c.metrics.Allocator("neutron")}); err != nil {
		return nil, err
	}

	services, source := informer.NewWithTransform(&corev1.Service{}, c.kube.Services(""), c.trimService, c.keysOfService)
	nodes, nodeSource := informer.NewWithTransform(&corev1.Node{}, c.kube.Nodes(), c.toMember, func(*member) []string { return c.allKeys() })
	c.informers, c.services, c.nodes, c.source = []cache.SharedIndexInformer{services, nodes}, services.GetIndexer(), nodes.GetIndexer(), source
	c.queue, err = informer.NewQueue(requeue.Config[string]{
		Reconcile: c.reconcile, ExtraResync: c.keysInTheCloud, ResyncPeriod: *o.resync, Workers: o.workers,
		ShardKey:   func(key string) string { return key }, // Services share nothing in the cloud.
		MinBackoff: *o.poll, RetryRate: 5, Logger: c.log, Hooks: metrics.Queue[string](c.metrics, name),
	}, source, informer.FilterUpdates(nodeSource, func(before, after *member) bool { return before.address != after.address }))
	return c, err
}

// serves reports whether s should have a load balancer of ours.
func (c *controller) serves(s *corev1.Service) bool {
	return s != nil && s.DeletionTimestamp == nil && s.Spec.Type == corev1.ServiceTypeLoadBalancer &&
		ptr.Deref(s.Spec.LoadBalancerClass, "") == c.class
}

// concerns also counts a Service that may still have one.
func (c *controller) concerns(s *corev1.Service) bool {
	return c.serves(s) || s != nil && slices.Contains(s.Finalizers, c.class)
}

// trimService keeps nothing of other people's Services but their names.
func (c *controller) trimService(s *corev1.Service) *corev1.Service {
	if !c.concerns(s) {
		return &corev1.Service{}
	}
	s.ManagedFields = nil // An update without them leaves the server's in place.
	return s
}

func (c *controller) keysOfService(s *corev1.Service) []string {
	if !c.concerns(s) {
		return nil
	}
	return []string{cache.MetaObjectToName(s).String()}
}

func (c *controller) allKeys() (keys []string) {
	for _, s := range caches.All[*corev1.Service](c.services) {
		keys = append(keys, c.keysOfService(s)...)
	}
	return keys
}

// keysInTheCloud finds what Services that were deleted behind our back have left.
func (c *controller) keysInTheCloud(ctx context.Context) ([]string, error) {
	balancers, balancersErr := c.balancers.Keys(ctx)
	addresses, addressesErr := c.ips.Keys(ctx)
	return append(balancers, addresses...), errors.Join(balancersErr, c.ifAddressesMatter(addressesErr))
}

// ifAddressesMatter drops an error about floating IPs if none is created: the cloud may have none.
// Any that an earlier setting left are collected at a later resync.
func (c *controller) ifAddressesMatter(err error) error {
	if c.externalNetwork == "" {
		return nil
	}
	return err
}
