// Package process builds, starts, waits for and measures the child processes of
// the tests: real servers, and this module's own commands.
package process

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// A Process is a child process. On Linux it dies with this one.
type Process struct {
	cmd    *exec.Cmd
	log    string // the file that has its output; empty under [Run]
	exited chan struct{}
}

// Start starts cmd, appending its output to the file log.
func Start(cmd *exec.Cmd, log string) (*Process, error) {
	out, err := os.OpenFile(log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = out.Close() }()
	cmd.Stdout, cmd.Stderr = out, out
	return start(cmd, log)
}

// start starts cmd, and a goroutine that waits for it.
func start(cmd *exec.Cmd, log string) (*Process, error) {
	dieWithParent(cmd)
	p := &Process{cmd: cmd, log: log, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		defer close(p.exited)
		pinThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // ExitCode has the result.
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// Await calls ready until it succeeds, the process exits or ctx ends.
func (p *Process) Await(ctx context.Context, ready func(context.Context) error) error {
	for {
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
		err := ready(attempt)
		cancel()
		if err == nil {
			return nil
		}
		select {
		case <-p.exited:
			return p.CheckRunning()
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready: %w\n%s", p.name(), err, p.tail())
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// Signal sends a signal to the process.
func (p *Process) Signal(signal os.Signal) error { return p.cmd.Process.Signal(signal) }

// Kill ends the process and waits for it. A nil Process has nothing to kill.
func (p *Process) Kill() {
	if p != nil {
		_ = p.cmd.Process.Kill() // It may have exited already.
		<-p.exited
	}
}

// Exited is closed when the process has exited.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// CheckRunning returns nil while the process runs. Afterwards it returns an error
// with the exit status and the end of the output.
func (p *Process) CheckRunning() error {
	select {
	case <-p.exited:
		return fmt.Errorf("%s exited with status %d:\n%s", p.name(), p.ExitCode(), p.tail())
	default:
		return nil
	}
}

// ExitCode waits for the process to exit. It returns -1 if a signal ended it.
func (p *Process) ExitCode() int {
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// Output returns what the process has written so far.
func (p *Process) Output() string {
	out, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return string(out)
}

func (p *Process) name() string { return filepath.Base(p.cmd.Path) }

func (p *Process) pid() int { return p.cmd.Process.Pid }

func (p *Process) tail() string {
	out := p.Output()
	return out[max(0, len(out)-4000):]
}
