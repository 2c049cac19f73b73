package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/requeue"
)

var oneRequest = source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	queue.Add(reconcile.Request{})
	return nil
})

func TestControllersHonourAnErrorsClass(t *testing.T) {
	const backoff = 5 * time.Millisecond // controller-runtime's
	broken := errors.New("broken")
	for _, test := range []struct {
		err  error
		want []time.Duration
	}{
		{broken, []time.Duration{0, backoff}},
		{fmt.Errorf("x: %w", requeue.Terminal(broken)), []time.Duration{0}},
		{reconcile.TerminalError(requeue.RetryAfter(broken, time.Minute)), []time.Duration{0}},
		{errors.Join(requeue.Terminal(broken), broken), []time.Duration{0, backoff}},
		{requeue.RetryAfter(broken, time.Minute), []time.Duration{0, time.Minute}},
		{errors.Join(requeue.RetryAfter(broken, time.Minute), broken), []time.Duration{0, backoff}},
		{requeue.Pending(nil, time.Minute), []time.Duration{0, time.Minute}},
	} {
		for _, mode := range []string{"one line", "Setup", "no election", "warm"} {
			synctest.Test(t, func(t *testing.T) {
				var mu sync.Mutex
				var began time.Time
				var runs []time.Duration
				add := func(mgr manager.Manager) error {
					elected, warm := mode != "no election", mode == "warm"
					c, err := controller.New("errors", mgr, controller.Options{
						NeedLeaderElection: &elected, EnableWarmup: &warm,
						Reconciler: reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
							mu.Lock()
							defer mu.Unlock()
							if began.IsZero() {
								began, runs = time.Now(), []time.Duration{0}
								return reconcile.Result{}, test.err
							}
							runs = append(runs, time.Since(began))
							return reconcile.Result{}, nil
						}),
					})
					must(t, err)
					return c.Watch(oneRequest)
				}
				var cfg Config
				if mode == "Setup" {
					cfg.Setup = add
				}
				mgr := offline(t, manager.Options{}, cfg)
				if mode != "Setup" {
					must(t, add(mgr))
				}
				run := testenv.Go(t, mgr.Start)
				time.Sleep(2 * time.Minute)
				must(t, run.Stop())
				time.Sleep(time.Minute) // The goroutines of its queue are slow to end.
				if !slices.Equal(runs, test.want) {
					t.Errorf("%s, %q: it ran at %v", mode, test.err, runs)
				}
			})
		}
	}
}
