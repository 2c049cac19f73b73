package process

import (
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/keelson/keelson/internal/testing/testenv"
)

// A TestProcess is a [Process] that belongs to a test. Its methods fail that test
// instead of returning an error.
type TestProcess struct {
	*Process

	tb testing.TB
}

// StartForTest starts cmd, and kills it when the test ends. A race or a panic in it
// fails the test, and a test that has failed shows the end of its output.
func StartForTest(tb testing.TB, cmd *exec.Cmd) *TestProcess {
	tb.Helper()
	p, err := Start(cmd, filepath.Join(tb.TempDir(), "log"))
	must(tb, err)
	tb.Cleanup(func() {
		p.Kill()
		out := p.Output()
		if strings.Contains(out, "DATA RACE") || strings.Contains(out, "panic") {
			tb.Error("the process raced or panicked")
		}
		if tb.Failed() {
			tb.Logf("process %d said:\n%s", p.pid(), out[max(0, len(out)-64<<10):])
		}
	})
	return &TestProcess{p, tb}
}

// Count returns how often the process has said text.
func (p *TestProcess) Count(text string) int { return strings.Count(p.Output(), text) }

// Says waits until the process has said text.
func (p *TestProcess) Says(text string) {
	p.tb.Helper()
	testenv.Eventually(p.tb, "it says "+text, func() bool { return p.Count(text) > 0 })
}

// Wait returns the exit status, or -1 if a signal ended the process.
func (p *TestProcess) Wait() int {
	p.tb.Helper()
	testenv.Receive(p.tb, "an exit", p.Exited())
	return p.ExitCode()
}

// Stop sends SIGTERM, after which the process must exit with status 0.
func (p *TestProcess) Stop() {
	p.tb.Helper()
	must(p.tb, p.Signal(syscall.SIGTERM))
	if status := p.Wait(); status != 0 {
		p.tb.Fatalf("process %d exited with status %d after SIGTERM", p.pid(), status)
	}
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
