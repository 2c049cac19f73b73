package testenv

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/alarm"
)

// Timeout bounds every wait on a real process. It detects a hang, and says
// nothing about speed.
const Timeout = 90 * time.Second

// ErrGaveUp is what [Poll] returns when its time runs out.
var ErrGaveUp = errors.New("gave up waiting")

// Poll calls condition, with interval between the calls, until it holds. It returns
// [ErrGaveUp] after timeout, or the context's error. It also works in simulated time.
func Poll(ctx context.Context, interval, timeout time.Duration, condition func() bool) error {
	for deadline := time.Now().Add(timeout); !condition(); {
		if time.Now().After(deadline) {
			return ErrGaveUp
		}
		if !alarm.Sleep(ctx, interval) {
			return ctx.Err()
		}
	}
	return nil
}

// Eventually waits until condition holds. It is for tests on real time.
func Eventually(tb testing.TB, what string, condition func() bool) {
	tb.Helper()
	eventually(tb, what, 5*time.Millisecond, Timeout, condition)
}

// EventuallyAtScale is [Eventually] for work that grows with [Scale]. It waits
// longer, and looks less often.
func EventuallyAtScale(tb testing.TB, what string, condition func() bool) {
	tb.Helper()
	scale := Scale(tb)
	eventually(tb, what, time.Duration(scale)*20*time.Millisecond, time.Duration(scale)*Timeout, condition)
}

func eventually(tb testing.TB, what string, interval, timeout time.Duration, condition func() bool) {
	tb.Helper()
	for started := time.Now(); !condition(); {
		waited := time.Since(started)
		if waited > timeout {
			tb.Fatalf("%v until %s", ErrGaveUp, what)
		}
		// A condition is often a request, so a long wait at the first rate would use up a core.
		time.Sleep(max(interval, min(waited/20, 100*time.Millisecond)))
	}
}

// Receive waits for a value.
func Receive[T any](tb testing.TB, what string, from <-chan T) T {
	tb.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(Timeout):
		tb.Fatalf("gave up waiting for %s", what)
		panic("unreachable")
	}
}
