package ctrlruntime

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/keelson/keelson/internal/errclass"
)

type rateLimiter = workqueue.TypedRateLimiter[reconcile.Request]

// honourErrorClasses makes a controller treat terminal, pending and delayed errors as
// requeue does. It must come before the controller makes its queue.
func honourErrorClasses(r manager.Runnable) {
	do, limiter := controllerField[reconcile.Reconciler](r, "Do"), controllerField[rateLimiter](r, "RateLimiter")
	if do == nil {
		return
	}
	// A delay goes through the rate limiter, since RequeueAfter would hide the failure
	// from the controller's log and metrics.
	asking := &askingLimiter{asked: map[reconcile.Request]error{}}
	if limiter != nil {
		asking.rateLimiter, *limiter = *limiter, asking
	}
	next := *do
	*do = reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
		result, err := next.Reconcile(ctx, req)
		if err == nil || errors.Is(err, reconcile.TerminalError(nil)) {
			return result, err
		}
		delay, delays := errclass.RetryAfter(err)
		switch {
		case errclass.IsTerminal(err):
			return result, reconcile.TerminalError(err)
		case errclass.IsPending(err):
			log.FromContext(ctx).V(1).Info("Still pending", "retry", delay, "reason", err.Error())
			result.RequeueAfter = delay
			return result, nil
		case delays && limiter != nil:
			asking.set(req, err)
		}
		return result, err
	})
}

// An askingLimiter gives a request the delay that its latest error asked for.
type askingLimiter struct {
	rateLimiter
	mu    sync.Mutex
	asked map[reconcile.Request]error
}

func (l *askingLimiter) set(req reconcile.Request, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.asked[req] = err
}

func (l *askingLimiter) When(req reconcile.Request) time.Duration {
	l.mu.Lock()
	err := l.asked[req]
	delete(l.asked, req)
	l.mu.Unlock()
	delay, delays := errclass.RetryAfter(err)
	switch {
	case !delays:
		return l.rateLimiter.When(req)
	case errclass.HasPlainSibling(err):
		return min(delay, l.rateLimiter.When(req))
	}
	return delay
}
