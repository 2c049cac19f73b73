package guides

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/workqueue"

	"github.com/keelson/keelson/barrier/probes"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/requeue"
	"github.com/keelson/keelson/requeue/informer"
)

type syncFunc func(context.Context, cache.ObjectName) error

func informersBefore(ctx context.Context, factory informers.SharedInformerFactory, lock resourcelock.Interface, sync syncFunc) error {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[cache.ObjectName]())
	enqueue := func(obj any) {
		if name, err := cache.DeletionHandlingObjectToName(obj); err == nil {
			queue.Add(name)
		}
	}
	if _, err := factory.Core().V1().Services().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: enqueue, UpdateFunc: func(_, obj any) { enqueue(obj) }, DeleteFunc: enqueue,
	}); err != nil {
		return err
	}
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())

	leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(ctx context.Context) {
				for name, closed := queue.Get(); !closed; name, closed = queue.Get() {
					if err := sync(ctx, name); err != nil {
						queue.AddRateLimited(name)
					} else {
						queue.Forget(name)
					}
					queue.Done(name)
				}
			},
			OnStoppedLeading: func() { os.Exit(1) },
		},
	})
	return nil
}

func informersAfter(ctx context.Context, factory informers.SharedInformerFactory, restConfig *rest.Config, client kubernetes.Interface, sync syncFunc) error {
	elector, err := leader.New(leader.Config{RESTConfig: restConfig, Namespace: "my-namespace", Name: "my-operator"})
	if err != nil {
		return err
	}
	queue, err := informer.NewQueue(requeue.Config[cache.ObjectName]{
		Reconcile: func(ctx context.Context, name cache.ObjectName) (requeue.Result, error) {
			return requeue.Result{}, sync(ctx, name)
		},
	}, informer.Watch(factory.Core().V1().Services().Informer(), client.CoreV1().Services(""), informer.Self))
	if err != nil {
		return err
	}
	factory.Start(ctx.Done())
	return elector.Run(ctx, queue.Run)
}

func informersWithoutAFactory(ctx context.Context, elector *leader.Elector, client kubernetes.Interface, sync func(context.Context, *corev1.Service) error) error {
	services, source := informer.NewWithTransform(&corev1.Service{}, client.CoreV1().Services(""),
		func(s *corev1.Service) *corev1.Service { s.ManagedFields = nil; return s },
		informer.Self,
		func(opts *metav1.ListOptions) { opts.LabelSelector = "example.com/managed" })
	source = informer.FilterUpdates(source, func(before, after *corev1.Service) bool {
		return !equality.Semantic.DeepEqual(before.Spec, after.Spec) || after.DeletionTimestamp != nil
	})
	lister := corelisters.NewServiceLister(services.GetIndexer())

	queue, err := informer.NewQueue(requeue.Config[cache.ObjectName]{
		RetryRate: 10,
		Reconcile: func(ctx context.Context, name cache.ObjectName) (requeue.Result, error) {
			service, err := lister.Services(name.Namespace).Get(name.Name)
			if apierrors.IsNotFound(err) {
				return requeue.Result{}, nil
			}
			service = service.DeepCopy()
			syncErr := sync(ctx, service)
			written, err := client.CoreV1().Services(name.Namespace).UpdateStatus(ctx, service, metav1.UpdateOptions{})
			source.Wrote(written)
			return requeue.Result{}, errors.Join(syncErr, err)
		},
	}, source)
	if err != nil {
		return err
	}

	g, ctx := errgroup.WithContext(ctx)
	defer informer.Start(ctx, services)()
	g.Go(func() error { return probes.Serve(ctx, ":8081", probes.Config{Elector: elector}) })
	g.Go(func() error { return elector.Run(ctx, queue.Run) })
	return g.Wait()
}
