// Package testenv holds what the tests of several packages share.
package testenv

import (
	"fmt"
	"os"
	"sync"
	"testing"
	"time"
)

// Missing skips a test that needs something which is not installed, or fails it
// if KEELSON_NO_SKIP is set.
func Missing(tb testing.TB, what, remedy string) {
	tb.Helper()
	message := fmt.Sprintf("the tests that need %s: %s", what, remedy)
	if os.Getenv("KEELSON_NO_SKIP") != "" {
		tb.Fatal("KEELSON_NO_SKIP forbids skipping " + message)
	}
	if _, told := announced.LoadOrStore(message, true); !told && !testing.Verbose() {
		announce("skipping " + message)
	}
	tb.Skip("skipping " + message)
}

var announced sync.Map

// announce reaches the user past "go test ./...", which discards the output of
// a package that passes.
func announce(message string) {
	for _, path := range []string{fmt.Sprintf("/proc/%d/fd/2", os.Getppid()), "/dev/tty"} {
		// In a regular file, the go command would write over the message.
		if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() {
			continue
		}
		if out, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
			_, _ = fmt.Fprintln(out, message)
			_ = out.Close()
			return
		}
	}
}

// Patience bounds every wait on a real process. It detects a hang, and says
// nothing about speed.
const Patience = 90 * time.Second

// Eventually waits until condition holds. It is for tests on real time.
func Eventually(tb testing.TB, what string, condition func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Receive waits for a value.
func Receive[T any](tb testing.TB, what string, from <-chan T) T {
	tb.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(Patience):
		tb.Fatalf("gave up waiting for %s", what)
		panic("unreachable")
	}
}
