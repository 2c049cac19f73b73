package informer_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader/leadertest"
	"github.com/keelson/keelson/requeue"
	"github.com/keelson/keelson/requeue/informer"
)

type testingT interface {
	testenv.Cleaner
	Fatalf(string, ...any)
}

// A writer is a queue whose reconciles of the object "a" write it.
type writer struct {
	t          testingT
	admin, api *leadertest.Client
	cache      cache.SharedIndexInformer
	source     informer.Source[cache.ObjectName]
	queue      *requeue.Queue[cache.ObjectName]
	log        testenv.Log
	began      time.Time

	mu   sync.Mutex
	runs []time.Duration
}

func newWriter(t testingT) *writer {
	server := leadertest.NewServer()
	w := &writer{t: t, admin: server.Client(), api: server.Client()}
	w.cache, w.source = informer.New(&coordinationv1.Lease{}, w.api.Leases("ns"), informer.Self)
	return w
}

// start returns when the queue is idle, and the object has yet to be made.
func (w *writer) start(reconcile func(run int) (requeue.Result, error)) {
	var err error
	w.queue, err = informer.NewQueue(requeue.Config[cache.ObjectName]{
		Workers: 1, ResyncPeriod: -1, Logger: w.log.Logger(),
		Reconcile: func(_ context.Context, name cache.ObjectName) (requeue.Result, error) {
			if name.Name != "a" {
				return requeue.Result{}, nil
			}
			w.mu.Lock()
			w.runs = append(w.runs, time.Since(w.began))
			run := len(w.runs)
			w.mu.Unlock()
			return reconcile(run)
		},
	}, w.source)
	if err != nil {
		w.t.Fatalf("%v", err)
	}
	w.t.Cleanup(informer.Start(context.Background(), w.cache))
	testenv.Go(w.t, w.queue.Run)
	advance(time.Second)
	w.began = time.Now()
}

func (w *writer) write(text string) *coordinationv1.Lease {
	put(w.admin.Leases("ns"), "a", text)
	written, _ := w.admin.Leases("ns").Get(context.Background(), "a", metav1.GetOptions{}) // Put has just made it.
	return written
}

func (w *writer) cached() string {
	obj, _, _ := w.cache.GetStore().GetByKey("ns/a")
	if lease, ok := obj.(*coordinationv1.Lease); ok {
		return *lease.Spec.HolderIdentity
	}
	return ""
}

func (w *writer) wantRuns(want ...time.Duration) {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Equal(w.runs, want) {
		w.t.Fatalf("it ran at %v, want %v\n%s", w.runs, want, &w.log)
	}
}

func TestAnEchoCutsNothingShortAndTheNextRunSeesTheWrite(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		millis := func(label string, most int) time.Duration {
			return time.Duration(rapid.IntRange(0, most).Draw(t, label)) * 100 * time.Millisecond
		}
		lag, beforeCall, afterCall, delay := millis("lag", 20), millis("before the call", 10), millis("after it", 10), millis("delay", 20)+time.Millisecond
		kind := rapid.SampledFrom([]string{"retry", "After", "pending", "terminal"}).Draw(t, "kind")
		writes, filtered := rapid.IntRange(1, 3).Draw(t, "writes"), rapid.Bool().Draw(t, "filtered")
		rapid.SyncTest(t, func(t *rapid.T) {
			w := newWriter(t)
			if filtered {
				w.source = informer.FilterUpdates(w.source, func(_, _ *coordinationv1.Lease) bool { return false })
			}
			const rounds = 3
			last, stale := "new", false
			w.start(func(run int) (requeue.Result, error) {
				if stale = stale || w.cached() != last; run > rounds {
					return requeue.Result{}, nil
				}
				var written []*coordinationv1.Lease
				for i := range writes {
					last = fmt.Sprint(run, i)
					written = append(written, w.write(last))
				}
				advanceAlone(beforeCall)
				for _, obj := range written {
					w.source.Wrote(obj)
				}
				advanceAlone(afterCall)
				return requeue.Result{After: delay}, map[string]error{
					"retry": requeue.RetryAfter(errBroken, delay), "pending": requeue.Pending(nil, delay), "terminal": requeue.Terminal(errBroken),
				}[kind]
			})
			w.api.LagWatches(lag)
			w.write(last)
			advance(20 * time.Second)

			want := []time.Duration{lag}
			for i := 1; i <= rounds && kind != "terminal"; i++ {
				want = append(want, want[i-1]+max(lag, beforeCall+afterCall+delay))
			}
			if w.wantRuns(want...); stale {
				t.Fatal("a reconcile did not see the write of the one before")
			}
		})
	})
}

var errBroken = errors.New("broken")

func advanceAlone(d time.Duration) {
	if d > 0 {
		time.Sleep(d)
	}
}

// A patch that changes nothing returns the version of somebody else's change.
func TestAChangeThatIsTakenForAnEchoIsNotLost(t *testing.T) {
	for _, err := range []error{nil, requeue.Terminal(errBroken), requeue.RetryAfter(errBroken, time.Hour)} {
		for _, lag := range []time.Duration{0, 2 * time.Second} {
			synctest.Test(t, func(t *testing.T) {
				w := newWriter(t)
				w.start(func(run int) (requeue.Result, error) {
					if run == 1 {
						w.source.Wrote(w.write("foreign"))
						time.Sleep(time.Second)
					}
					return requeue.Result{After: time.Hour}, err
				})
				w.api.LagWatches(lag)
				w.write("new")
				advance(10 * time.Minute)
				w.wantRuns(lag, lag+max(lag, time.Second)+time.Minute)
			})
		}
	}
}

func TestWritesThatKeepComingDoNotHoldAKeyForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWriter(t)
		w.source = informer.FilterUpdates(w.source, func(_, _ *coordinationv1.Lease) bool { return false })
		w.start(func(int) (requeue.Result, error) { return requeue.Result{}, nil })
		w.write("new")
		synctest.Wait()
		w.api.LagWatches(3 * time.Second)
		for i := range 20 {
			if w.source.Wrote(w.write(fmt.Sprint(i))); i == 0 {
				w.queue.Add(cache.NewObjectName("ns", "a"))
			}
			advance(time.Second)
		}
		w.wantRuns(0, 3*time.Second)
	})
}

func TestOtherChangesStillCutABackoffShort(t *testing.T) {
	for _, foreign := range []string{"before the write", "before the call", "after the call", "many", "later"} {
		synctest.Test(t, func(t *testing.T) {
			w := newWriter(t)
			at := func(now string) {
				if now == foreign {
					w.write("foreign")
				}
				time.Sleep(time.Second)
			}
			w.start(func(run int) (requeue.Result, error) {
				if run > 1 {
					return requeue.Result{}, nil
				}
				for i := 0; foreign == "many" && i < 40; i++ {
					w.write(fmt.Sprint(i))
				}
				at("before the write")
				written := w.write("own")
				at("before the call")
				w.source.Wrote(written)
				at("after the call")
				return requeue.Result{}, requeue.RetryAfter(errBroken, time.Hour)
			})
			w.write("new")
			advance(3 * time.Second)
			at("later")
			w.wantRuns(0, 3*time.Second)
		})
	}
}

// The keys of the old object and of the new are the same, and a reconcile begins between the two.
func TestOneUpdateGivesOneRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWriter(t)
		w.cache, w.source = informer.New(&coordinationv1.Lease{}, w.api.Leases("ns"), func(obj metav1.Object) []cache.ObjectName {
			time.Sleep(time.Second)
			return informer.Self(obj)
		})
		w.start(func(int) (requeue.Result, error) {
			time.Sleep(2 * time.Second)
			return requeue.Result{}, requeue.RetryAfter(errBroken, time.Hour)
		})
		for _, text := range []string{"new", "changed"} {
			w.write(text)
			advance(10 * time.Second)
		}
		w.wantRuns(time.Second, 11*time.Second)
	})
}

func TestAnEchoWakesAKeyThatHasNothingPlanned(t *testing.T) {
	for _, lag := range []time.Duration{0, time.Second} {
		synctest.Test(t, func(t *testing.T) {
			w := newWriter(t)
			w.start(func(run int) (requeue.Result, error) {
				if run == 1 {
					w.source.Wrote(w.write("own"))
					time.Sleep(time.Millisecond)
				}
				return requeue.Result{}, nil
			})
			w.api.LagWatches(lag)
			w.write("new")
			advance(5 * time.Second)
			w.wantRuns(lag, lag+max(lag, time.Millisecond))
		})
	}
}

func TestTheWaitForAWriteEndsAndHoldsNoWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWriter(t)
		w.start(func(run int) (requeue.Result, error) {
			if run > 1 {
				return requeue.Result{}, nil
			}
			w.source.Wrote(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "a", ResourceVersion: "999"}})
			return requeue.Result{}, errBroken
		})
		w.write("new")
		advance(time.Second)
		w.queue.Add(cache.NewObjectName("ns", "a"))
		if synctest.Wait(); w.queue.Status().Delayed != 1 || w.queue.Status().Active != 0 {
			t.Errorf("%+v", w.queue.Status())
		}
		advance(15 * time.Second)
		if w.wantRuns(0, 10*time.Second); w.log.Count("the cache lacks a write") != 1 {
			t.Errorf("the log is:\n%s", &w.log)
		}
	})
}

func TestWritesThatChangeNothingOrFailAreNotWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWriter(t)
		w.source.Wrote(&coordinationv1.Lease{}) // There is no queue yet.
		first := make(chan *coordinationv1.Lease, 1)
		w.start(func(run int) (requeue.Result, error) {
			if run > 1 {
				return requeue.Result{}, nil
			}
			for _, obj := range []metav1.Object{<-first, nil, (*coordinationv1.Lease)(nil), &coordinationv1.Lease{}} {
				w.source.Wrote(obj)
			}
			return requeue.Result{After: time.Second}, nil
		})
		first <- w.write("new")
		advance(5 * time.Second)
		w.wantRuns(0, time.Second)
	})
}
