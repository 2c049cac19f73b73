// Package apptest holds what the tests of the example applications share: their
// commands, HTTP clients and proxies, and counts of the work that they cause.
package apptest

import (
	"os/exec"
	"testing"

	"github.com/keelson/keelson/internal/testing/process"
)

// Command builds an application, such as "lease-reaper". It gets an empty
// environment and home, so that it can find no server but those it is given.
func Command(tb testing.TB, application string, args ...string) *exec.Cmd {
	tb.Helper()
	cmd := exec.CommandContext(tb.Context(), process.Binary(tb, "examples/"+application), args...)
	cmd.Env = []string{"HOME=" + tb.TempDir(), "GORACE=atexit_sleep_ms=0 halt_on_error=1"}
	return cmd
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
