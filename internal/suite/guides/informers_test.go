package guides

import (
	"context"
	"os"
	"time"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/workqueue"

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
