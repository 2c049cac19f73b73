package task_test

import (
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/internal/task"
	"github.com/keelson/keelson/internal/testing/testenv"
)

const maxWait = 100 * time.Millisecond

func newCallbacks(t *testing.T) *task.Callbacks {
	return task.NewCallbacks("the hook", task.Watchdog{Limit: time.Minute, Stuck: func(err error) { t.Error(err) }}, maxWait)
}

func timed(f func()) time.Duration {
	began := time.Now()
	f()
	return time.Since(began)
}

func TestCallerWaitsForAQuickCallAndOnlyOnceForASlowOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := newCallbacks(t)
		for range 2 { // It is waited for again once it has caught up.
			for _, step := range []struct{ takes, waits time.Duration }{{maxWait / 2, maxWait / 2}, {time.Second, maxWait}, {time.Second, 0}} {
				waited := timed(func() { calls.Call(func() { time.Sleep(step.takes) }) })
				if waited != step.waits || calls.Idle() != (step.takes < maxWait) {
					t.Errorf("a call of %v held its caller for %v; idle: %v", step.takes, waited, calls.Idle())
				}
			}
			calls.Wait(nil)
		}
	})
}

func TestCallsBehindASlowOneKeepTheirOrderUpToALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := newCallbacks(t)
		calls.Call(func() { time.Sleep(time.Second) })
		var made []int
		for i := range 2000 {
			calls.Call(func() { made = append(made, i) })
		}
		calls.Wait(nil)
		if len(made) != 999 || !slices.IsSorted(made) || made[0] != 0 {
			t.Errorf("made %d calls: %v", len(made), made)
		}
	})
}

func TestCallsGoOnAfterGoexit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls, called := newCallbacks(t), false
		calls.Call(runtime.Goexit)
		if calls.Call(func() { called = true }); !called {
			t.Error("the next call was not made")
		}
	})
}

func TestWaitEndsWhenStoppedOrDropsTheBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := newCallbacks(t)
		for range 100 {
			calls.Call(func() { time.Sleep(50 * time.Second) })
		}
		stopped := make(chan struct{})
		close(stopped)
		if waited := timed(func() { calls.Wait(stopped) }); waited != 0 {
			t.Errorf("waited %v, though stopped", waited)
		}
		if waited := timed(func() { calls.Wait(nil) }); waited != 100*time.Second-maxWait {
			t.Errorf("waited %v, want the end of the second call", waited)
		}
	})
}

func TestLoggerKeepsItsAttributesAndLevelBehindASlowCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out testenv.Log
		calls := newCallbacks(t)
		log := calls.Logger(out.Logger()).With("a", 1).WithGroup("g")
		calls.Call(func() { time.Sleep(time.Second) })
		log.Debug("hidden")
		if log.Info("shown", "b", 2); out.String() != "" {
			t.Error("the line did not wait its turn")
		}
		if calls.Wait(nil); out.Count("msg=shown a=1 g.b=2") != 1 || out.Count("hidden") > 0 {
			t.Errorf("logged %q", &out)
		}
	})
}
