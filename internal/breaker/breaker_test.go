package breaker_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/breaker"
	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/termcheck"
	"github.com/keelson/keelson/internal/testing/testenv"
)

var errDown, errRefused = errors.New("down"), errors.New("refused")

func newBreaker(changed func(error)) *breaker.Breaker {
	return breaker.New(breaker.Config{
		Timeout: time.Minute, Logger: testenv.Quiet, Changed: changed,
		Refusal: func(err error) bool { return errors.Is(err, errRefused) },
	})
}

func returning(err error) func(context.Context) error {
	return func(context.Context) error { return err }
}

func TestOpenTimeGrowsFromTwoSecondsToFifteenAndStartsAfresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var changes []error
		b := newBreaker(func(outage error) { changes = append(changes, outage) })
		for range 2 {
			var waits []time.Duration
			calls := 0
			for len(waits) < 5 {
				if wait, open := errclass.RetryAfter(b.Do(t.Context(), "", returning(errDown))); open {
					waits = append(waits, wait)
					time.Sleep(wait)
				} else {
					calls++
				}
			}
			spreadFrom := func(wait time.Duration, seconds float64) bool {
				return wait.Seconds() >= seconds && wait.Seconds() < seconds+3
			}
			if !slices.EqualFunc(waits, []float64{2, 4, 8, 15, 15}, spreadFrom) || calls != 5+4 || !errors.Is(b.Outage(), errDown) {
				t.Errorf("%d calls, and waits of %v", calls, waits)
			}
			if err := errors.Join(b.Do(t.Context(), "", returning(nil)), b.Outage()); err != nil {
				t.Error(err)
			}
		}
		if !slices.Equal(changes, []error{errDown, nil, errDown, nil}) {
			t.Errorf("changes %v", changes)
		}
	})
}

func TestOnlyOutagesCount(t *testing.T) {
	hang := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
	for name, test := range map[string]struct {
		call    func(context.Context) error
		timeout time.Duration
		opens   bool
	}{
		"a refusal":                {returning(errRefused), time.Hour, false},
		"a terminal error":         {returning(errclass.Terminal(errDown)), time.Hour, false},
		"an error with RetryAfter": {returning(errclass.Retry(errDown, time.Second)), time.Hour, false},
		"the caller giving up":     {hang, time.Second, false},
		"the call timing out":      {hang, time.Hour, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := newBreaker(func(error) {})
			for range 9 {
				ctx, cancel := context.WithTimeout(t.Context(), test.timeout)
				_ = b.Do(ctx, "", test.call)
				cancel()
			}
			if opened := b.Outage() != nil; opened != test.opens {
				t.Errorf("%s opened it: %v", name, opened)
			}
		})
	}
}

func TestWhateverHappenedACallGetsThroughWithinFifteenSeconds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			b := newBreaker(func(error) {})
			forever, release := context.WithCancel(t.Context())
			defer release()
			calls := []func(context.Context) error{
				returning(errDown), returning(errRefused),
				func(context.Context) error { <-forever.Done(); return nil },
				func(context.Context) error { runtime.Goexit(); return nil },
			}
			for range rapid.IntRange(0, 40).Draw(t, "calls") {
				call := calls[max(0, rapid.IntRange(-9, 3).Draw(t, "kind"))]
				testenv.Go(t, func(ctx context.Context) error { return b.Do(ctx, "", call) })
				synctest.Wait()
				time.Sleep(time.Duration(rapid.IntRange(0, 9).Draw(t, "seconds")) * time.Second)
			}
			time.Sleep(15 * time.Second)
			synctest.Wait()
			if err := errors.Join(b.Do(t.Context(), "", returning(nil)), b.Outage()); err != nil {
				t.Fatal(err)
			}
		})
	})
}

// An expiredTerm has run out by the clock, and its context has yet to notice.
type expiredTerm struct{}

func (expiredTerm) Check() error { return errRefused }

func TestNoCallIsMadeInAnExpiredTerm(t *testing.T) {
	if err := newBreaker(nil).Do(termcheck.With(t.Context(), expiredTerm{}), "", returning(nil)); !errors.Is(err, errRefused) {
		t.Errorf("got %v", err)
	}
}

func TestSickResourcesTakeNoTurnFromAHealthyOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBreaker(func(error) {})
		askSick := func() {
			for _, sick := range []string{"a", "b", "c", "d", "e", "f", "g", "h"} {
				_ = b.Do(t.Context(), sick, returning(errDown))
			}
		}
		for range 60 {
			askSick()
			time.Sleep(time.Second)
		}
		// The second round follows a recovery, which must not make the breaker forget the sick.
		for round := range 2 {
			if askSick(); b.Outage() == nil {
				t.Fatalf("round %d: the breaker is closed", round)
			}
			for _, want := range []error{errDown, nil} {
				askSick()
				if err := b.Do(t.Context(), "healthy", returning(want)); !errors.Is(err, want) {
					t.Fatalf("round %d: got %v, want %v", round, err, want)
				}
			}
		}
	})
}
