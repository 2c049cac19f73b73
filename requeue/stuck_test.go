package requeue_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/requeue"
)

func deadlock(t *testing.T) error {
	t.Helper()
	<-t.Context().Done()
	return nil
}

func (f *fixture) wantStuck(at time.Duration, mentions ...string) {
	f.t.Helper()
	err := f.run.Wait()
	if !errors.Is(err, requeue.ErrStuck) || !errclass.IsTerminal(err) || time.Since(f.epoch) != at {
		f.t.Fatalf("after %v, Run returned %v", time.Since(f.epoch), err)
	}
	for _, text := range mentions {
		if !strings.Contains(err.Error(), text) {
			f.t.Errorf("the report lacks %q: %v", text, err)
		}
	}
	if again := f.Run(context.Background()); !errors.Is(again, requeue.ErrStuck) {
		f.t.Errorf("a later Run returned %v", again)
	}
}

func TestSilentDeadlockIsReportedWithItsKeyAndStack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := start(t, config{Reconcile: doing(func(context.Context) error { return deadlock(t) })})
		advance(7 * time.Second)
		q.Add("bad\nkey")
		q.wantStuck(7*time.Second+2*time.Minute+stopTimeout, `"bad\nkey"`, "timed out", "requeue_test.deadlock")
	})
}

func TestStuckHookIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := start(t, config{Resync: listing("a"), Hooks: requeue.Hooks[string]{
			Reconciled: func(requeue.Reconciliation[string]) { _ = deadlock(t) },
		}})
		q.wantStuck(2*time.Minute+stopTimeout, `"a"`, "requeue_test.deadlock")
	})
}

func TestReportThatAReconcileSwallowsIsStillReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := build(t, config{Resync: listing("inner"), Reconcile: failing(requeue.ErrStuck)})
		q := start(t, config{Resync: listing("a"), Reconcile: doing(func(ctx context.Context) error {
			_ = inner.Run(ctx)
			return nil
		})})
		q.run.Cancel()
		q.wantStuck(0)
	})
}

func TestStuckResyncIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := start(t, config{Timeout: time.Second, Resync: func(context.Context) ([]string, error) { return nil, deadlock(t) }})
		q.wantStuck(2*time.Minute+stopTimeout, "Resync is still running", "requeue_test.deadlock")
	})
}

func TestWorkThatIgnoresCancellationIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := start(t, config{
			Workers: 9, Timeout: -1, Resync: listing("a", "b", "c", "d", "e", "f"),
			Reconcile: doing(func(context.Context) error { return deadlock(t) }),
		})
		advance(time.Hour)
		q.run.Cancel()
		q.wantStuck(time.Hour+stopTimeout, "the reconcile of", "was cancelled", "requeue_test.deadlock", "2 more calls")
	})
}

func TestReportFromInsideAReconcileEndsRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := start(t, config{Resync: listing("a"), Reconcile: failing(fmt.Errorf("inner: %w", requeue.ErrStuck))})
		q.wantStuck(0, "inner")
	})
}

func TestSlowWorkIsNotStuck(t *testing.T) {
	for name, cfg := range map[string]config{
		"back within StopTimeout": {Reconcile: taking(2*time.Minute + stopTimeout - 1), MinBackoff: 24 * time.Hour},
		"no Timeout":              {Reconcile: taking(time.Hour), Timeout: -1},
		"no StopTimeout":          {Reconcile: taking(time.Hour), StopTimeout: -1, MinBackoff: 24 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cfg.Resync, cfg.ResyncPeriod = listing("a"), -1
				q := start(t, cfg)
				advance(2 * time.Hour)
				if q.run.Returned() {
					t.Fatal(q.run.Wait())
				}
			})
		})
	}
}

func TestReportJoinedWithOtherErrorsEndsRun(t *testing.T) {
	joined := errors.Join(errBroken, requeue.ErrStuck)
	for name, cfg := range map[string]config{
		"from Reconcile": {Resync: listing("a"), Reconcile: failing(joined)},
		"from Resync":    {Resync: func(context.Context) ([]string, error) { return nil, joined }},
	} {
		synctest.Test(t, func(t *testing.T) {
			q := start(t, cfg)
			if returned, err := q.run.Returned(), q.run.Stop(); !returned || !errors.Is(err, requeue.ErrStuck) {
				t.Errorf("%s: Run had returned: %v, and gave %v", name, returned, err)
			}
		})
	}
}

func TestNegativeStopTimeoutDrainsForever(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := start(t, config{StopTimeout: -1, Resync: listing("a"), Reconcile: taking(time.Hour)})
		if err := q.run.Stop(); err != nil || time.Since(q.epoch) != time.Hour {
			t.Errorf("after %v, Run returned %v", time.Since(q.epoch), err)
		}
	})
}
