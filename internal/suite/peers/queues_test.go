package peers

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/leadertest"
	"github.com/keelson/keelson/requeue"
)

type key = types.NamespacedName

const workers = 8

func makeKeys(n int) []key {
	keys := make([]key, n)
	for i := range keys {
		keys[i] = key{Namespace: fmt.Sprint("namespace-", i%100), Name: fmt.Sprint("object-", i)}
	}
	return keys
}

// A job is what every queue is asked to do.
type job struct {
	reconcile func(context.Context, key)
	timeout   time.Duration // per reconcile; zero for none
	term      bool          // work as a leader, which for the peers costs nothing
	resync    []key         // queued at low priority before the workers start
}

// A queue is one that is running.
type queue struct {
	add      func(key)
	addAfter func(key, time.Duration)
	flush    func() // waits for keys that are added in the background
	cancel   func() // ends the term
	wait     func() // until the workers have stopped
}

func (q queue) stop() {
	q.cancel()
	q.wait()
}

// eachQueue runs a benchmark once for each implementation.
func eachQueue(b *testing.B, bench func(b *testing.B, start func(job) queue)) {
	b.Helper()
	b.Run("impl=keelson", func(b *testing.B) { bench(b, func(j job) queue { return startKeelson(b, j) }) })
	b.Run("impl=workqueue", func(b *testing.B) { bench(b, startWorkqueue) })
	b.Run("impl=priorityqueue", func(b *testing.B) { bench(b, startPriorityQueue) })
}

func startKeelson(b *testing.B, j job) queue {
	b.Helper()
	cfg := requeue.Config[key]{
		Workers: workers, Timeout: -1, ResyncPeriod: -1,
		Resync: func(context.Context) ([]key, error) { return j.resync, nil },
		Reconcile: func(ctx context.Context, k key) (requeue.Result, error) {
			j.reconcile(ctx, k)
			return requeue.Result{}, nil
		},
	}
	if j.timeout > 0 {
		cfg.Timeout = j.timeout
	}
	q, err := requeue.New(cfg)
	if err != nil {
		b.Fatal(err)
	}
	run := q.Run
	if j.term {
		elector, err := leader.New(leader.Config{
			Client: leadertest.NewServer().Client(), Namespace: "ns", Name: "lease", SkipCreateHold: true, Logger: testenv.Quiet,
		})
		if err != nil {
			b.Fatal(err)
		}
		run = elector.Guard(run)
	}
	call := testenv.Go(b, run)
	testenv.Eventually(b, "the queue has synced", func() bool { return !q.Status().Synced.IsZero() })
	return queue{add: q.Add, addAfter: q.AddAfter, flush: func() {}, cancel: call.Cancel, wait: func() {
		if err := call.Wait(); err != nil {
			b.Fatal(err)
		}
	}}
}

// The peers' queues have no name, which turns their metrics off.

func startWorkqueue(j job) queue {
	q := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[key](time.Millisecond, time.Minute))
	for _, k := range j.resync {
		q.Add(k)
	}
	return serve(q, j)
}

func startPriorityQueue(j job) queue {
	q := priorityqueue.New[key]("")
	q.AddWithOpts(priorityqueue.AddOpts{Priority: ptr.To(-100)}, j.resync...)
	q.Len() // Waits for them to be filed.
	return serve(q, j)
}

// serve runs the worker loop that the peers leave to their users.
func serve(q workqueue.TypedRateLimitingInterface[key], j job) queue {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for k, closed := q.Get(); !closed; k, closed = q.Get() {
				if j.timeout > 0 {
					ctx, cancel := context.WithTimeout(ctx, j.timeout)
					j.reconcile(ctx, k)
					cancel()
				} else {
					j.reconcile(ctx, k)
				}
				q.Forget(k)
				q.Done(k)
			}
		})
	}
	flush := func() { q.Len() }
	return queue{add: q.Add, addAfter: q.AddAfter, flush: flush, wait: running.Wait, cancel: func() {
		q.ShutDown()
		cancel()
	}}
}
