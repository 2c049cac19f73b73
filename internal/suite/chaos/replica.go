package chaos

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/testing/testenv"
)

// A machine runs one replica's processes, one after another.
type machine interface {
	start(*link) (instance, error)
	// impair sets the faults of the connection to the API server, replacing earlier ones.
	impair([]Fault)
}

// An instance is one process of a replica, real or simulated.
type instance interface {
	// signal sends the signal of a Kill, a Terminate or a Pause, or a resume.
	signal(Kind)
	// wait returns when and how the process exited, once all that it sent has arrived.
	wait() (at time.Time, status int)
}

const resume Kind = "SIGCONT"

// restartDelay is far less than a kubelet's, which favours operators that exit.
const restartDelay = 100 * time.Millisecond

// A replica keeps a process running on its machine, and injects faults into it.
type replica struct {
	index    int
	machine  machine
	receiver *receiver
	lost     atomic.Int32

	mu      sync.Mutex
	current *processState // nil between processes
	network []*Fault
	source  []*Fault // those of the type that holds the keys
}

// A processState is a process, and what has been done to it.
type processState struct {
	instance
	name   string
	gone   chan struct{} // closed once its exit is recorded
	next   chan struct{} // closed when its successor may start; nil unless it was asked to exit
	pauses int
}

// supervise starts a process whenever there is none, until ctx ends.
func (r *replica) supervise(ctx context.Context) error {
	for n := 1; ctx.Err() == nil; n++ {
		p := &processState{name: fmt.Sprintf("%c%d", 'a'+r.index, n), gone: make(chan struct{})}
		var err error
		l := &link{receiver: r.receiver, replica: r.index, process: p.name, lost: &r.lost, faults: r.sourceFaults}
		if p.instance, err = r.machine.start(l); err != nil {
			return err
		}
		r.mu.Lock()
		r.current = p
		r.mu.Unlock()

		stop := context.AfterFunc(ctx, func() { p.signal(Kill) })
		at, status := p.wait()
		stop()

		r.mu.Lock()
		r.current = nil
		next := p.next
		r.mu.Unlock()
		r.receiver.exit(Exit{At: at, Replica: r.index, Process: p.name, Asked: next != nil || ctx.Err() != nil, Status: status})
		close(p.gone)
		if next != nil {
			<-next
		}
		sleep(ctx, restartDelay)
	}
	return nil
}

// inject applies a fault for its duration. It returns the process that it signalled.
// It calls began as it sends a signal, or once a fault of the source is in force.
func (r *replica) inject(ctx context.Context, f Fault, began func()) (process string, err error) {
	switch f.Kind {
	case Kill, Terminate:
		return r.end(ctx, f, began)
	case Pause:
		return r.pause(ctx, f, began)
	case LoseReceiver:
		r.lost.Add(1)
		defer r.lost.Add(-1)
	case SilentWatch, LateWatch, Unlistable:
		defer r.impairSource(f)()
		began()
	default:
		defer r.impair(f)()
	}
	sleep(ctx, f.For)
	return "", nil
}

// withRunningProcess waits for a process that has not been asked to exit, and calls f
// on it. Two faults could pick the same process, and the second signal would be
// wasted on one that is already exiting. The lock is held across f to prevent that.
func (r *replica) withRunningProcess(ctx context.Context, f func(*processState)) (p *processState, err error) {
	err = waitFor(ctx, "a process to signal", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		if p = r.current; p == nil || p.next != nil {
			return false
		}
		f(p)
		return true
	})
	return p, err
}

func (r *replica) end(ctx context.Context, f Fault, began func()) (string, error) {
	next := make(chan struct{})
	defer close(next)
	p, err := r.withRunningProcess(ctx, func(p *processState) {
		began()
		p.next = next
		p.signal(f.Kind)
	})
	if err != nil {
		return "", err
	}
	sleep(ctx, f.For)
	select {
	case <-p.gone:
		return p.name, nil
	case <-time.After(testenv.Timeout):
		return p.name, fmt.Errorf("%s has not exited %v after %s", p.name, testenv.Timeout, f.Kind)
	}
}

func (r *replica) pause(ctx context.Context, f Fault, began func()) (string, error) {
	p, err := r.withRunningProcess(ctx, func(p *processState) {
		began()
		p.pauses++
		p.signal(Pause)
	})
	if err != nil {
		return "", err
	}
	sleep(ctx, f.For)
	r.mu.Lock()
	defer r.mu.Unlock()
	if p.pauses--; p.pauses == 0 {
		p.signal(resume)
	}
	return p.name, nil
}

// impair adds a fault to the replica's network.
func (r *replica) impair(f Fault) (heal func()) {
	r.applyFaults(func() { r.network = append(r.network, &f) })
	return func() {
		r.applyFaults(func() { r.network = slices.DeleteFunc(r.network, func(other *Fault) bool { return other == &f }) })
	}
}

// impairSource adds a fault to the replica's access to its keys.
func (r *replica) impairSource(f Fault) (heal func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.source = append(r.source, &f)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.source = slices.DeleteFunc(r.source, func(other *Fault) bool { return other == &f })
	}
}

func (r *replica) sourceFaults() (faults SourceFaults) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range r.source {
		faults.Silent = faults.Silent || f.Kind == SilentWatch
		faults.Unlistable = faults.Unlistable || f.Kind == Unlistable
		if f.Kind == LateWatch {
			faults.Lag = max(faults.Lag, f.lag())
		}
	}
	return faults
}

func (r *replica) applyFaults(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	faults := make([]Fault, len(r.network))
	for i, f := range r.network {
		faults[i] = *f
	}
	r.machine.impair(faults)
}
