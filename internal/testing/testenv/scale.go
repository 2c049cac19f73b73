package testenv

import (
	"os"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

// Scale returns how many times their usual size the applications' benchmarks
// are: KEELSON_SCALE, or 1.
func Scale(tb testing.TB) int {
	tb.Helper()
	return Setting(tb, "KEELSON_SCALE", 1)
}

// Setting returns the positive number in an environment variable, or fallback if
// that is empty.
func Setting(tb testing.TB, variable string, fallback int) int {
	tb.Helper()
	text := os.Getenv(variable)
	if text == "" {
		return fallback
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		tb.Fatalf("%s is %q, which is not a positive number", variable, text)
	}
	return n
}

// EventuallyAtScale is [Eventually] for work that grows with [Scale]. It waits
// longer, and looks less often.
func EventuallyAtScale(tb testing.TB, what string, condition func() bool) {
	tb.Helper()
	scale := Scale(tb)
	for deadline := time.Now().Add(time.Duration(scale) * Patience); !condition(); time.Sleep(time.Duration(scale) * 20 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}

// InParallel calls f with each number under n, eight at a time.
func InParallel(n int, f func(i int)) {
	var calls errgroup.Group
	calls.SetLimit(8)
	for i := range n {
		calls.Go(func() error { f(i); return nil })
	}
	_ = calls.Wait() // None returns an error.
}
