package leader_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/requeue"
)

// operate starts the replica with a queue as its work.
func (r *replica) operate(cfg requeue.Config[string]) *requeue.Queue[string] {
	cfg.Logger = testenv.Quiet
	q, err := requeue.New(cfg)
	if err != nil {
		r.cluster.t.Fatalf("%v", err)
	}
	r.startWith(q.Run)
	return q
}

func eightKeys(context.Context) ([]string, error) { return strings.Split("abcdefgh", ""), nil }

func TestAfterALongPartitionOneReplicaWorksOnEveryKey(t *testing.T) {
	for _, winner := range []string{"the standby", "the same replica"} {
		t.Run(winner+" wins", func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				var mu sync.Mutex
				var hang atomic.Bool
				runs := map[*replica]map[string]int{}
				operate := func(r *replica) *requeue.Queue[string] {
					runs[r] = map[string]int{}
					return r.operate(requeue.Config[string]{Workers: 2, Resync: eightKeys, ResyncPeriod: -1,
						Reconcile: func(ctx context.Context, key string) (requeue.Result, error) {
							if hang.Load() {
								<-ctx.Done()
								time.Sleep(time.Second)
								return requeue.Result{After: 20 * time.Minute}, nil // A late requeue.
							}
							mu.Lock()
							defer mu.Unlock()
							runs[r][key]++
							return requeue.Result{After: time.Minute}, nil
						},
					})
				}
				a, b := c.replica(skipHold), c.replica()
				queue := operate(a)
				operate(b)
				advance(time.Minute - time.Second)

				hang.Store(true)
				a.api.BlackHole()
				b.api.BlackHole()
				if advance(2 * time.Second); queue.Status().Active != 2 {
					t.Fatalf("status %+v", queue.Status())
				}
				if advance(15 * time.Minute); queue.Len() != 0 {
					t.Fatalf("a deposed queue holds %d keys", queue.Len())
				}
				hang.Store(false)
				first, second := a, b
				if winner == "the standby" {
					first, second = b, a
				}
				first.api.Heal()
				advance(leaseDuration)
				second.api.Heal()

				mu.Lock()
				clear(runs[a])
				clear(runs[b])
				mu.Unlock()
				advance(30 * time.Minute)
				if got := slices.Collect(maps.Values(runs[first])); !slices.Equal(got, slices.Repeat([]int{30}, 8)) || len(runs[second]) != 0 {
					t.Errorf("the winner ran %v, the other %v", runs[first], runs[second])
				}
			})
		})
	}
}

// A world has wanted and actual values. Its operator keeps a baseline of what it
// last saw, which is only right within one term.
type world struct {
	mu             sync.Mutex
	wanted, actual map[string]int
}

func (w *world) operator() requeue.Config[string] {
	var baseline map[string]int
	return requeue.Config[string]{
		Resync: func(context.Context) ([]string, error) {
			w.mu.Lock()
			defer w.mu.Unlock()
			baseline = maps.Clone(w.actual)
			return slices.AppendSeq(slices.Collect(maps.Keys(w.wanted)), maps.Keys(w.actual)), nil
		},
		Reconcile: func(_ context.Context, key string) (requeue.Result, error) {
			w.mu.Lock()
			defer w.mu.Unlock()
			if value, ok := w.wanted[key]; !ok {
				delete(w.actual, key)
			} else if baseline[key] != value {
				w.actual[key], baseline[key] = value, value
			}
			return requeue.Result{}, nil
		},
	}
}

func (w *world) want(values map[string]int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wanted = values
}

func (w *world) check(t *testing.T) {
	t.Helper()
	if !maps.Equal(w.actual, w.wanted) {
		t.Fatalf("have %v, want %v", w.actual, w.wanted)
	}
}

func TestChangesAndDeletionsWhileNobodyLeadsAreHandled(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		w := &world{wanted: map[string]int{"changed": 1, "deleted": 1}, actual: map[string]int{}}
		a := c.replica(skipHold)
		queue := a.operate(w.operator())
		w.check(t)
		a.api.BlackHole()
		advance(renewDeadline)
		w.want(map[string]int{"changed": 2})
		queue.Add("changed")
		queue.Add("deleted")
		a.api.Heal()
		advance(leaseDuration)
		w.check(t)
	})
}

func TestReturningLeaderRebuildsItsBaseline(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		w := &world{wanted: map[string]int{"key": 1}, actual: map[string]int{}}
		a, b := c.replica(skipHold), c.replica()
		a.operate(w.operator())
		b.operate(w.operator())
		a.api.BlackHole()
		w.want(map[string]int{"key": 2})
		advance(leaseDuration)
		w.check(t)
		a.api.Heal()
		advance(leaseDuration)
		w.want(map[string]int{"key": 1}) // What a believes it has already written.
		b.stop()
		w.check(t)
	})
}

func TestInnermostStuckReportSurvives(t *testing.T) {
	for name, queueStopTimeout := range map[string]time.Duration{
		"the queue gives up first": time.Second, "both at once": stopTimeout, "the elector gives up first": time.Minute,
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				q, err := requeue.New(requeue.Config[string]{Workers: 1, StopTimeout: queueStopTimeout, Resync: eightKeys,
					Reconcile: func(ctx context.Context, _ string) (requeue.Result, error) {
						return requeue.Result{}, ignoreCancellation(t.Context().Done())(ctx)
					},
				})
				if err != nil {
					t.Fatal(err)
				}
				a := c.replica(skipHold).startWith(func(ctx context.Context) error {
					g, ctx := errgroup.WithContext(ctx) // Keeps only its first error.
					g.Go(func() error { return q.Run(ctx) })
					g.Go(func() error { <-ctx.Done(); return ctx.Err() })
					return g.Wait()
				})
				err = a.run.Stop()
				if !errors.Is(err, leader.ErrStuck) || !strings.Contains(fmt.Sprint(err), `the reconcile of "a"`) || c.holder() == "" {
					t.Errorf("the holder is %q, and Run returned %v", c.holder(), err)
				}
			})
		})
	}
}

// A timer that is not stopped stays reachable from the runtime, so the heap
// would show that too.
func TestNothingGrowsOverAThousandTerms(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		var terms atomic.Int64
		a := c.replica(skipHold, func(cfg *leader.Config) {
			cfg.Logger, cfg.Hooks.TermStarted = testenv.Quiet, func(leader.TermStart) { terms.Add(1) }
		})
		queue := a.operate(requeue.Config[string]{Resync: eightKeys, Reconcile: func(ctx context.Context, _ string) (requeue.Result, error) {
			return requeue.Result{After: 1000 * time.Hour}, request(ctx, a.Fence(accepting), "PUT")
		}})
		churn := func(n int) (goroutines int, heap int64) {
			for i := range n {
				switch i % 100 {
				case 0:
					a.stop()
					a.startWith(queue.Run)
				case 1, 2, 3:
					a.api.BlackHole()
					advance(renewDeadline)
					a.api.Heal()
					advance(leaseDuration)
				default:
					c.deleteLease()
				}
				advance(retryPeriod)
			}
			return testenv.BubbleGoroutines(), testenv.LiveHeap()
		}
		goroutines, heap := churn(300)
		terms.Store(0)
		goroutinesAfter, heapAfter := churn(1000)
		if terms.Load() != 1000 || goroutinesAfter > goroutines || heapAfter-heap > 50_000 {
			t.Errorf("over %d terms: goroutines from %d to %d, heap from %d to %d", terms.Load(), goroutines, goroutinesAfter, heap, heapAfter)
		}
	})
}
