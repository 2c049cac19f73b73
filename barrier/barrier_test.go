package barrier_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/testing/testenv"
)

func TestNewNamesTheBadField(t *testing.T) {
	for want, cfg := range map[string]barrier.Config{
		"Config.Interval (5ns)":     {Interval: 5},
		"Config.Timeout (-1s)":      {Timeout: -time.Second},
		"Config.Failures":           {Failures: -1},
		"Config.MaxClosed":          {MaxClosed: -1},
		`Config.Checks["a"] is nil`: {Checks: checks{"a": nil}},
		`the name " "`:              {Checks: checks{" ": pass}},
		`the name "a\r\nX: y"`:      {Checks: checks{"a\r\nX: y": pass}},
		"the limit is 253":          {Checks: checks{strings.Repeat("x", 254): pass}},
	} {
		if _, err := barrier.New(cfg); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOpensUnaidedAfterAFailureAHangAndAPanicAndSaysWhyMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, dns := watching(t, fail)
		if got, want := b.Err().Error(), `the barrier has been closed since 2000-01-01T00:00:00Z: check "dns": down`; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		for want, behaviour := range map[string]func(context.Context) error{
			"no answer within 5s": hangs(t.Context()),
			"panic: bug":          panics,
			"runtime.Goexit":      func(context.Context) error { runtime.Goexit(); return nil },
		} {
			dns.set(behaviour)
			advance(interval + timeout)
			if err := fmt.Sprint(b.Err()); !strings.Contains(err, want) || !strings.Contains(err, "T00:00:00Z") {
				t.Errorf("got %s, want %q", err, want)
			}
		}
		dns.set(pass)
		advance(interval)
		b.want(nil)
	})
}

func TestOnlyFailuresInARowCloseIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, dns := watching(t, pass)
		for _, behaviour := range []func(context.Context) error{fail, fail, pass, fail, fail} {
			dns.set(behaviour)
			advance(interval)
			b.want(nil)
		}
		advance(interval)
		b.want(errDown)
		want := []barrier.CheckResult{{Name: "dns", Err: errDown, Failures: 3}}
		if s := b.Status(); s.Open || !s.Since.Equal(time.Now()) || !errors.Is(s.Err, errDown) || !slices.Equal(s.Checks, want) {
			t.Errorf("status %+v", s)
		}
	})
}

func TestEveryCheckMustPassAndNoneHoldsAnotherUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, z := &dependency{behaviour: fail}, &dependency{behaviour: slow(30 * time.Second)}
		b := build(t, barrier.Config{Checks: checks{"a": a.check, "z": z.check}, Interval: time.Second, Timeout: time.Minute}).start()
		b.want(errDown)
		a.set(pass)
		advance(10 * time.Second)
		if err := fmt.Sprint(b.Err()); a.calls.Load() != 11 || z.calls.Load() != 1 || !strings.Contains(err, `check "z": it has not passed yet`) {
			t.Errorf("after %d and %d calls: %s", a.calls.Load(), z.calls.Load(), err)
		}
		advance(20 * time.Second)
		b.want(nil)
	})
}

func TestCheckBegunBeforeAResetCannotReopen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := watching(t, slow(2*time.Second))
		advance(interval + time.Second)
		b.want(nil)
		b.Reset(errDown)
		advance(interval)
		b.want(errDown)
		advance(time.Second)
		b.want(nil)
	})
}

func TestLateAnswerOfAnAbandonedCheckCountsForNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hang, answer := context.WithCancel(t.Context())
		b, dns := watching(t, hangs(hang))
		dns.set(fail)
		advance(timeout + time.Second)
		answer()
		advance(time.Second)
		b.want(errDown)
	})
}

func TestItIsClosedWheneverRunIsNotRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := build(t, barrier.Config{Checks: checks{"dns": pass}})
		for range 2 {
			b.Open()
			b.want(barrier.ErrClosed)
			b.start().want(nil)
			if b.Run(t.Context()) == nil {
				t.Error("a second Run succeeded")
			}
			if err := b.run.Stop(); err != nil {
				t.Fatal(err)
			}
		}
		if b.log.Count("ignoring Open") != 2 || b.log.Count("WARN") != 2 {
			t.Errorf("log:\n%s", &b.log)
		}
	})
}

func TestWithoutChecksOnlyOpenAndResetMoveIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := build(t, barrier.Config{}).start()
		advance(time.Hour)
		b.want(barrier.ErrClosed)
		b.Open()
		b.Open()
		b.want(nil)
		b.Reset(nil)
		b.want(barrier.ErrClosed)
		b.Reset(errclass.Terminal(errDown))
		b.want(errDown)
		if retry, _ := errclass.RetryAfter(b.Err()); retry != interval || errclass.IsTerminal(b.Err()) {
			t.Errorf("a queue would retry after %v, terminal: %v", retry, errclass.IsTerminal(b.Err()))
		}
	})
}

func TestWaitSaysWhyItGaveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := watching(t, fail)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := b.Wait(ctx); !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, errDown) {
			t.Errorf("got %v", err)
		}
	})
}

func TestEachChangeIsLoggedOnceWithItsCauseAndDuration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, dns := watching(t, fail)
		for _, behaviour := range []func(context.Context) error{fail, pass, fail} {
			dns.set(behaviour)
			advance(time.Hour)
			serve(b.Middleware(answer))
		}
		var got []string
		for line := range strings.Lines(b.log.String()) {
			_, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
			got = append(got, rest)
		}
		if want := []string{
			`level=WARN msg="a check keeps the barrier closed" check=dns cause=down`,
			`level=INFO msg="the barrier opened" closed_for=1h0m5s check=dns cause=down`,
			`level=WARN msg="the barrier closed" open_for=1h0m10s check=dns cause=down`,
		}; !slices.Equal(got, want) {
			t.Errorf("log:\n%s", &b.log)
		}
	})
}

func TestHooksComeInOrderAndMayUseTheBarrier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b *fixture
		var events []string
		b = build(t, barrier.Config{Checks: checks{"dns": slow(time.Second)}, Hooks: barrier.Hooks{
			Checked: func(r barrier.CheckResult) { events = append(events, fmt.Sprint(r)) },
			Changed: func(c barrier.Change) {
				b.Reset(errDown)
				events = append(events, fmt.Sprint(c.Open, c.Lasted, errors.Is(c.Err, errDown)))
			},
		}})
		b.start()
		advance(time.Second)
		if want := []string{"true 1s false", "false 0s true", "{dns <nil> 1s 0}"}; !slices.Equal(events, want) {
			t.Errorf("got %q, want %q", events, want)
		}
	})
}

func TestOverAHundredHungCallsAreStuckWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		b, _ := watching(t, hangs(t.Context()))
		err := b.run.Wait()
		if !errors.Is(err, barrier.ErrStuck) || time.Since(start) != 101*timeout {
			t.Fatalf("after %v: %v", time.Since(start), err)
		}
		if !strings.Contains(err.Error(), `check "dns"`) || !strings.Contains(err.Error(), "hangs") {
			t.Errorf("the report lacks the name or the stack: %v", err)
		}
	})
}

func TestCallsThatTimeOutAndReturnAreNotStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := watching(t, slow(time.Hour))
		if advance(1000 * timeout); b.run.Returned() {
			t.Fatal(b.run.Wait())
		}
		b.want(context.DeadlineExceeded)
	})
}

func TestShutdownWaitsForACheckUntilItIsAbandonedOrStuck(t *testing.T) {
	for limit, want := range map[time.Duration]error{timeout: nil, time.Hour: barrier.ErrStuck} {
		synctest.Test(t, func(t *testing.T) {
			b, start := build(t, barrier.Config{Checks: checks{"dns": hangs(t.Context())}, Timeout: limit}).start(), time.Now()
			if err := b.run.Stop(); !errors.Is(err, want) || time.Since(start) != min(limit, stopTimeout) {
				t.Errorf("after %v: %v", time.Since(start), err)
			}
		})
	}
}

func TestTimeoutReportsWhatTheCheckSaidAndALatePassDoesNotCount(t *testing.T) {
	for _, late := range []error{errDown, nil} {
		synctest.Test(t, func(t *testing.T) {
			b, _ := watching(t, func(ctx context.Context) error {
				<-ctx.Done()
				return late
			})
			for range 20 {
				advance(timeout)
				b.want(context.DeadlineExceeded)
			}
			if late != nil {
				b.want(late)
			}
		})
	}
}

func TestStuckReportThatComesLateOrIsSwallowedIsPassedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := build(t, barrier.Config{Checks: checks{"a": func(context.Context) error {
			time.Sleep(timeout + time.Second)
			return barrier.ErrStuck
		}}, Interval: time.Minute})
		err := opened(t).Guard(func(ctx context.Context) error {
			_ = inner.Run(ctx)
			return nil
		})(t.Context())
		if advance(time.Minute); !errors.Is(err, barrier.ErrStuck) {
			t.Errorf("got %v", err)
		}
	})
}

func TestStuckHookIsReportedAtShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := build(t, barrier.Config{Checks: checks{"a": pass}, Hooks: barrier.Hooks{
			Changed: func(barrier.Change) { <-t.Context().Done() },
		}}).start()
		if err := b.run.Stop(); !errors.Is(err, barrier.ErrStuck) {
			t.Errorf("Run returned %v", err)
		}
		b.want(barrier.ErrClosed)
	})
}

func TestResetsNeitherNestNorHideAFailingCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := watching(t, func(context.Context) error {
			time.Sleep(time.Second)
			return errDown
		})
		b.Reset(nil)
		advance(time.Second)
		before := b.Err().Error()
		if b.Reset(fmt.Errorf("again: %w", b.Err())); b.Err().Error() != before || !strings.Contains(before, `check "dns"`) {
			t.Errorf("%s became %v", before, b.Err())
		}
	})
}

func TestFailingCheckIsLoggedInEachClosedSpell(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, dns := watching(t, fail)
		dns.set(pass)
		advance(interval)
		dns.set(fail)
		b.Reset(nil)
		if advance(time.Minute); b.log.Count("keeps the barrier closed") != 2 {
			t.Errorf("log:\n%s", &b.log)
		}
	})
}

func TestCallThatShutdownCancelsIsNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := watching(t, slow(time.Second))
		if err := b.run.Stop(); err != nil || len(b.Status().Checks) != 0 || b.log.Count("WARN") != 0 {
			t.Errorf("Run returned %v, with %+v", err, b.Status())
		}
	})
}

func TestStuckReportFromACheckEndsRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := build(t, barrier.Config{Checks: checks{"a": pass, "b": func(context.Context) error { return barrier.ErrStuck }}})
		if err := testenv.Go(t, b.Run).Wait(); !errors.Is(err, barrier.ErrStuck) {
			t.Errorf("Run returned %v", err)
		}
	})
}

func TestNewCallsNoCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dns := &dependency{behaviour: pass}
		build(t, barrier.Config{Checks: checks{"dns": dns.check}})
		if advance(time.Hour); dns.calls.Load() != 0 {
			t.Errorf("%d calls", dns.calls.Load())
		}
	})
}

func TestAnyOneCheckClosesItAndKeepsItClosed(t *testing.T) {
	for _, name := range []string{"a", "b", "c"} {
		synctest.Test(t, func(t *testing.T) {
			all, one := checks{"a": pass, "b": pass, "c": pass}, &dependency{behaviour: pass}
			all[name] = one.check
			b := build(t, barrier.Config{Checks: all, Failures: 1}).start()
			b.want(nil)
			one.set(fail)
			for range 3 {
				advance(interval)
				b.want(errDown)
			}
			if b.log.Count("the barrier opened") != 1 {
				t.Errorf("log:\n%s", &b.log)
			}
		})
	}
}

func TestCallsThatReturnAfterTheyWereAbandonedAreNotStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := watching(t, func(context.Context) error { return slow(timeout + time.Second)(t.Context()) })
		if advance(200 * timeout); b.run.Returned() {
			t.Error(b.run.Wait())
		}
	})
}

func TestLateStuckReportOfACheckEndsRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, dns := watching(t, func(context.Context) error {
			time.Sleep(timeout + time.Second)
			return barrier.ErrStuck
		})
		dns.set(pass)
		advance(2 * interval)
		if err := b.run.Stop(); !errors.Is(err, barrier.ErrStuck) {
			t.Errorf("Run returned %v", err)
		}
	})
}

func TestWaiterSeesTheBriefestOpening(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := build(t, barrier.Config{})
		waiter := testenv.Go(t, b.Wait)
		synctest.Wait()
		b.Open()
		b.Reset(errDown)
		advance(time.Hour)
		if returned, err := waiter.Returned(), waiter.Stop(); !returned || err != nil {
			t.Errorf("Wait had returned: %v, and gave %v", returned, err)
		}
	})
}
