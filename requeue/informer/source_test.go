package informer_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader/leadertest"
	"github.com/keelson/keelson/requeue"
	"github.com/keelson/keelson/requeue/informer"
)

func idle(context.Context, cache.ObjectName) (requeue.Result, error) { return requeue.Result{}, nil }

func TestAPredicateFiltersOnlyUpdatesOfOneObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWriter(t)
		for _, word := range []string{"x", "y"} {
			w.source = informer.FilterUpdates(w.source, func(_, after *coordinationv1.Lease) bool { return strings.Contains(*after.Spec.HolderIdentity, word) })
		}
		w.start(func(int) (requeue.Result, error) { return requeue.Result{}, nil })
		for _, text := range []string{"created", "x", "xy", "y"} {
			w.write(text)
			advance(time.Second)
		}
		if err := w.admin.Leases("ns").Delete(t.Context(), "a", metav1.DeleteOptions{}); err != nil {
			t.Fatal(err)
		}
		w.wantRuns(0, 2*time.Second, 4*time.Second)
	})
}

func TestGenerationChanged(t *testing.T) {
	now := metav1.Now()
	for _, test := range []struct {
		before, after metav1.ObjectMeta
		want          bool
	}{
		{metav1.ObjectMeta{Generation: 1}, metav1.ObjectMeta{Generation: 2}, true},
		{metav1.ObjectMeta{Generation: 1}, metav1.ObjectMeta{Generation: 1, Finalizers: []string{"x"}}, false},
		{metav1.ObjectMeta{Generation: 1}, metav1.ObjectMeta{Generation: 1, DeletionTimestamp: &now}, true},
		{metav1.ObjectMeta{}, metav1.ObjectMeta{}, true},
	} {
		if informer.GenerationChanged(&test.before, &test.after) != test.want {
			t.Errorf("%+v", test)
		}
	}
}

func holderOf(l *coordinationv1.Lease) *corev1.ConfigMap {
	return &corev1.ConfigMap{Data: map[string]string{"holder": *l.Spec.HolderIdentity}}
}

func TestFunctionsOfTheWrongTypeAreRefused(t *testing.T) {
	client := leadertest.NewServer().Client().Leases("ns")
	_, right := informer.NewWithTransform(&coordinationv1.Lease{}, client, holderOf, informer.Self)
	_, wrong := informer.NewWithTransform(&coordinationv1.Lease{}, client, holderOf, func(*corev1.Pod) []cache.ObjectName { return nil })
	for want, source := range map[string]informer.Source[cache.ObjectName]{
		"for its keys needs *v1.Pod":  wrong,
		"its predicate needs *v1.Pod": informer.FilterUpdates(right, func(_, _ *corev1.Pod) bool { return true }),
		"needs a predicate":           informer.FilterUpdates[*corev1.Pod](right, nil),
	} {
		if _, err := informer.NewQueue(requeue.Config[cache.ObjectName]{Reconcile: idle}, source); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestATransformAppliesOnceToListsEventsAndWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWriter(t)
		w.cache, w.source = informer.NewWithTransform(&coordinationv1.Lease{}, w.api.Leases("ns"), func(l *coordinationv1.Lease) *coordinationv1.Lease {
			*l.Spec.HolderIdentity += "!"
			l.ObjectMeta = metav1.ObjectMeta{}
			return l
		}, informer.Self)
		w.write("listed")
		w.start(func(int) (requeue.Result, error) { return requeue.Result{}, nil })
		listed, written := w.cached(), w.write("watched")
		w.source.Wrote(written)
		if synctest.Wait(); listed != "listed!" || w.cached() != "watched!" || *written.Spec.HolderIdentity != "watched" {
			t.Errorf("the cache had %q and has %q; the caller has %v", listed, w.cached(), written)
		}
	})
}

// A pagedClient has 1,000 objects, and lets its first continuation expire.
type pagedClient struct{ largest, expired atomic.Int64 }

func (c *pagedClient) List(_ context.Context, opts metav1.ListOptions) (*corev1.PodList, error) {
	next, _ := strconv.Atoi(opts.Continue) // The first page has none.
	if next > 0 && c.expired.Add(1) == 1 {
		return nil, apierrors.NewResourceExpired("too old")
	}
	page := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}}
	for ; next < 1000 && (opts.Limit == 0 || len(page.Items) < int(opts.Limit)); next++ {
		page.Items = append(page.Items, corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(next)}})
	}
	if c.largest.Store(max(c.largest.Load(), int64(len(page.Items)))); next < 1000 {
		page.Continue = strconv.Itoa(next)
	}
	return page, nil
}

func (*pagedClient) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return watch.NewFake(), nil
}

// A pager answers an expiry by asking for everything, and takes the reply as whole.
func TestATransformedListIsWholeThoughItsPagesAreSmall(t *testing.T) {
	for limit, want := range map[int64]int64{0: 500, 100: 100} {
		synctest.Test(t, func(t *testing.T) {
			client := &pagedClient{}
			pods, _ := informer.NewWithTransform(&corev1.Pod{}, client, func(p *corev1.Pod) *corev1.Pod { return p }, informer.Self,
				func(opts *metav1.ListOptions) { opts.Limit = limit })
			defer informer.Start(t.Context(), pods)()
			if advance(time.Second); len(pods.GetStore().List()) != 1000 || client.largest.Load() != want {
				t.Errorf("%d objects, from pages of up to %d", len(pods.GetStore().List()), client.largest.Load())
			}
		})
	}
}

func TestCloseRemovesTheHandlersAndEndsTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := leadertest.NewServer().Client().Leases("ns")
		put(client, "a", "")
		shared := newInformer(client)
		testenv.Go(t, func(ctx context.Context) error { shared.RunWithContext(ctx); return nil })
		advance(time.Second)
		source, before := informer.Watch(shared, client, informer.Self), testenv.BubbleGoroutines()
		for range 3 {
			var runs atomic.Int32
			queue, err := informer.NewQueue(requeue.Config[cache.ObjectName]{Logger: testenv.Quiet, Reconcile: func(ctx context.Context, name cache.ObjectName) (requeue.Result, error) {
				runs.Add(1)
				return idle(ctx, name)
			}}, source)
			if err != nil {
				t.Fatal(err)
			}
			run := testenv.Go(t, queue.Run)
			advance(time.Second)
			if err := source.Close(); err != nil {
				t.Fatal(err)
			}
			for _, err := range []error{run.Wait(), queue.Run(t.Context())} {
				if !requeue.IsTerminal(err) || !strings.Contains(err.Error(), "closed") || runs.Load() != 1 {
					t.Errorf("after %d reconciles, Run returned %v", runs.Load(), err)
				}
			}
		}
		if advance(time.Second); testenv.BubbleGoroutines() != before || source.Close() != nil { // Each handler has some.
			t.Errorf("%d goroutines, from %d", testenv.BubbleGoroutines(), before)
		}
	})
}
