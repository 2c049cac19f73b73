// Package apptest runs the applications' binaries in tests, and measures them.
package apptest

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/testing/testenv"
)

// Command builds an application, such as "lease-reaper". It gets an empty
// environment and home, so that it can find no server but those it is given.
func Command(tb testing.TB, application string, args ...string) *exec.Cmd {
	tb.Helper()
	cmd := exec.CommandContext(tb.Context(), testenv.Binary(tb, "examples/"+application), args...)
	cmd.Env = []string{"HOME=" + tb.TempDir(), "GORACE=atexit_sleep_ms=0 halt_on_error=1"}
	return cmd
}

// A Result is what one run printed, and what it took.
type Result struct {
	Stdout, Stderr string
	Cost           Cost

	tb testing.TB
}

// Run runs cmd to its end, which must be with the given exit status.
func Run(tb testing.TB, cmd *exec.Cmd, status int) *Result {
	tb.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	must(tb, cmd.Start())
	exited := make(chan error)
	go func() { exited <- cmd.Wait() }()

	// The peak is sampled, because the one in the exit status includes the parent's.
	var peak int64
	for {
		select {
		case <-time.After(20 * time.Millisecond):
			now, _ := peakOf(cmd.Process.Pid) // It may just have exited.
			peak = max(peak, now)
		case err := <-exited:
			state := cmd.ProcessState
			if state.ExitCode() != status {
				tb.Fatalf("%q: %v, want exit status %d:\n%s%s", cmd.Args[1:], err, status, &stdout, &stderr)
			}
			return &Result{stdout.String(), stderr.String(), Cost{state.UserTime() + state.SystemTime(), peak}, tb}
		}
	}
}

// Says fails the test unless each text is in either output.
func (r *Result) Says(texts ...string) *Result {
	r.tb.Helper()
	for _, text := range texts {
		if !strings.Contains(r.Stdout+r.Stderr, text) {
			r.tb.Fatalf("it does not say %q:\n%s%s", text, r.Stdout, r.Stderr)
		}
	}
	return r
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
