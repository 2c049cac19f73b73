package informer_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/internal/testing/testleader"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/leadertest"
	"github.com/keelson/keelson/requeue"
	"github.com/keelson/keelson/requeue/informer"
)

func ExampleNew() {
	client := leadertest.NewServer().Client().Leases("default") // Any typed or dynamic client.
	put(client, "web", "")
	leases, source := informer.New(&coordinationv1.Lease{}, client, informer.Self)

	ctx, shutDown := context.WithCancel(context.Background())
	queue, err := informer.NewQueue(requeue.Config[cache.ObjectName]{
		Reconcile: func(_ context.Context, name cache.ObjectName) (requeue.Result, error) {
			_, exists, err := leases.GetStore().GetByKey(name.String())
			fmt.Println(name, "exists:", exists)
			shutDown()
			return requeue.Result{}, err
		},
	}, source)
	if err != nil {
		log.Fatal(err)
	}
	go leases.RunWithContext(ctx)
	if err := queue.Run(ctx); err != nil { // Or elector.Run(ctx, queue.Run).
		log.Fatal(err)
	}
	// Output: default/web exists: true
}

// A fixture is a queue with one source, whose informer is running.
type fixture struct {
	*requeue.Queue[cache.ObjectName]
	reconciles atomic.Int32
	log        testenv.Log
}

func newFixture(t *testing.T, cfg requeue.Config[cache.ObjectName], shared cache.SharedInformer, source informer.Source[cache.ObjectName]) *fixture {
	t.Helper()
	f := &fixture{}
	cfg.Logger, cfg.ResyncPeriod = f.log.Logger(), -1
	cfg.Reconcile = func(context.Context, cache.ObjectName) (requeue.Result, error) {
		f.reconciles.Add(1)
		return requeue.Result{}, nil
	}
	var err error
	f.Queue, err = informer.NewQueue(cfg, source)
	// The default handler paces itself by the real clock, which is years ahead of a bubble's.
	if err = errors.Join(err, shared.SetWatchErrorHandler(func(*cache.Reflector, error) {})); err != nil {
		t.Fatal(err)
	}
	testenv.Go(t, func(ctx context.Context) error { shared.RunWithContext(ctx); return nil })
	advance(time.Second)
	return f
}

func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestCacheThatStaysBehindEndsTheTermAndRun(t *testing.T) {
	for timeout, limit := range map[time.Duration]time.Duration{0: 2 * time.Minute, 20 * time.Second: 20 * time.Second, time.Hour: time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			server := leadertest.NewServer()
			admin, api := server.Client().Leases("ns"), server.Client()
			shared := newInformer(api.Leases("ns"))
			f := newFixture(t, requeue.Config[cache.ObjectName]{StartTimeout: timeout}, shared, informer.Watch(shared, admin, informer.Self))
			api.SilenceWatches()
			put(admin, "x", "")
			l := testleader.Start(t, f.Run)
			advance(limit - 1)
			for _, reason := range []error{f.Status().Err, f.Status().Waiting, l.Status().Waiting} {
				if text := fmt.Sprint(reason); !strings.Contains(text, "LeaseList") || !strings.Contains(text, `"ns/x"`) {
					t.Fatalf("the reason is %s", text)
				}
			}
			if advance(1); !errors.Is(l.Ended(), leader.ErrSteppedDown) || !l.Returned() || f.reconciles.Load() > 0 {
				t.Fatalf("the term ended with %v", l.Ended())
			}
			if err := l.Wait(); !strings.Contains(fmt.Sprint(err), "must restart") || errors.Is(err, requeue.ErrStuck) {
				t.Errorf("Run returned %v", err)
			}
		})
	}
}

func TestCloudThatIsDownHoldsUpOnlyItsOwnKeys(t *testing.T) {
	down := func(context.Context) ([]cache.ObjectName, error) { return nil, errors.New("down") }
	for want, cfg := range map[int32]requeue.Config[cache.ObjectName]{0: {Resync: down}, 1: {ExtraResync: down}} {
		synctest.Test(t, func(t *testing.T) {
			client := leadertest.NewServer().Client().Leases("ns")
			put(client, "x", "")
			shared, source := informer.New(&coordinationv1.Lease{}, client, informer.Self)
			f := newFixture(t, cfg, shared, source)
			l := testleader.Start(t, f.Run)
			if advance(2 * time.Minute); f.reconciles.Load() != want || (l.Ended() == nil) != (want == 1) || l.Returned() {
				t.Errorf("%d reconciles, want %d; the term ended with %v", f.reconciles.Load(), want, l.Ended())
			}
		})
	}
}

func TestKeysFunctionThatBlocksIsStuckWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := leadertest.NewServer().Client().Leases("ns")
		shared, source := informer.New(&coordinationv1.Lease{}, client, func(metav1.Object) []cache.ObjectName {
			<-t.Context().Done()
			return nil
		})
		run := testenv.Go(t, newFixture(t, requeue.Config[cache.ObjectName]{}, shared, source).Run)
		advance(time.Minute + time.Second)
		put(client, "x", "")
		if advance(30*time.Second - 1); run.Returned() {
			t.Fatal("reported early")
		}
		if advance(5 * time.Second); !run.Returned() || !errors.Is(run.Wait(), requeue.ErrStuck) || !strings.Contains(run.Wait().Error(), "giveway_test.go") {
			t.Errorf("got %v", run.Stop())
		}
	})
}

// Its objects have no versions, or whichever the test gave them.
func TestFakeClientsetWorks(t *testing.T) {
	for _, version := range []string{"", "1", "999", "abc"} {
		synctest.Test(t, func(t *testing.T) {
			client := fake.NewClientset().CoreV1().ConfigMaps("ns")
			create := func(name string) {
				if _, err := client.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: version}}, metav1.CreateOptions{}); err != nil {
					t.Fatal(err)
				}
			}
			create("a")
			lw := &cache.ListWatch{WatchFuncWithContext: client.Watch, ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
				return client.List(ctx, opts)
			}}
			shared := cache.NewSharedInformer(plainLists{lw}, &corev1.ConfigMap{}, time.Hour)
			f := newFixture(t, requeue.Config[cache.ObjectName]{}, shared, informer.Watch(shared, client, informer.Self))
			create("b")
			advance(time.Second)
			run := testenv.Go(t, f.Run)
			advance(time.Second)
			create("c")
			if advance(10 * time.Minute); f.reconciles.Load() != 3 || run.Returned() || f.log.String() != "" {
				t.Errorf("with the version %q, %d reconciles: %v\n%s", version, f.reconciles.Load(), run.Stop(), &f.log)
			}
		})
	}
}

// plainLists tells client-go that a fake cannot stream a list.
type plainLists struct{ *cache.ListWatch }

func (plainLists) IsWatchListSemanticsUnSupported() bool { return true }
