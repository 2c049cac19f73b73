package requeue_test

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/slots"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/internal/testing/testleader"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/requeue"
)

// A key's ShardKey is its first letter.
func firstLetter(key string) string { return key[:1] }

func slotsOf(letter string) slots.Set {
	return slots.Where(func(slot uint8) bool { return slot == slots.Of(letter) })
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// TestQueueUnderRandomMoves checks a queue against the keys that it owes a reconcile: those that
// were added, or listed, while their slots were its own. It runs no other, but to retry a failure.
func TestQueueUnderRandomMoves(t *testing.T) {
	letters := []string{"a", "b", "c"}
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			var mu sync.Mutex
			gained := map[string]time.Time{} // the letters that it has, and since when
			owed := map[string]bool{}
			var synced time.Time // when the last successful Resync began
			var failing bool
			list := func(suffix string) func(context.Context) ([]string, error) {
				return func(context.Context) ([]string, error) {
					began := time.Now()
					time.Sleep(time.Second)
					mu.Lock()
					defer mu.Unlock()
					if failing {
						return nil, errors.New("down")
					}
					if suffix == "-listed" {
						synced = began
					}
					return []string{"a" + suffix, "b" + suffix, "c" + suffix}, nil
				}
			}
			runs := map[string]int{}
			queue, err := requeue.New(requeue.Config[string]{
				ShardKey: firstLetter, Resync: list("-listed"), ExtraResync: list("-extra"), ResyncPeriod: -1, StartTimeout: -1,
				Workers: 2, MaxBackoff: time.Second, RetryRate: 2, Logger: testenv.Quiet,
				Reconcile: func(ctx context.Context, key string) (requeue.Result, error) {
					mu.Lock()
					if since, ours := gained[firstLetter(key)]; !ours || synced.Before(since) {
						t.Errorf("%s ran; its slot is ours: %v, since %v, and the last Resync began at %v", key, ours, since, synced)
					}
					delete(owed, key)
					runs[key]++
					fails := failing
					owed[key] = fails
					mu.Unlock()
					time.Sleep(300 * time.Millisecond)
					if fails {
						return requeue.Result{}, errors.New("down")
					}
					return requeue.Result{}, leader.Check(ctx)
				},
			})
			if err != nil {
				t.Fatal(err)
			}
			_, table := testleader.Member(t, queue.Run)
			letter := func(t *rapid.T) string { return rapid.SampledFrom(letters).Draw(t, "letter") }
			locked := func(f func(*rapid.T)) func(*rapid.T) {
				return func(t *rapid.T) {
					defer synctest.Wait()
					mu.Lock()
					defer mu.Unlock()
					f(t)
				}
			}
			gain := func(l string) {
				if busy, _ := table.Busy(); !busy.Has(slots.Of(l)) {
					table.Gain(slotsOf(l), 1)
					gained[l], owed[l+"-listed"], owed[l+"-extra"] = time.Now(), true, true
				}
			}
			t.Repeat(map[string]func(*rapid.T){
				"wait": func(t *rapid.T) {
					pass(time.Duration(rapid.IntRange(1, 15).Draw(t, "tenths")) * 100 * time.Millisecond)
				},
				"gain": locked(func(t *rapid.T) { gain(letter(t)) }),
				"lose": locked(func(t *rapid.T) {
					l := letter(t)
					table.Lose(slotsOf(l), leader.ErrDeposed)
					delete(gained, l)
					maps.DeleteFunc(owed, func(key string, _ bool) bool { return firstLetter(key) == l })
				}),
				"add": locked(func(t *rapid.T) {
					l := letter(t)
					key := l + rapid.SampledFrom([]string{"-listed", "-added"}).Draw(t, "key")
					_, owed[key] = gained[l]
					queue.AddAfter(key, time.Duration(rapid.IntRange(0, 1).Draw(t, "delay"))*time.Second)
				}),
				"fail": locked(func(t *rapid.T) { failing = rapid.Bool().Draw(t, "failing") }),
			})

			locked(func(*rapid.T) { failing = false })(t)
			pass(time.Minute)
			locked(func(t *rapid.T) {
				for key, owes := range owed {
					if owes {
						t.Errorf("%s was lost", key)
					}
				}
				if s := queue.Status(); s.Ready+s.Delayed+s.Active+s.Failing > 0 || s.Waiting != nil {
					t.Errorf("in the end: %+v", s)
				}
				clear(runs)
				table.Gain(slotsOf("z"), 1)
			})(t)
			pass(time.Minute)
			if locked(func(*rapid.T) {})(t); len(runs) > 0 {
				t.Errorf("a gain disturbed %v", runs)
			}
		})
	})
}

func TestLostSlotsKeysAreDroppedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue, err := requeue.New(requeue.Config[string]{
			ShardKey: firstLetter, Logger: testenv.Quiet, MinBackoff: time.Hour,
			Resync:    func(context.Context) ([]string, error) { return []string{"a1", "a2", "b1"}, nil },
			Reconcile: func(context.Context, string) (requeue.Result, error) { return requeue.Result{}, errors.New("no") },
		})
		if err != nil {
			t.Fatal(err)
		}
		_, table := testleader.Member(t, queue.Run)
		table.Gain(slots.Every, 1)
		synctest.Wait()
		table.Lose(slotsOf("a"), leader.ErrDeposed)
		queue.Add("a3")
		if synctest.Wait(); queue.Len() != 1 || len(queue.Failures()) != 1 || queue.Failures()["b1"].Attempts != 1 {
			t.Errorf("it has %d keys, and the failures %v", queue.Len(), queue.Failures())
		}
	})
}

func TestGainsDoNotPutOffTheNextResync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs atomic.Int32
		queue, err := requeue.New(requeue.Config[string]{
			ShardKey: firstLetter, ResyncPeriod: time.Minute,
			Resync: func(context.Context) ([]string, error) { return []string{"a"}, nil },
			Reconcile: func(context.Context, string) (requeue.Result, error) {
				runs.Add(1)
				return requeue.Result{}, nil
			},
		})
		if err != nil {
			t.Fatal(err)
		}
		_, table := testleader.Member(t, queue.Run)
		table.Gain(slotsOf("a"), 1)
		for range 10 {
			pass(25 * time.Second)
			table.Lose(slotsOf("b"), leader.ErrDeposed)
			table.Gain(slotsOf("b"), 1)
		}
		if synctest.Wait(); runs.Load() != 1+4 {
			t.Errorf("%d runs in 250s", runs.Load())
		}
	})
}

func TestGainCutsTheBackoffOfAResyncShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var down, reconciled atomic.Bool
		queue, err := requeue.New(requeue.Config[string]{
			ShardKey: firstLetter, MinBackoff: time.Hour, MaxBackoff: time.Hour, Logger: testenv.Quiet,
			Resync: func(context.Context) ([]string, error) {
				return []string{"a"}, map[bool]error{true: errors.New("the cloud is down")}[down.Load()]
			},
			Reconcile: func(context.Context, string) (requeue.Result, error) {
				reconciled.Store(true)
				return requeue.Result{}, nil
			},
		})
		if err != nil {
			t.Fatal(err)
		}
		_, table := testleader.Member(t, queue.Run)
		pass(time.Minute)
		down.Store(true)
		pass(10 * time.Minute)
		down.Store(false)
		table.Gain(slotsOf("a"), 1)
		if synctest.Wait(); !reconciled.Load() {
			t.Errorf("%+v", queue.Status())
		}
	})
}

func TestMemberWhoseGainedSlotsCannotStartStepsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var down atomic.Bool
		queue, err := requeue.New(requeue.Config[string]{
			ShardKey: firstLetter, Logger: testenv.Quiet,
			Resync: func(context.Context) ([]string, error) {
				return nil, map[bool]error{true: errors.New("the cloud is down")}[down.Load()]
			},
			Reconcile: func(context.Context, string) (requeue.Result, error) { return requeue.Result{}, nil },
		})
		if err != nil {
			t.Fatal(err)
		}
		l, table := testleader.Member(t, queue.Run)
		pass(time.Hour)
		down.Store(true)
		table.Gain(slotsOf("a"), 1)
		pass(2*time.Minute - 1)
		const want = "1 slots have had no successful Resync since they were gained: the cloud is down"
		if s := l.Status(); !s.Leading || s.Waiting == nil || s.Waiting.Error() != want {
			t.Fatalf("%+v", s)
		}
		if pass(1); !errors.Is(l.Status().Waiting, leader.ErrSteppedDown) || !strings.Contains(l.Status().Waiting.Error(), want) {
			t.Errorf("%+v", l.Status())
		}
	})
}
