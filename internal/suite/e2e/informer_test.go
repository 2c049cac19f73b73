package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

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

func (e *election) factoryInformer(api *rest.Config) cache.SharedIndexInformer {
	return informers.NewSharedInformerFactoryWithOptions(kubernetes.NewForConfigOrDie(api), 0,
		informers.WithNamespace(e.namespace), informers.WithTweakListOptions(onlyWatched)).Core().V1().ConfigMaps().Informer()
}

// warm runs an informer, and returns once it has synced.
func (e *election) warm(shared cache.SharedInformer) {
	// It is not waited for: after an outage, a streamed list backs off whatever its context.
	go shared.RunWithContext(e.tb.Context())
	testenv.EventuallyAtScale(e.tb, "the informer has synced", shared.HasSynced)
}

// warmSource starts a filtered informer, and returns once it has synced.
func (e *election) warmSource(api *rest.Config) (informer.Source[cache.ObjectName], listersv1.ConfigMapLister) {
	shared, client := e.factoryInformer(api), kubernetes.NewForConfigOrDie(api).CoreV1().ConfigMaps(e.namespace)
	e.warm(shared)
	return informer.Watch(shared, client, informer.Self, onlyWatched), listersv1.NewConfigMapLister(shared.GetIndexer())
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
