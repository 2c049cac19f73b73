package testenv

import (
	"math/rand/v2"
	"os"
	"strconv"
	"testing"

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

// InParallel calls f with each number under n, eight at a time.
func InParallel(n int, f func(i int)) {
	var calls errgroup.Group
	calls.SetLimit(8)
	for i := range n {
		calls.Go(func() error { f(i); return nil })
	}
	_ = calls.Wait() // None returns an error.
}

// Seed is for a random test that is too slow for rapid. It is RAPID_SEED, or 1, and is picked at
// random if that is 0. The test logs it.
func Seed(tb testing.TB) int {
	tb.Helper()
	seed := 1 + rand.N(1<<30)
	if os.Getenv("RAPID_SEED") != "0" {
		seed = Setting(tb, "RAPID_SEED", 1)
	}
	tb.Log("RAPID_SEED =", seed)
	return seed
}
