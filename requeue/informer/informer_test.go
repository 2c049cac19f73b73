package informer_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	typedv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader/leadertest"
	"github.com/keelson/keelson/requeue"
	"github.com/keelson/keelson/requeue/informer"
)

// The objects here are Leases, because leadertest serves those with real versions.
// internal/suite/e2e has the tests on a real server.

func newInformer(client typedv1.LeaseInterface) cache.SharedInformer {
	return cache.NewSharedInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			return client.List(ctx, opts)
		},
		WatchFuncWithContext: client.Watch,
	}, &coordinationv1.Lease{}, time.Minute)
}

func put(client typedv1.LeaseInterface, name, holder string) {
	lease, err := client.Get(context.Background(), name, metav1.GetOptions{})
	if err != nil {
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}
	}
	lease.Spec.HolderIdentity = &holder
	if _, err := client.Update(context.Background(), lease, metav1.UpdateOptions{}); err != nil {
		log.Fatal(err)
	}
}

func Example() {
	client := leadertest.NewServer().Client().Leases("default") // Any typed or dynamic client.
	put(client, "web", "")
	shared := newInformer(client) // Usually from a SharedInformerFactory.

	ctx, shutDown := context.WithCancel(context.Background())
	queue, err := informer.NewQueue(requeue.Config[cache.ObjectName]{
		Reconcile: func(_ context.Context, name cache.ObjectName) (requeue.Result, error) {
			fmt.Println("reconciling", name)
			shutDown()
			return requeue.Result{}, nil
		},
	}, informer.Watch(shared, client, informer.Self))
	if err != nil {
		log.Fatal(err)
	}
	go shared.RunWithContext(ctx)
	if err := queue.Run(ctx); err != nil { // Or elector.Run(ctx, queue.Run).
		log.Fatal(err)
	}
	// Output: reconciling default/web
}

func TestEventsQueueTheKeysThatObjectsMapTo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := leadertest.NewServer()
		admin, api := server.Client().Leases("ns"), server.Client()
		put(admin, "x", "first")
		shared := newInformer(api.Leases("ns"))
		// The default handler paces itself by the real clock, which is years ahead of a bubble's.
		if err := shared.SetWatchErrorHandler(func(*cache.Reflector, error) {}); err != nil {
			t.Fatal(err)
		}
		var mu sync.Mutex
		var keys []string
		queue, err := informer.NewQueue(requeue.Config[string]{
			ResyncPeriod: -1,
			Resync:       func(context.Context) ([]string, error) { return []string{"outside"}, nil },
			Reconcile: func(_ context.Context, key string) (requeue.Result, error) {
				mu.Lock()
				defer mu.Unlock()
				keys = append(keys, key)
				return requeue.Result{}, nil
			},
		}, informer.Watch(shared, admin, func(l *coordinationv1.Lease) []string { return []string{*l.Spec.HolderIdentity} }))
		if err != nil {
			t.Fatal(err)
		}
		expect := func(want ...string) {
			t.Helper()
			time.Sleep(5 * time.Minute) // The informer's own resyncs add nothing.
			mu.Lock()
			defer mu.Unlock()
			if slices.Sort(keys); !slices.Equal(keys, want) {
				t.Fatalf("reconciled %q, want %q", keys, want)
			}
			keys = nil
		}
		remove := func(name string) {
			if err := admin.Delete(t.Context(), name, metav1.DeleteOptions{}); err != nil {
				t.Fatal(err)
			}
		}

		testenv.Go(t, queue.Run)
		time.Sleep(time.Second)
		testenv.Go(t, func(ctx context.Context) error { shared.RunWithContext(ctx); return nil })
		expect("first", "outside")
		put(admin, "y", "added")
		expect("added")
		put(admin, "x", "second")
		expect("first", "second")
		remove("x")
		expect("second")

		// The informer misses a deletion, and so much else that it has to list again.
		api.Fail(errors.New("down"))
		synctest.Wait()
		remove("y")
		for i := range 300 {
			put(server.Client().Leases("other"), "noise", fmt.Sprint(i))
		}
		api.Heal()
		expect("added")
	})
}

func TestMistakesAreNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := leadertest.NewServer().Client().Leases("ns")
		put(client, "x", "")
		shared := newInformer(client)
		cfg := requeue.Config[cache.ObjectName]{
			Logger:    testenv.Quiet,
			Reconcile: func(context.Context, cache.ObjectName) (requeue.Result, error) { return requeue.Result{}, nil },
		}
		_, none := informer.NewQueue(cfg)
		if nothing, source := informer.New(nil, client, informer.Self); nothing != nil {
			t.Errorf("got %v and %v", nothing, source)
		}
		if _, incomplete := informer.NewQueue(cfg, informer.Watch(nil, client, informer.Self)); none == nil || incomplete == nil {
			t.Errorf("got %v and %v", none, incomplete)
		}

		queue, err := informer.NewQueue(cfg, informer.Watch(shared, client, func(*corev1.Pod) []cache.ObjectName { return nil }))
		if err != nil {
			t.Fatal(err)
		}
		testenv.Go(t, queue.Run)
		for _, want := range []string{"it is not running", "holds *v1.Lease, and its keys need *v1.Pod"} {
			if time.Sleep(time.Minute); !strings.Contains(fmt.Sprint(queue.Status().Err), want) {
				t.Errorf("got %v, want %q", queue.Status().Err, want)
			}
			if !shared.HasSynced() {
				testenv.Go(t, func(ctx context.Context) error { shared.RunWithContext(ctx); return nil })
			}
		}
	})
}
