package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/operator"
	"github.com/keelson/keelson/metrics"
	"github.com/keelson/keelson/requeue"
	"github.com/keelson/keelson/requeue/informer"
)

const (
	workers    = 8
	maxBackoff = 30 * time.Second // A namespace that appears sends no event: its watch is not granted.
)

type resource = schema.GroupVersionResource

// A session holds the caches and the queue. It lasts until the API server stops
// answering. The queue's keys are sharing keys.
type session struct {
	view
	queue *requeue.Queue[string]
}

// checkCluster finds the ProviderLeasedIPs afresh, and proves that they and the
// Services can be read.
func (a *app) checkCluster(ctx context.Context) error {
	served, err := akash.Discover(ctx, a.kube.Discovery().RESTClient(), akash.LeasedIPs)
	if err != nil {
		return err
	}
	const consequence = "the barrier stays closed"
	if _, err := a.dynamic.Resource(served).Namespace(a.manifestNamespace).List(ctx, metav1.ListOptions{Limit: 1}); err != nil {
		a.op.Denied(err, operator.Rule{Group: akash.Group, Resource: akash.LeasedIPs, Verbs: "list, watch"}, consequence)
		return err
	}
	if _, err := a.kube.CoreV1().Services("").List(ctx, metav1.ListOptions{Limit: 1}); err != nil {
		a.op.Denied(err, operator.Rule{Resource: "services", Verbs: "list, watch"}, consequence)
		return err
	}
	if before := a.served.Swap(&served); before != nil && *before != served {
		a.cluster.Reset(fmt.Errorf("%s are now served as %s", served.Resource, served.Version))
	}
	return nil
}

// checkCaches waits a little for the caches, so that a start need not take a
// whole interval.
func (a *app) checkCaches(ctx context.Context) error {
	if wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, checkTimeout/2, true, func(context.Context) (bool, error) {
		return a.session.Load() != nil, nil
	}) == nil {
		return nil
	}
	if err := a.cluster.Err(); err != nil {
		return err
	}
	return errors.New("the caches are still being filled")
}

// newSession returns empty caches, and the informers and sources that go with them.
func (a *app) newSession() (*session, []cache.SharedIndexInformer, []informer.Source[string], error) {
	s := &session{}
	claims, claimSource := informer.NewWithTransform(&unstructured.Unstructured{}, a.dynamic.Resource(*a.served.Load()).Namespace(a.manifestNamespace), toClaim(a.provider), s.keysOfClaim)
	services, serviceSource := informer.NewWithTransform(&corev1.Service{}, a.kube.CoreV1().Services(""), trimService, s.keysOfService)
	s.view = view{claims: claims.GetIndexer(), services: services.GetIndexer()}
	return s, []cache.SharedIndexInformer{claims, services}, []informer.Source[string]{claimSource, serviceSource},
		errors.Join(claims.AddIndexers(claimIndexes), services.AddIndexers(serviceIndexes))
}

func (a *app) newReconciler(v view) *reconciler {
	return &reconciler{
		view: v, provider: a.provider, pool: a.pool, namespace: a.manifestNamespace,
		cluster: a.newAPIServer(), now: time.Now, brake: a.brake,
	}
}

// filled waits for the caches, and reports whether they were filled before ctx ended.
func filled(ctx context.Context, informers []cache.SharedIndexInformer) bool {
	return wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(informers, func(i cache.SharedIndexInformer) bool { return !i.HasSynced() }), nil
	}) == nil
}

// runSession fills new caches, and works from them whenever the replica may.
// The context process ends only when the program is shutting down.
func (a *app) runSession(process, ctx context.Context) error {
	s, informers, sources, err := a.newSession()
	if err != nil {
		return err
	}
	r := a.newReconciler(s.view)
	if s.queue, err = informer.NewQueue(requeue.Config[string]{
		Reconcile: r.reconcile, ResyncPeriod: *a.resync, Workers: workers, MaxBackoff: maxBackoff,
		Logger: a.log, Hooks: metrics.Queue[string](a.op.Metrics, "sharing-keys"),
	}, sources...); err != nil {
		return err
	}

	stop := informer.Start(ctx, informers...)
	defer stop()
	if !filled(ctx, informers) {
		return nil
	}
	a.session.Store(s)
	var ending sync.WaitGroup
	defer ending.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ending.Go(func() {
		<-ctx.Done()
		a.session.Store(nil)
		if process.Err() == nil {
			a.deps.Reset(context.Cause(ctx))
		}
	})
	return a.deps.Guard(a.op.Lead(func(ctx context.Context) error {
		r.unheld.clear() // An outage of MetalLB does not count against a pin.
		return s.queue.Run(ctx)
	}))(ctx)
}
