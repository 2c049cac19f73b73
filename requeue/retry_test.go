package requeue_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/requeue"
)

func TestBackoffDoublesToItsCapAndStartsAfreshAfterASuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		q := start(t, config{Resync: listing("a"), ResyncPeriod: -1, Reconcile: func(context.Context, string) (requeue.Result, error) {
			if calls++; calls == 100 {
				return requeue.Result{After: time.Second}, nil
			}
			return requeue.Result{After: time.Hour}, errBroken
		}})
		advance(2 * time.Hour)
		ran, limit, jittered := q.ran("a"), 50*time.Millisecond, false
		for i := range 110 {
			gap := ran[i+1] - ran[i]
			if i == 99 {
				limit = 50 * time.Millisecond
				continue
			}
			if gap > limit || gap < limit*3/4 {
				t.Fatalf("wait %d is %v, want just under %v", i, gap, limit)
			}
			jittered = jittered || gap != limit
			limit = min(2*limit, time.Minute)
		}
		want := requeue.Failure{Err: errBroken, Attempts: len(ran) - 100, Since: q.epoch.Add(ran[100])}
		if got := q.Failures()["a"]; got != want || !jittered {
			t.Errorf("got %+v, want %+v; jittered: %v", got, want, jittered)
		}
	})
}

func TestRetryAfterReplacesTheBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := start(t, config{Resync: listing("a"), Reconcile: failing(fmt.Errorf("wrapped: %w", pendingError(2*time.Minute)))})
		advance(5 * time.Minute)
		q.wantRuns("a", 0, 2*time.Minute, 4*time.Minute)
	})
}

func TestEveryKindOfFailureIsRetried(t *testing.T) {
	afterTimeout := func(err error) func(context.Context) error {
		return func(ctx context.Context) error {
			<-ctx.Done()
			return err
		}
	}
	for want, fail := range map[string]func(context.Context) error{
		"pending":                               func(context.Context) error { return pendingError(0) },
		"panic: broken":                         func(context.Context) error { panic(requeue.Terminal(errBroken)) },
		"nil pointer":                           func(context.Context) error { return (*fs.PathError)(nil) },
		"runtime.Goexit":                        func(context.Context) error { runtime.Goexit(); return nil },
		"broken\nbroken":                        func(context.Context) error { return errors.Join(requeue.Terminal(errBroken), errBroken) },
		"timed out after 2m0s":                  afterTimeout(nil),
		"2m0s: context deadline exceeded":       afterTimeout(context.DeadlineExceeded),
		"context deadline exceeded: was broken": afterTimeout(requeue.Terminal(fmt.Errorf("was %w", errBroken))),
	} {
		t.Run(want, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				calls := 0
				q := start(t, config{Workers: 1, MinBackoff: 5 * time.Minute, Resync: listing("a"), Reconcile: doing(func(ctx context.Context) error {
					if calls++; calls == 1 {
						return fail(ctx)
					}
					return nil
				})})
				advance(3 * time.Minute)
				if f := q.Failures()["a"]; !strings.Contains(fmt.Sprint(f.Err), want) || f.Terminal {
					t.Errorf("failure %+v", f)
				}
				advance(5 * time.Minute)
				if len(q.ran("a")) != 2 || len(q.Failures()) != 0 {
					t.Errorf("ran at %v; failures %v", q.ran("a"), q.Failures())
				}
			})
		})
	}
}

func TestTerminalKeyRestsUntilAnAddOrResyncAndIsForgottenOnceUnlisted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var unlisted atomic.Bool
		q := start(t, config{
			Reconcile: failing(fmt.Errorf("wrapped: %w", errors.Join(requeue.Terminal(errBroken), requeue.Terminal(pendingError(1))))),
			Resync: func(context.Context) ([]string, error) {
				if unlisted.Load() {
					return nil, nil
				}
				return []string{"a"}, nil
			},
		})
		advance(time.Minute)
		q.Add("a")
		advance(10 * time.Minute)
		if f := q.Failures()["a"]; !f.Terminal || f.Attempts != 3 || !errors.Is(f.Err, errBroken) || q.Len() != 0 {
			t.Errorf("failure %+v, length %d", f, q.Len())
		}
		unlisted.Store(true)
		advance(10 * time.Minute)
		q.wantRuns("a", 0, time.Minute, 10*time.Minute)
		if f := q.Failures(); len(f) != 0 {
			t.Errorf("failures %v", f)
		}
	})
}

func TestTerminalOfNilIsNil(t *testing.T) {
	if err := requeue.Terminal(nil); err != nil {
		t.Error(err)
	}
}
