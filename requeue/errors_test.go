package requeue_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/requeue"
)

func ExampleTerminal() {
	invalid, cause := errors.New("invalid spec"), errors.New("no such flavor")
	fmt.Println(requeue.IsTerminal(fmt.Errorf("%w: %w", requeue.Terminal(invalid), cause)))
	fmt.Println(requeue.IsTerminal(requeue.Terminal(fmt.Errorf("%w: %w", invalid, cause))))
	// Output:
	// false
	// true
}

func TestAnErrorDecidesItsRetry(t *testing.T) {
	const backoff = time.Second
	hour, soon := requeue.RetryAfter(errBroken, time.Hour), requeue.RetryAfter(errBroken, time.Millisecond)
	pending := requeue.Pending(nil, time.Minute)
	for name, test := range map[string]struct {
		err     error
		retry   time.Duration
		pending bool
	}{
		"a delay":                   {hour, time.Hour, false},
		"no delay":                  {requeue.RetryAfter(errBroken, 0), backoff, false},
		"a plain sibling":           {errors.Join(errBroken, hour), backoff, false},
		"a nested sibling":          {fmt.Errorf("x: %w", errors.Join(hour, errors.Join(hour, errBroken))), backoff, false},
		"an aggregate":              {utilerrors.NewAggregate([]error{hour}), time.Hour, false},
		"a sibling in an aggregate": {utilerrors.NewAggregate([]error{hour, errBroken}), backoff, false},
		"a terminal aggregate":      {utilerrors.NewAggregate([]error{requeue.Terminal(errBroken)}), 0, false},
		"a sooner delay":            {errors.Join(errBroken, soon), time.Millisecond, false},
		"a terminal sibling":        {errors.Join(requeue.Terminal(errBroken), hour), time.Hour, false},
		"a sentinel and its cause":  {fmt.Errorf("%w: %w", errBroken, hour), time.Hour, false},
		"a delay for the whole":     {requeue.RetryAfter(errors.Join(errBroken, soon), time.Hour), time.Hour, false},
		"pending":                   {fmt.Errorf("x: %w", pending), time.Minute, true},
		"pending, with no delay":    {requeue.Pending(errBroken, -1), time.Second, true},
		"all pending":               {errors.Join(pending, requeue.Pending(hour, time.Second)), time.Second, true},
		"pending, and a failure":    {errors.Join(pending, errBroken), backoff, false},
		"pending, and a delay":      {errors.Join(pending, hour), time.Minute, false},
		"pending, made terminal":    {requeue.Terminal(pending), 0, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			reports := make(chan requeue.Reconciliation[string], 1)
			f := start(t, config{MinBackoff: backoff, Resync: listing("a"), Reconcile: failing(test.err), Hooks: requeue.Hooks[string]{
				Reconciled: func(r requeue.Reconciliation[string]) { reports <- r },
			}})
			least := test.retry
			if test.retry == backoff && !test.pending {
				least = backoff * 3 / 4
			}
			r := <-reports
			if r.RetryAfter < least || r.RetryAfter > test.retry || r.Pending != test.pending || (f.Status().Failing == 0) != test.pending {
				t.Errorf("%s: %+v, %+v", name, r, f.Status())
			}
		})
	}
	if requeue.RetryAfter(nil, time.Hour) != nil {
		t.Error("RetryAfter made an error of nil")
	}
}

func TestRetriesKeepToTheirRateAndNoneIsLost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rate, burst := rapid.IntRange(1, 50).Draw(t, "rate"), rapid.IntRange(1, 20).Draw(t, "burst")
		failures := rapid.SliceOfN(rapid.IntRange(0, 4), 1, 60).Draw(t, "failures")
		failure := rapid.SampledFrom([]error{errBroken, requeue.RetryAfter(errBroken, time.Minute), requeue.RetryAfter(errBroken, 1)}).Draw(t, "error")
		hang, addsLater := rapid.Bool().Draw(t, "the first retries hang"), rapid.Bool().Draw(t, "AddAfter")
		rapid.SyncTest(t, func(t *rapid.T) {
			var q *requeue.Queue[int]
			var mu sync.Mutex
			var retries []time.Time
			began, runs := time.Now(), make([]int, len(failures))
			var err error
			q, err = requeue.New(requeue.Config[int]{
				RetryRate: float64(rate), RetryBurst: burst, ResyncPeriod: -1, Logger: testenv.Quiet,
				Resync: func(context.Context) (keys []int, _ error) {
					for key := range failures {
						keys = append(keys, key)
					}
					return keys, nil
				},
				Reconcile: func(_ context.Context, key int) (requeue.Result, error) {
					mu.Lock()
					retried := runs[key] > 0
					if left := 100*time.Second - time.Since(began); retried && hang && left > 0 {
						defer time.Sleep(left)
					}
					defer mu.Unlock()
					if runs[key]++; retried {
						retries = append(retries, time.Now())
					} else if time.Since(began) > 0 {
						panic("a first run was limited")
					}
					if runs[key] <= failures[key] {
						if addsLater {
							q.AddAfter(key, time.Hour)
						}
						return requeue.Result{}, failure
					}
					return requeue.Result{}, nil
				},
			})
			if err != nil {
				t.Fatal(err)
			}
			testenv.Go(t, q.Run)
			advance(6*time.Minute + time.Duration(4*len(failures)/rate+1)*time.Second)
			mu.Lock()
			defer mu.Unlock()
			for key, n := range failures {
				if runs[key] != n+1 {
					t.Fatalf("key %d ran %d times, and failed %d", key, runs[key], n)
				}
			}
			for i := range retries {
				for j := i; j < len(retries); j++ {
					if within := retries[j].Sub(retries[i]); float64(j-i+1) > float64(burst)+within.Seconds()*float64(rate)+0.001 {
						t.Fatalf("%d retries within %v", j-i+1, within)
					}
				}
			}
		})
	})
}

func TestAnAddPassesTheRetryLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, config{Workers: 1, RetryRate: 0.01, Resync: listing("a", "b", "c"), Reconcile: failing(pendingError(time.Second))})
		advance(10 * time.Second)
		if s := f.Status(); s.Delayed != 3 || f.Len() != 3 {
			t.Errorf("%+v", s)
		}
		f.Add("c")
		f.wantRuns("c", 0, 10*time.Second)
		if all := slices.Concat(f.ran("a"), f.ran("b")); len(all) != 3 {
			t.Errorf("the others ran at %v", all)
		}
	})
}

func TestBadRetryLimitsAreRefused(t *testing.T) {
	for _, cfg := range []config{{RetryRate: -1}, {RetryRate: math.NaN()}, {RetryRate: math.Inf(1)}, {RetryRate: 1e-9}, {RetryBurst: 1}, {RetryRate: 1, RetryBurst: -1}} {
		cfg.Reconcile, cfg.Resync = failing(nil), listing()
		if _, err := requeue.New(cfg); !strings.Contains(fmt.Sprint(err), "Config.Retry") {
			t.Errorf("%v, %v: %v", cfg.RetryRate, cfg.RetryBurst, err)
		}
	}
}
