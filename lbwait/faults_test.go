package lbwait_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/lbwait"
	"github.com/keelson/keelson/lbwait/lbwaittest"
)

// partlyBroken is a cloud in which some load balancers cannot be read. It records every poll.
type partlyBroken struct {
	lbwaittest.Provider
	sick []string

	mu    sync.Mutex
	polls map[string][]time.Time
}

func (p *partlyBroken) State(ctx context.Context, id string) (lbwait.State, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.polls[id] = append(p.polls[id], time.Now()); slices.Contains(p.sick, id) {
		return "", errDown
	}
	return p.Provider.State(ctx, id)
}

func newPartlyBroken() (*partlyBroken, *lbwait.Waiter) {
	cloud := &partlyBroken{polls: map[string][]time.Time{}}
	w, err := lbwait.New(cloud, lbwait.Config{Timeout: time.Hour, Logger: testenv.Quiet})
	if err != nil {
		panic(err)
	}
	return cloud, w
}

func TestSickLoadBalancersDoNotSlowTheRest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sick := rapid.IntRange(1, 20).Draw(t, "sick")
		pauses := rapid.SliceOfN(rapid.IntRange(0, 120), 1, 6).Draw(t, "seconds before each change")
		blip := rapid.Bool().Draw(t, "the first poll of each fails")
		rapid.SyncTest(t, func(t *rapid.T) {
			cloud, w := newPartlyBroken()
			for range sick {
				cloud.sick = append(cloud.sick, cloud.Create(0))
			}
			for _, id := range cloud.sick {
				testenv.Go(t, func(ctx context.Context) error { return w.Wait(ctx, id) })
			}
			time.Sleep(time.Minute)
			const takes = 6 * time.Second
			for _, pause := range pauses {
				time.Sleep(time.Duration(pause) * time.Second)
				id, start := cloud.Create(0), time.Now()
				limit := takes + minInterval
				if blip {
					cloud.Fail(errDown)
					time.AfterFunc(100*time.Millisecond, func() { cloud.Fail(nil) })
					limit += 5 * time.Second
				}
				err := w.Mutate(context.Background(), id, func(ctx context.Context) error { return cloud.Change(ctx, id, takes) })
				if took := time.Since(start); err != nil || took > limit {
					t.Fatalf("a change of %v took %v: %v", takes, took, err)
				}
			}
		})
	})
}

func TestSickLoadBalancerIsItselfBraked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud, w := newPartlyBroken()
		sick, healthy := cloud.Create(0), cloud.Create(0)
		cloud.sick = []string{sick}
		for range 600 {
			if err := w.Check(t.Context(), healthy); err != nil || w.Check(t.Context(), sick) == nil {
				t.Fatal(err)
			}
			time.Sleep(time.Second)
		}
		if n := len(cloud.polls[sick]); n > 60 || w.Status().Err != nil {
			t.Errorf("%d polls in 10 minutes, and the status %+v", n, w.Status())
		}
	})
}

func TestOutageIsBrakedAndItsWaitersReturnSpreadOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const waiters, outage = 200, 10 * time.Minute
		cloud, w := newPartlyBroken()
		cloud.Fail(errDown)
		var calls []*testenv.Call
		for range waiters {
			id := cloud.Create(0)
			calls = append(calls, testenv.Go(t, func(ctx context.Context) error { return w.Wait(ctx, id) }))
		}
		time.Sleep(outage)
		cloud.Fail(nil)
		back := time.Now()
		for _, call := range calls {
			if err := call.Wait(); err != nil {
				t.Fatal(err)
			}
		}

		var during int
		var after []time.Time
		for _, polls := range cloud.polls {
			during, after = during+len(polls)-1, append(after, polls[len(polls)-1])
		}
		slices.SortFunc(after, time.Time.Compare)
		burst := 0
		for i, first := range after {
			end, _ := slices.BinarySearchFunc(after, first.Add(100*time.Millisecond), time.Time.Compare)
			burst = max(burst, end-i)
		}
		t.Logf("%d polls in the outage; afterwards at most %d in 100ms, and all within %v", during, burst, time.Since(back))
		if during > 2*waiters+60 || burst > waiters/5 || time.Since(back) > 25*time.Second {
			t.Fail()
		}
	})
}

func TestOneSuccessInAnOutageDoesNotEndTheBraking(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud, w := newPartlyBroken()
		cloud.Fail(errDown)
		for range 200 {
			id := cloud.Create(0)
			testenv.Go(t, func(ctx context.Context) error { return w.Wait(ctx, id) })
		}
		time.Sleep(5 * time.Minute)
		synctest.Wait()
		cloud.Fail(nil)
		if err := w.Check(t.Context(), cloud.Create(0)); err != nil {
			t.Fatal(err)
		}
		cloud.Fail(errDown)
		time.Sleep(10 * time.Minute)

		cloud.mu.Lock()
		defer cloud.mu.Unlock()
		if n := len(slices.Concat(slices.Collect(maps.Values(cloud.polls))...)); n > 15*60 || w.Status().Err == nil {
			t.Errorf("%d polls in 15 minutes, and the status %+v", n, w.Status())
		}
	})
}

// anyCase is a cloud whose ids ignore letter case, as Octavia's do.
type anyCase struct{ *lbwaittest.Provider }

func (p anyCase) State(ctx context.Context, id string) (lbwait.State, error) {
	return p.Provider.State(ctx, strings.ToLower(id))
}

func TestSpellingsOfOneIDTakeTurns(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		w, err := lbwait.New(anyCase{f.cloud}, lbwait.Config{})
		f.want(t, err, nil, 0)
		first := testenv.Go(t, func(ctx context.Context) error {
			return w.Mutate(ctx, f.id, func(context.Context) error { time.Sleep(time.Minute); return nil })
		})
		synctest.Wait()
		f.want(t, w.TryMutate(t.Context(), strings.ToUpper(f.id), f.change(0)), lbwait.ErrPending, 0)
		f.want(t, w.Mutate(t.Context(), strings.ToUpper(f.id), f.change(0)), nil, 1)
		if !first.Returned() {
			t.Error("the second change overtook the first")
		}
	})
}

func TestTryMutateAndTryDeleteNeverWait(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		ctx := t.Context()
		step := func(err, want error, writes int) {
			t.Helper()
			if _, later := errclass.RetryAfter(err); later != errors.Is(want, lbwait.ErrPending) || time.Since(f.start) != 0 {
				t.Errorf("after %v: %v", time.Since(f.start), err)
			}
			f.want(t, err, want, writes)
		}
		pass := func() { time.Sleep(time.Minute); f.start = time.Now() }

		step(f.TryMutate(ctx, f.id, f.change(time.Minute)), nil, 1)
		step(f.TryMutate(ctx, f.id, f.change(time.Minute)), lbwait.ErrPending, 1)
		step(f.TryDelete(ctx, f.id, f.del(time.Minute)), lbwait.ErrPending, 1)
		pass()
		step(f.TryMutate(ctx, f.id, func(ctx context.Context) error {
			_ = f.cloud.Change(ctx, f.id, time.Minute) // A rival.
			return f.change(0)(ctx)
		}), lbwait.ErrPending, 2)
		pass()
		f.cloud.BreakNext()
		step(f.TryDelete(ctx, f.id, f.del(time.Minute)), lbwait.ErrPending, 3)
		pass()
		step(f.TryMutate(ctx, f.id, f.change(0)), lbwait.ErrFailed, 3)
		step(f.TryDelete(ctx, f.id, f.del(time.Minute)), lbwait.ErrPending, 4)
		step(f.TryDelete(ctx, f.id, f.del(time.Minute)), lbwait.ErrPending, 4)
		pass()
		step(f.TryDelete(ctx, f.id, f.del(0)), nil, 4)
		step(f.TryMutate(ctx, f.id, f.change(0)), lbwait.ErrGone, 4)
	})
}
