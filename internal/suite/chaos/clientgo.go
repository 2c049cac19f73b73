package chaos

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/workqueue"
)

// runClientGo runs the same reconciler as controller-runtime would. The Lease's
// client has a timeout. The informer runs on every replica, and has its first list
// before the election. On shutdown the work is drained before the elector is stopped.
// On a loss the process exits, which stops its work at once. There is no token to send.
func runClientGo(ctx context.Context, w backend, src source, api *rest.Config, operator Operator, identity string) error {
	wanted := cache.NewSharedInformer(&plainLists{cache.ListWatch{ListWithContextFunc: src.List, WatchFuncWithContext: src.Watch}}, src.example, 0)
	go wanted.RunWithContext(ctx)
	if !cache.WaitForCacheSync(ctx.Done(), wanted.HasSynced) {
		return nil
	}
	r, err := newReconciler(w, operator, wanted.GetStore(), slog.Default())
	if err != nil {
		return err
	}
	lock, err := resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock, namespace, string(operator),
		resourcelock.ResourceLockConfig{Identity: identity}, api, renewDeadline)
	if err != nil {
		return err
	}
	var leading atomic.Bool
	won := make(chan struct{})
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: &reportingLock{Interface: lock, won: func() {
			if leading.Load() {
				w.report(Message{Event: termRegained, At: time.Now(), Term: identity})
			}
		}},
		LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod, ReleaseOnCancel: operator == ClientGoRelease,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) { close(won) }, OnStoppedLeading: func() {}},
	})
	if err != nil {
		return err
	}

	electing, stopElecting := context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer stopElecting()
		select {
		case <-ctx.Done():
		case <-won:
			w.report(Message{Event: termBegan, At: time.Now(), Term: identity})
			leading.Store(true)
			r.runWorkqueue(context.WithValue(ctx, termKey{}, identity), wanted)
			w.report(Message{Event: termEnded, At: time.Now(), Term: identity})
		}
	}()
	if elector.Run(electing); ctx.Err() == nil {
		return errors.New("leader election lost")
	}
	return nil
}

// plainLists turns streamed lists off, as they are for Keelson's informer. A silent
// watch would otherwise hold up this operator's lists as well.
type plainLists struct{ cache.ListWatch }

func (*plainLists) IsWatchListSemanticsUnSupported() bool { return true }

// A reportingLock reports each write that takes the Lease, and does not only renew it.
type reportingLock struct {
	resourcelock.Interface
	won  func()
	ours bool // the Lease was, when last seen
}

func (l *reportingLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	if err == nil {
		l.ours = record.HolderIdentity == l.Identity()
	}
	return record, raw, err
}

func (l *reportingLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	l.ours = false
	return l.wrote(record, l.Interface.Create(ctx, record))
}

func (l *reportingLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.wrote(record, l.Interface.Update(ctx, record))
}

func (l *reportingLock) wrote(record resourcelock.LeaderElectionRecord, err error) error {
	if err == nil && !l.ours && record.HolderIdentity == l.Identity() {
		l.ours = true
		l.won()
	}
	return err
}

func (r *reconciler) runWorkqueue(ctx context.Context, wanted cache.SharedInformer) {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]())
	var working sync.WaitGroup
	defer working.Wait()
	defer queue.ShutDown()
	add := func(obj any) {
		if name, err := cache.DeletionHandlingObjectToName(obj); err == nil {
			queue.Add(name.Name)
		}
	}
	// Only an informer that has stopped refuses a handler, and then ctx has ended.
	_, _ = wanted.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: add, DeleteFunc: add})
	for range workers {
		working.Go(func() {
			for key, closed := queue.Get(); !closed && ctx.Err() == nil; key, closed = queue.Get() {
				if result, err := r.reconcile(ctx, key); err != nil {
					queue.AddRateLimited(key)
				} else if queue.Forget(key); result.After > 0 {
					queue.AddAfter(key, result.After)
				}
				queue.Done(key)
			}
		})
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		for _, obj := range wanted.GetStore().List() {
			add(obj)
		}
		keys, _ := r.ips.Keys(ctx) // The next one will do.
		for _, key := range keys {
			queue.Add(key)
		}
	}, resyncPeriod)
}
