package apptest

import (
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/keelson/keelson/internal/testing/daemon"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// A Process is an application that runs beside a test.
type Process struct {
	*daemon.Daemon

	tb  testing.TB
	pid int
}

// Start starts cmd, and kills it when the test ends. A race or a panic in it fails
// the test, and a test that has failed shows the end of its output.
func Start(tb testing.TB, cmd *exec.Cmd) *Process {
	tb.Helper()
	d, err := daemon.Start(cmd, filepath.Join(tb.TempDir(), "log"))
	must(tb, err)
	tb.Cleanup(func() {
		d.Kill()
		out := d.Output()
		if strings.Contains(out, "DATA RACE") || strings.Contains(out, "panic") {
			tb.Error("the application raced or panicked")
		}
		if tb.Failed() {
			tb.Logf("process %d said:\n%s", cmd.Process.Pid, out[max(0, len(out)-64<<10):])
		}
	})
	return &Process{d, tb, cmd.Process.Pid}
}

// Count returns how often the process has said text.
func (p *Process) Count(text string) int { return strings.Count(p.Output(), text) }

// Says waits until the process has said text.
func (p *Process) Says(text string) {
	p.tb.Helper()
	testenv.Eventually(p.tb, "it says "+text, func() bool { return p.Count(text) > 0 })
}

// Wait returns the exit status, or -1 if a signal ended the process.
func (p *Process) Wait() int {
	p.tb.Helper()
	testenv.Receive(p.tb, "an exit", p.Exited())
	return p.ExitCode()
}

// Stop sends SIGTERM, after which the process must exit with status 0.
func (p *Process) Stop() {
	p.tb.Helper()
	must(p.tb, p.Signal(syscall.SIGTERM))
	if status := p.Wait(); status != 0 {
		p.tb.Fatalf("process %d exited with status %d after SIGTERM", p.pid, status)
	}
}
