// Package daemon runs the real servers and programs of the tests.
package daemon

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// A Daemon is a child process whose output goes to a file.
type Daemon struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

// Start starts cmd, appending its output to the file log. On Linux the process
// dies with this one.
func Start(cmd *exec.Cmd, log string) (*Daemon, error) {
	out, err := os.OpenFile(log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = out.Close() }()
	cmd.Stdout, cmd.Stderr = out, out
	dieWithParent(cmd)

	d := &Daemon{cmd: cmd, log: log, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		defer close(d.exited)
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
	return d, nil
}

// Await calls ready until it succeeds, the process exits or ctx ends.
func (d *Daemon) Await(ctx context.Context, ready func(context.Context) error) error {
	name := filepath.Base(d.cmd.Path)
	for {
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
		err := ready(attempt)
		cancel()
		if err == nil {
			return nil
		}
		select {
		case <-d.exited:
			return fmt.Errorf("%s exited with status %d:\n%s", name, d.ExitCode(), d.tail())
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready: %w\n%s", name, err, d.tail())
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// Signal sends a signal to the process.
func (d *Daemon) Signal(signal os.Signal) error { return d.cmd.Process.Signal(signal) }

// Kill ends the process and waits for it. A nil Daemon has nothing to kill.
func (d *Daemon) Kill() {
	if d != nil {
		_ = d.cmd.Process.Kill() // It may have exited already.
		<-d.exited
	}
}

// Exited is closed when the process has exited.
func (d *Daemon) Exited() <-chan struct{} { return d.exited }

// ExitCode waits for the process to exit. It returns -1 if a signal ended it.
func (d *Daemon) ExitCode() int {
	<-d.exited
	return d.cmd.ProcessState.ExitCode()
}

// Output returns what the process has written so far.
func (d *Daemon) Output() string {
	out, err := os.ReadFile(d.log)
	if err != nil {
		return err.Error()
	}
	return string(out)
}

func (d *Daemon) tail() string {
	out := d.Output()
	return out[max(0, len(out)-4000):]
}
