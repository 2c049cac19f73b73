package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	listersv1 "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/requeue"
	"github.com/keelson/keelson/requeue/informer"
)

func onlyWatched(opts *metav1.ListOptions) { opts.LabelSelector = "watched=yes" }

// warmSource starts a filtered informer, and returns once it has synced.
func (e *election) warmSource(api *rest.Config) (informer.Source[cache.ObjectName], listersv1.ConfigMapLister) {
	client := kubernetes.NewForConfigOrDie(api)
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(e.namespace), informers.WithTweakListOptions(onlyWatched))
	shared := factory.Core().V1().ConfigMaps()
	testenv.Go(e.tb, func(ctx context.Context) error {
		shared.Informer().RunWithContext(ctx)
		return nil
	})
	testenv.Eventually(e.tb, "the informer has synced", shared.Informer().HasSynced)
	return informer.Watch(shared.Informer(), client.CoreV1().ConfigMaps(e.namespace), informer.Self, onlyWatched), shared.Lister()
}

func TestSuccessorWaitsForItsCache(t *testing.T) {
	t.Parallel()
	for name, test := range lastWrites {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newElection(t)
			e.timings = standard
			objects := e.configMaps()
			objects.create("a", "1")
			objects.create("b", "1")
			old := e.keelson(skipHold).start()
			old.leads()

			api, lag := newLag(t, e.api)
			source, lister := e.warmSource(api)
			seen := make(chan string, 100)
			queue, err := informer.NewQueue(requeue.Config[cache.ObjectName]{
				Logger: testenv.Quiet,
				Reconcile: func(context.Context, cache.ObjectName) (requeue.Result, error) {
					all, err := lister.List(labels.Everything())
					seen <- summary(all)
					return requeue.Result{}, err
				},
			}, source)
			objects.check(err)
			next := e.keelson()
			testenv.Go(t, next.Guard(queue.Run))

			lag.begin(t)
			test.write(objects)
			old.stop()
			testenv.Eventually(t, "the successor says what it lacks", func() bool {
				return len(seen) > 0 || strings.Contains(fmt.Sprint(queue.Status().Err), "still lacks")
			})
			if len(seen) > 0 || !next.Status().Leading {
				t.Fatalf("it reconciled %d times, with the status %+v", len(seen), next.Status())
			}
			lag.release()
			if got := testenv.Receive(t, "a reconcile", seen); got != test.want {
				t.Errorf("it saw %s, want %s", got, test.want)
			}
		})
	}
}

// BenchmarkFirstReconcile times from the start of a term, with 1,000 objects in a
// current cache, of a type that is quiet while the rest of the cluster is not.
func BenchmarkFirstReconcile(b *testing.B) {
	e := newElection(b)
	objects := e.configMaps()
	for i := range 1000 {
		objects.create(fmt.Sprint("object-", i), strings.Repeat("x", 1000))
	}
	source, _ := e.warmSource(e.api)
	first := make(chan time.Time, 1000)
	queue, err := informer.NewQueue(requeue.Config[cache.ObjectName]{Reconcile: func(context.Context, cache.ObjectName) (requeue.Result, error) {
		first <- time.Now()
		return requeue.Result{}, nil
	}}, source)
	objects.check(err)

	var waits []time.Duration
	for range 21 {
		e.plane.Namespace(b)
		started, run := time.Now(), testenv.Go(b, queue.Run)
		waits = append(waits, testenv.Receive(b, "a reconcile", first).Sub(started))
		for objects.check(run.Stop()); len(first) > 0; {
			<-first
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(waits), "median-ms")
	b.ReportMetric(milliseconds(slices.Max(waits)), "max-ms")
	if median(waits) > 250 {
		b.Error("the first reconcile takes over 250ms")
	}
}
