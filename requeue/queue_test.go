package requeue_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/keelson/keelson/internal/termcheck"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/requeue"
)

func TestNewNamesTheBadField(t *testing.T) {
	for want, spoil := range map[string]func(*config){
		"Config.Reconcile":       func(c *config) { c.Reconcile = nil },
		"Config.Resync":          func(c *config) { c.Resync = nil },
		"Config.Workers (-1)":    func(c *config) { c.Workers = -1 },
		"from 0 to 10000":        func(c *config) { c.Workers = 10_001 },
		"Config.MinBackoff (-":   func(c *config) { c.MinBackoff = -1 },
		"Config.MaxBackoff (-":   func(c *config) { c.MaxBackoff = -1 },
		"exceed MaxBackoff (1s)": func(c *config) { c.MinBackoff, c.MaxBackoff = time.Minute, time.Second },
	} {
		cfg := config{Reconcile: failing(nil), Resync: listing()}
		spoil(&cfg)
		if _, err := requeue.New(cfg); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestEverythingGoesWhenRunEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stops := make(chan requeue.Stop, 2)
		q := build(t, config{
			Workers: 1, MinBackoff: time.Hour, Hooks: requeue.Hooks[string]{Stopped: func(s requeue.Stop) { stops <- s }},
			Reconcile: func(_ context.Context, key string) (requeue.Result, error) {
				if key == "failing" {
					return requeue.Result{}, errBroken
				}
				time.Sleep(time.Second)
				return requeue.Result{After: time.Second}, nil
			},
		})
		q.Add("before")
		q.start()
		q.Add("failing")
		q.Add("in flight")
		q.Add("ready")
		q.AddAfter("delayed", time.Minute)
		synctest.Wait()
		if got, want := q.Status(), (requeue.Status{Running: true, Synced: q.epoch, Ready: 1, Delayed: 2, Active: 1, Failing: 1}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}

		q.run.Cancel()
		q.Add("draining")
		if q.Len() != 0 || len(q.Failures()) != 0 || q.Status() != (requeue.Status{}) {
			t.Errorf("just after cancellation: %+v", q.Status())
		}
		if err := q.run.Wait(); err != nil {
			t.Fatal(err)
		}
		if stop := <-stops; stop.Dropped < 3 || stop.Drain != time.Second {
			t.Errorf("stopped with %+v", stop)
		}
		q.Add("between")
		q.start()
		advance(2 * time.Hour)
		if got := q.sequence(); !slices.Equal(got, []string{"failing", "in flight"}) {
			t.Errorf("ran %q", got)
		}
	})
}

func TestAddsWaitForTheFirstResyncWhichIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q *fixture
		calls := 0
		q = build(t, config{Resync: func(ctx context.Context) ([]string, error) {
			switch calls++; calls {
			case 1:
				q.Add("added")
				q.Add("both")
				return []string{"partial"}, requeue.Terminal(errBroken)
			case 2:
				panic("bug")
			case 3:
				<-ctx.Done()
				return []string{"partial"}, nil
			}
			return []string{"listed", "both"}, nil
		}})
		q.start()
		advance(time.Minute)
		if s := q.Status(); !s.Synced.IsZero() || s.Ready != 2 || !strings.Contains(fmt.Sprint(s.Err), "panic: bug") || len(q.sequence()) > 0 {
			t.Fatalf("status %+v, ran %q", s, q.sequence())
		}
		advance(2 * time.Minute)
		if got := slices.Sorted(slices.Values(q.sequence())); !slices.Equal(got, []string{"added", "both", "listed"}) || q.Status().Err != nil {
			t.Errorf("status %+v, ran %q", q.Status(), got)
		}
	})
}

func TestResyncPeriod(t *testing.T) {
	for period, want := range map[time.Duration][]time.Duration{
		0:                {0, 10 * time.Minute, 20 * time.Minute},
		15 * time.Minute: {0, 15 * time.Minute},
		-1:               {0},
	} {
		synctest.Test(t, func(t *testing.T) {
			q := start(t, config{Resync: listing("a"), ResyncPeriod: period})
			advance(25 * time.Minute)
			q.wantRuns("a", want...)
		})
	}
}

func TestAddsDuringARunGiveOneMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := start(t, config{Reconcile: taking(time.Second), Resync: listing("a")})
		for range 100 {
			q.Add("a")
		}
		advance(time.Minute)
		q.wantRuns("a", 0, time.Second)
	})
}

func TestEarliestRequestWins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := start(t, config{})
		for _, delay := range []time.Duration{time.Minute, time.Second, time.Hour} {
			q.AddAfter("delayed", delay)
		}
		q.AddAfter("hurried", time.Minute)
		q.AddAfter("hurried", -1)
		q.AddAfter("far off", math.MaxInt64)
		advance(2 * time.Hour)
		q.wantRuns("delayed", time.Second)
		q.wantRuns("hurried", 0)
		q.wantRuns("far off")
	})
}

func TestAllWorkersServeABurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := start(t, config{Reconcile: taking(time.Second), Workers: 300})
		for i := range 1000 {
			q.AddAfter(fmt.Sprint(i), time.Minute)
		}
		advance(time.Minute)
		if s := q.Status(); s.Active != 300 || s.Ready != 700 {
			t.Errorf("status %+v", s)
		}
	})
}

func TestAddsOvertakeAResyncWithoutStarvingIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := start(t, config{Workers: 1, Reconcile: taking(time.Second), Resync: listing("r1", "r2", "r3", "R4")})
		q.Add("R4")
		for _, key := range "abcdefghijklmnop" {
			q.Add(string(key))
		}
		advance(time.Minute)
		if got, want := strings.Join(q.sequence(), " "), "r1 R4 a b c d e f r2 g h i j k l m r3 n o p"; got != want {
			t.Errorf("ran %s\nwant %s", got, want)
		}
	})
}

// A frozenTerm has expired without its timer noticing, as after a pause.
type frozenTerm struct{ expired atomic.Bool }

func (t *frozenTerm) Check() error {
	if t.expired.Load() {
		return errBroken
	}
	return nil
}

func TestNothingStartsInAnExpiredTerm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, term := build(t, config{Workers: 1, Reconcile: taking(time.Second), Resync: listing("a", "b")}), &frozenTerm{}
		run := testenv.Go(t, func(ctx context.Context) error { return q.Run(termcheck.With(ctx, term)) })
		synctest.Wait()
		term.expired.Store(true)
		if advance(time.Second); !run.Returned() {
			t.Fatal("Run has not returned")
		}
		if err := run.Wait(); err != nil {
			t.Error(err)
		}
		q.wantRuns("b")
	})
}

func TestOnlyOneRunAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := start(t, config{})
		if err := q.Run(t.Context()); err == nil {
			t.Error("a second Run succeeded")
		}
		q.Add("a")
		q.wantRuns("a", 0)
	})
}

func TestHooksDescribeTheWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reconciled, resynced := make(chan requeue.Reconciliation[string], 9), make(chan requeue.Resync, 9)
		var q *fixture
		q = build(t, config{
			Workers: 1,
			Resync: func(context.Context) ([]string, error) {
				time.Sleep(time.Second)
				return []string{"good", "bad"}, nil
			},
			Reconcile: func(_ context.Context, key string) (requeue.Result, error) {
				time.Sleep(2 * time.Second)
				return requeue.Result{}, map[string]error{"bad": pendingError(time.Hour)}[key]
			},
			Hooks: requeue.Hooks[string]{
				Resynced: func(e requeue.Resync) { resynced <- e },
				Reconciled: func(e requeue.Reconciliation[string]) {
					q.AddAfter("no lock is held", time.Hour)
					reconciled <- e
				},
			},
		})
		q.start()
		if got := <-resynced; got != (requeue.Resync{Keys: 2, Duration: time.Second}) {
			t.Errorf("resynced %+v", got)
		}
		if diff := cmp.Diff([]requeue.Reconciliation[string]{<-reconciled, <-reconciled}, []requeue.Reconciliation[string]{
			{Key: "good", Duration: 2 * time.Second},
			{Key: "bad", Waited: 2 * time.Second, Duration: 2 * time.Second, Err: pendingError(time.Hour), RetryAfter: time.Hour},
		}, cmpopts.EquateErrors()); diff != "" {
			t.Error(diff)
		}
	})
}

func TestErrorAfterCancellationIsLoggedAndDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := start(t, config{Resync: listing("a"), Reconcile: doing(func(ctx context.Context) error {
			<-ctx.Done()
			return errors.New("half done")
		})})
		if err := q.run.Stop(); err != nil || q.log.Count("half done") != 1 || q.log.Count("retried") != 0 {
			t.Errorf("Run returned %v\n%s", err, &q.log)
		}
	})
}

func TestQueueIsEmptyOnceItsTermHasExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, term := build(t, config{}), &frozenTerm{}
		testenv.Go(t, func(ctx context.Context) error { return q.Run(termcheck.With(ctx, term)) })
		synctest.Wait()
		q.AddAfter("a", time.Hour)
		before := q.Len()
		if term.expired.Store(true); before != 1 || q.Len() != 0 {
			t.Errorf("the length was %d, and is %d", before, q.Len())
		}
	})
}

// The worker races with Run for the next key, hence the rounds.
func TestNothingStartsAfterCancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 100 {
			ctx, cancel := context.WithCancel(t.Context())
			q := build(t, config{Workers: 1, Resync: listing("a", "b"), Reconcile: doing(func(context.Context) error {
				cancel()
				return nil
			})})
			if err := q.Run(ctx); err != nil {
				t.Fatal(err)
			}
			q.wantRuns("b")
		}
	})
}

func TestFourWorkersByDefaultAndNoAddWaitsForThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := start(t, config{Reconcile: taking(time.Second)})
		for i := range 5000 {
			q.Add(fmt.Sprint(i))
		}
		synctest.Wait()
		if s := q.Status(); s.Active != 4 || s.Ready != 4996 || time.Since(q.epoch) != 0 {
			t.Errorf("after %v: %+v", time.Since(q.epoch), s)
		}
	})
}
