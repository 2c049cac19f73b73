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
	const noticed = 5 * time.Second // at the latest
	for name, test := range map[string]struct {
		set   func(cfg *config, block func())
		after time.Duration
	}{
		"the Started hook":  {func(cfg *config, block func()) { cfg.Hooks.Started = func(requeue.Start) { block() } }, noticed + stopTimeout},
		"the Resynced hook": {func(cfg *config, block func()) { cfg.Hooks.Resynced = func(requeue.Resync) { block() } }, noticed + stopTimeout},
		`the Reconciled hook, called for the reconcile of "a"`: {func(cfg *config, block func()) {
			cfg.Hooks.Reconciled = func(requeue.Reconciliation[string]) { block() }
		}, noticed + stopTimeout},
		"the Stopped hook": {func(cfg *config, block func()) { cfg.Hooks.Stopped = func(requeue.Stop) { block() } }, time.Minute + noticed + stopTimeout},
	} {
		for _, timeout := range []time.Duration{0, -1} {
			synctest.Test(t, func(t *testing.T) {
				cfg := config{Resync: listing("a"), Timeout: timeout}
				test.set(&cfg, func() { _ = deadlock(t) })
				q := start(t, cfg)
				defer time.AfterFunc(time.Minute, q.run.Cancel).Stop()
				if advance(test.after - noticed - 1); q.run.Returned() {
					t.Fatalf("%s was reported early", name)
				}
				advance(noticed + 1)
				q.wantStuck(test.after, name, "requeue_test.deadlock")
			})
		}
	}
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
