// Package testenv holds what the tests of several packages share.
package testenv

import (
	"fmt"
	"os"
	"sync"
	"testing"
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
