package lbwait_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/termcheck"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/lbwait"
	"github.com/keelson/keelson/lbwait/lbwaittest"
)

const minInterval, maxInterval = 650 * time.Millisecond, 3500 * time.Millisecond

const callTimeout = 30 * time.Second

var errDown = errors.New("down")

// A fixture is a waiter, and one load balancer that starts out active.
type fixture struct {
	*lbwait.Waiter
	cloud *lbwaittest.Provider
	id    string
	start time.Time

	mu      sync.Mutex
	writes  int
	waits   []lbwait.Wait
	outages []error
}

func newFixture() *fixture {
	f := &fixture{cloud: &lbwaittest.Provider{}, start: time.Now()}
	f.id = f.cloud.Create(0)
	var err error
	if f.Waiter, err = lbwait.New(f.cloud, lbwait.Config{Logger: testenv.Quiet, Hooks: lbwait.Hooks{
		Waited:         func(w lbwait.Wait) { f.note(func() { f.waits = append(f.waits, w) }) },
		BreakerChanged: func(c lbwait.BreakerChange) { f.note(func() { f.outages = append(f.outages, c.Err) }) },
	}}); err != nil {
		panic(err)
	}
	return f
}

func simulate(t *testing.T, test func(*testing.T, *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newFixture()) })
}

func (f *fixture) note(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *fixture) change(takes time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		f.note(func() { f.writes++ })
		return f.cloud.Change(ctx, f.id, takes)
	}
}

func (f *fixture) del(takes time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		f.note(func() { f.writes++ })
		return f.cloud.Delete(ctx, f.id, takes)
	}
}

func (f *fixture) want(t *testing.T, got, want error, writes int) {
	t.Helper()
	if !errors.Is(got, want) || f.writes != writes {
		t.Fatalf("got %v after %d writes, want %v after %d", got, f.writes, want, writes)
	}
}

func TestNewNamesTheBadField(t *testing.T) {
	for want, cfg := range map[string]lbwait.Config{
		"Config.Timeout (-1ns)":     {Timeout: -1},
		"Config.CallTimeout (30ns)": {CallTimeout: 30},
		"Config.MinInterval (-1ns)": {MinInterval: -1},
		"Config.MaxInterval (-1ns)": {MaxInterval: -1},
		"exceed MaxInterval":        {MinInterval: time.Minute, MaxInterval: time.Second},
	} {
		if _, err := lbwait.New(&lbwaittest.Provider{}, cfg); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := lbwait.New(nil, lbwait.Config{}); err == nil {
		t.Error("no provider was accepted")
	}
}

func TestBadArguments(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		ctx := t.Context()
		for _, err := range []error{f.Wait(ctx, " "), f.Check(ctx, ""), f.Mutate(ctx, f.id, nil), f.Delete(ctx, "", f.del(0))} {
			if !errclass.IsTerminal(err) {
				t.Errorf("got %v", err)
			}
		}
		f.want(t, f.Wait(ctx, " "+f.id+"\n"), nil, 0)
	})
}

func TestErrorAndGoneEndAWaitAtOnceAndNothingIsChanged(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.cloud.BreakNext()
		broken := f.cloud.Create(0)
		for id, want := range map[string]error{broken: lbwait.ErrFailed, "absent": lbwait.ErrGone} {
			for _, err := range []error{f.Wait(t.Context(), id), f.Check(t.Context(), id), f.Mutate(t.Context(), id, f.change(0))} {
				if f.want(t, err, want, 0); errclass.IsTerminal(err) != (id == broken) || !strings.Contains(err.Error(), id) {
					t.Errorf("terminal: %v: %v", errclass.IsTerminal(err), err)
				}
			}
		}
		if waited := time.Since(f.start); waited != 0 {
			t.Errorf("waited %v", waited)
		}
	})
}

func TestPendingIsRetryable(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		id := f.cloud.Create(time.Hour)
		impatient, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for _, err := range []error{f.Check(t.Context(), id), f.Wait(impatient, id), f.Mutate(t.Context(), id, f.change(0))} {
			f.want(t, err, lbwait.ErrPending, 0)
			if retry, _ := errclass.RetryAfter(err); retry != maxInterval || errclass.IsTerminal(err) {
				t.Errorf("retry after %v: %v", retry, err)
			}
		}
		if waited := time.Since(f.start); waited != 11*time.Minute {
			t.Errorf("waited %v", waited)
		}
		call := testenv.Go(t, func(ctx context.Context) error { return f.Wait(ctx, id) })
		if synctest.Wait(); f.Status().Waiting != 1 {
			t.Errorf("status %+v", f.Status())
		}
		f.want(t, call.Stop(), context.Canceled, 0)
	})
}

func TestMutateWaitsBeforeAndAfter(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.id = f.cloud.Create(2 * minInterval)
		f.want(t, f.Mutate(t.Context(), f.id, f.change(3*minInterval)), nil, 1)
		if want := []lbwait.Wait{{ID: f.id, Duration: 5 * minInterval, Polls: 6}}; !slices.Equal(f.waits, want) {
			t.Errorf("got %+v, want %+v", f.waits, want)
		}
	})
}

func TestOnlyABusyRefusalRepeatsTheChange(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		var rival sync.Once
		f.want(t, f.Mutate(t.Context(), f.id, func(ctx context.Context) error {
			rival.Do(func() { _ = f.cloud.Change(ctx, f.id, time.Minute) })
			return f.change(0)(ctx)
		}), nil, 2)

		f.cloud.LoseReply()
		f.want(t, f.Mutate(t.Context(), f.id, f.change(0)), context.DeadlineExceeded, 3)
	})
}

func TestBusyRefusalOfABrokenLoadBalancerDoesNotLoop(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.want(t, f.Mutate(t.Context(), f.id, func(ctx context.Context) error {
			f.cloud.BreakNext()
			_ = f.cloud.Change(ctx, f.id, 0)
			return f.change(0)(ctx)
		}), lbwait.ErrFailed, 1)
	})
}

func TestConcurrentChangesTakeTurnsAndHoldUpNoOtherLoadBalancer(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		var calls []*testenv.Call
		for range 20 {
			calls = append(calls, testenv.Go(t, func(ctx context.Context) error { return f.Mutate(ctx, f.id, f.change(time.Second)) }))
		}
		synctest.Wait()
		other := f.cloud.Create(0)
		if err := f.Mutate(t.Context(), other, func(context.Context) error { return nil }); err != nil || time.Since(f.start) != minInterval {
			t.Errorf("after %v: %v", time.Since(f.start), err)
		}
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := f.Mutate(impatient, f.id, f.change(0))
		for _, call := range calls {
			if err := call.Wait(); err != nil {
				t.Error(err)
			}
		}
		f.want(t, err, lbwait.ErrPending, 20)
	})
}

func TestDelete(t *testing.T) {
	for name, test := range map[string]struct {
		prepare func(context.Context, *fixture)
		want    error
		writes  int
	}{
		"active":         {func(context.Context, *fixture) {}, nil, 1},
		"pending":        {func(_ context.Context, f *fixture) { f.id = f.cloud.Create(time.Minute) }, nil, 1},
		"in ERROR":       {func(_ context.Context, f *fixture) { f.cloud.BreakNext(); f.id = f.cloud.Create(0) }, nil, 1},
		"being deleted":  {func(ctx context.Context, f *fixture) { _ = f.cloud.Delete(ctx, f.id, time.Minute) }, nil, 0},
		"gone":           {func(_ context.Context, f *fixture) { f.id = "absent" }, nil, 0},
		"reply lost":     {func(_ context.Context, f *fixture) { f.cloud.LoseReply() }, nil, 1},
		"never arrives":  {func(_ context.Context, f *fixture) { f.cloud.CommitLate(time.Hour) }, context.DeadlineExceeded, 1},
		"deletion fails": {func(_ context.Context, f *fixture) { f.cloud.BreakNext() }, nil, 2},
		"it always does": {func(_ context.Context, f *fixture) { f.cloud.BreakNext(); f.cloud.BreakNext(); f.cloud.BreakNext() }, lbwait.ErrFailed, 3},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, f *fixture) {
				test.prepare(t.Context(), f)
				err := f.Delete(t.Context(), f.id, f.del(time.Minute))
				if f.want(t, err, test.want, test.writes); errclass.IsTerminal(err) {
					t.Error("a queue would not try again")
				}
				if gone := errors.Is(f.Check(t.Context(), f.id), lbwait.ErrGone); gone != (test.want == nil) {
					t.Errorf("gone: %v", gone)
				}
			})
		})
	}
}

func TestWaitRidesOutAnOutageWithoutHammering(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.cloud.Fail(errDown)
		call := testenv.Go(t, func(ctx context.Context) error { return f.Wait(ctx, f.id) })
		time.Sleep(5 * time.Minute)
		_ = f.Check(t.Context(), f.id) // This one may be the breaker's trial.
		err := f.Check(t.Context(), f.id)
		if _, ok := errclass.RetryAfter(err); !ok || !errors.Is(err, lbwait.ErrUnavailable) || !errors.Is(f.Status().Err, errDown) {
			t.Errorf("in the outage: %v, %+v", err, f.Status())
		}
		f.cloud.Fail(nil)
		f.want(t, call.Wait(), nil, 0)
		if w := f.waits[0]; w.Polls > 30 || w.Duration > 5*time.Minute+15*time.Second+maxInterval || len(f.outages) != 2 || f.outages[1] != nil {
			t.Errorf("%+v, with the outages %v", w, f.outages)
		}
	})
}

func TestPollsThatCannotSucceed(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.cloud.Fail(errclass.Terminal(errDown))
		if f.want(t, f.Wait(t.Context(), f.id), errDown, 0); time.Since(f.start) != 0 {
			t.Error("a terminal error was retried")
		}
		f.cloud.Fail(errDown)
		if err := f.Wait(t.Context(), f.id); !errors.Is(err, lbwait.ErrPending) || !strings.Contains(err.Error(), "down") {
			t.Errorf("got %v", err)
		}
	})
}

func TestBusyRefusalRepeatsTheDeletion(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		var rival sync.Once
		f.want(t, f.Delete(t.Context(), f.id, func(ctx context.Context) error {
			rival.Do(func() { _ = f.cloud.Change(ctx, f.id, time.Minute) })
			return f.del(0)(ctx)
		}), nil, 2)
	})
}

func TestChangeThatHangsEndsAfterCallTimeout(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.cloud.LoseReply()
		if f.want(t, f.Mutate(t.Context(), f.id, f.change(0)), context.DeadlineExceeded, 1); time.Since(f.start) != callTimeout {
			t.Errorf("it took %v", time.Since(f.start))
		}
	})
}

// hangsOnce is a provider whose first poll gets no answer.
type hangsOnce struct {
	lbwait.Provider
	once sync.Once
}

func (p *hangsOnce) State(ctx context.Context, id string) (lbwait.State, error) {
	p.once.Do(func() { <-ctx.Done() })
	return p.Provider.State(ctx, id)
}

func TestPollThatHangsIsRetriedAfterCallTimeout(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		w, err := lbwait.New(&hangsOnce{Provider: f.cloud}, lbwait.Config{})
		f.want(t, err, nil, 0)
		err = w.Wait(t.Context(), f.id)
		if took := time.Since(f.start); err != nil || took < callTimeout || took > callTimeout+maxInterval {
			t.Errorf("after %v: %v", took, err)
		}
	})
}

// termFunc is a leadership term whose context never notices its end.
type termFunc func() error

func (f termFunc) Check() error { return f() }

func TestNoChangeIsSentInAnExpiredTerm(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		var expired error
		w, err := lbwait.New(f.cloud, lbwait.Config{Hooks: lbwait.Hooks{Polled: func(lbwait.Poll) { expired = errDown }}})
		f.want(t, err, nil, 0)
		ctx := termcheck.With(t.Context(), termFunc(func() error { return expired }))
		f.want(t, w.Mutate(ctx, f.id, f.change(0)), errDown, 0)
	})
}

func TestCheckDoesNotWait(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		if f.want(t, f.Check(t.Context(), f.cloud.Create(time.Hour)), lbwait.ErrPending, 0); time.Since(f.start) != 0 {
			t.Errorf("it took %v", time.Since(f.start))
		}
	})
}

// The load balancer is still active while a change is on its way to it.
func TestChangeWaitsForOneThatIsInFlight(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		first := testenv.Go(t, func(ctx context.Context) error {
			return f.Mutate(ctx, f.id, func(ctx context.Context) error {
				time.Sleep(time.Second)
				return f.change(0)(ctx)
			})
		})
		synctest.Wait()
		err := f.Mutate(t.Context(), f.id, func(ctx context.Context) error {
			if f.cloud.Changes(f.id) != 1 {
				t.Error("the second change overtook the first")
			}
			return f.change(0)(ctx)
		})
		f.want(t, errors.Join(err, first.Wait()), nil, 2)
	})
}

// blocked is a provider that knows why no busy refusal will pass.
type blocked struct {
	lbwait.Provider
	cause error
}

func (p blocked) Blocked(context.Context, error) error { return p.cause }

func TestRefusalThatWaitingCannotEndIsReturnedAtOnce(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		cause := errors.New("a pool is in ERROR")
		w, err := lbwait.New(blocked{f.cloud, cause}, lbwait.Config{Logger: testenv.Quiet})
		if err != nil {
			t.Fatal(err)
		}
		err = w.Mutate(t.Context(), f.id, func(ctx context.Context) error {
			_ = f.cloud.Change(ctx, f.id, time.Minute) // So that the next is refused as busy.
			return f.change(0)(ctx)
		})
		if !errors.Is(err, cause) || f.writes != 1 || time.Since(f.start) != 0 {
			t.Errorf("got %v, after %d writes and %v", err, f.writes, time.Since(f.start))
		}
	})
}
