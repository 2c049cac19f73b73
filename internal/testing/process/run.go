package process

import (
	"os/exec"
	"strings"
	"testing"
	"time"
)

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
	p, err := start(cmd, "")
	must(tb, err)

	// The peak is sampled, because the one in the exit status includes the parent's.
	var peak int64
	for {
		select {
		case <-time.After(20 * time.Millisecond):
			now, _ := peakOf(p.pid()) // It may just have exited.
			peak = max(peak, now)
		case <-p.exited:
			state := cmd.ProcessState
			if state.ExitCode() != status {
				tb.Fatalf("%q: %v, want exit status %d:\n%s%s", cmd.Args[1:], state, status, &stdout, &stderr)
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
