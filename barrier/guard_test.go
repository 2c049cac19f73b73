package barrier_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/requeue"
)

func TestResetCancelsGuardedWorkWithItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, calls := opened(t), make(chan context.Context)
		testenv.Go(t, b.Guard(func(ctx context.Context) error {
			calls <- ctx
			<-ctx.Done()
			return ctx.Err()
		}))
		first := <-calls
		b.Reset(errDown)
		if cause := context.Cause(first); !errors.Is(cause, errDown) || !errors.Is(cause, barrier.ErrClosed) {
			t.Errorf("the cause is %v", cause)
		}
		b.Open()
		if second := <-calls; second.Err() != nil {
			t.Error(second.Err())
		}
	})
}

func TestWorkThatResetsAtOnceRunsOncePerInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := watching(t, pass)
		calls := 0
		testenv.Go(t, b.Guard(func(context.Context) error {
			calls++
			b.Reset(errDown)
			return errDown
		}))
		if advance(10 * interval); calls != 11 {
			t.Errorf("%d calls", calls)
		}
	})
}

func TestWhatAGuardedFunctionReturns(t *testing.T) {
	for name, test := range map[string]struct {
		prompted       bool
		returned, want error
	}{
		"nil, unprompted":      {},
		"an error, unprompted": {false, errDown, errDown},
		"an error, on reset":   {true, errDown, nil},
		"terminal, on reset":   {true, errclass.Terminal(errDown), errDown},
		"stuck, joined":        {true, errors.Join(errDown, requeue.ErrStuck), barrier.ErrStuck},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := opened(t)
				call := testenv.Go(t, b.Guard(func(ctx context.Context) error {
					if test.prompted {
						<-ctx.Done()
					}
					return test.returned
				}))
				synctest.Wait()
				b.Reset(nil)
				synctest.Wait()
				dropped := test.prompted && test.want == nil
				if call.Returned() == dropped || (b.log.Count("dropped an error") == 1) != dropped {
					t.Errorf("returned: %v\n%s", call.Returned(), &b.log)
				}
				if err := call.Stop(); !errors.Is(err, test.want) {
					t.Errorf("got %v, want %v", err, test.want)
				}
			})
		})
	}
}

func TestShutdownReturnsNilWhateverTheWorkSays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guarded := opened(t).Guard(slow(time.Hour))
		for range 2 {
			call := testenv.Go(t, guarded)
			if synctest.Wait(); call.Returned() || call.Stop() != nil {
				t.Errorf("got %v", call.Wait())
			}
		}
	})
}

func TestStuckWorkIsNeverStartedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, start := opened(t), time.Now()
		guarded := b.Guard(hangs(t.Context()))
		call := testenv.Go(t, guarded)
		synctest.Wait()
		if guarded(t.Context()) == nil || b.Guard(nil)(t.Context()) == nil {
			t.Error("a concurrent call, or one without a function, succeeded")
		}
		b.Reset(nil)
		b.Open()
		for _, err := range []error{call.Wait(), guarded(t.Context())} {
			if !errors.Is(err, barrier.ErrStuck) || !strings.Contains(fmt.Sprint(err), "hangs") || time.Since(start) != stopTimeout {
				t.Errorf("after %v: %v", time.Since(start), err)
			}
		}
	})
}

func TestNothingGrowsOverAThousandOpenings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, err := barrier.New(barrier.Config{Checks: checks{"dns": pass}, Logger: testenv.Quiet})
		if err != nil {
			t.Fatal(err)
		}
		testenv.Go(t, b.Run)
		testenv.Go(t, b.Guard(slow(time.Hour)))
		churn := func() (int, int64) {
			for range 1000 {
				serve(b.Middleware(answer))
				b.Reset(nil)
				advance(interval)
			}
			return testenv.BubbleGoroutines(), testenv.LiveHeap()
		}
		goroutines, heap := churn()
		if goroutinesAfter, heapAfter := churn(); goroutinesAfter > goroutines || heapAfter-heap > 50_000 {
			t.Errorf("goroutines from %d to %d, heap from %d to %d", goroutines, goroutinesAfter, heap, heapAfter)
		}
	})
}

func TestGuardedWorkWaitsForTheFirstOpening(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, work := build(t, barrier.Config{}), &dependency{behaviour: pass}
		testenv.Go(t, b.Guard(work.check))
		advance(time.Hour)
		before := work.calls.Load()
		b.Open()
		if synctest.Wait(); before != 0 || work.calls.Load() != 1 {
			t.Errorf("%d calls before the opening, and %d in all", before, work.calls.Load())
		}
	})
}
