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
	// impair gives the way to the API server exactly these faults.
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

// A replica keeps a process running on its machine, and lets faults strike it.
type replica struct {
	index    int
	machine  machine
	receiver *receiver
	lost     atomic.Int32

	mu      sync.Mutex
	life    *life // nil between processes
	network []*Fault
}

// A life is a process, and what has been done to it.
type life struct {
	instance
	name   string
	gone   chan struct{} // closed once its exit is recorded
	next   chan struct{} // closed when its successor may start; nil unless it was asked to exit
	pauses int
}

// supervise starts a process whenever there is none, until ctx ends.
func (r *replica) supervise(ctx context.Context) error {
	for n := 1; ctx.Err() == nil; n++ {
		l := &life{name: fmt.Sprintf("%c%d", 'a'+r.index, n), gone: make(chan struct{})}
		var err error
		if l.instance, err = r.machine.start(&link{receiver: r.receiver, replica: r.index, process: l.name, lost: &r.lost}); err != nil {
			return err
		}
		r.mu.Lock()
		r.life = l
		r.mu.Unlock()

		stop := context.AfterFunc(ctx, func() { l.signal(Kill) })
		at, status := l.wait()
		stop()

		r.mu.Lock()
		r.life = nil
		next := l.next
		r.mu.Unlock()
		r.receiver.exit(Exit{At: at, Replica: r.index, Process: l.name, Asked: next != nil || ctx.Err() != nil, Status: status})
		close(l.gone)
		if next != nil {
			<-next
		}
		sleep(ctx, restartDelay)
	}
	return nil
}

// strike lets a fault run its course. It returns the process that it signalled.
func (r *replica) strike(ctx context.Context, f Fault, began func()) (process string, err error) {
	switch f.Kind {
	case Kill, Terminate:
		return r.end(ctx, f, began)
	case Pause:
		return r.pause(ctx, f, began)
	case LoseReceiver:
		r.lost.Add(1)
		defer r.lost.Add(-1)
	default:
		defer r.impair(f)()
	}
	sleep(ctx, f.For)
	return "", nil
}

// seize waits for a process that has not been asked to exit, and calls f on it
// with the lock held. So no signal of a schedule is wasted.
func (r *replica) seize(ctx context.Context, f func(*life)) (l *life, err error) {
	err = waitFor(ctx, "a process to signal", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		if l = r.life; l == nil || l.next != nil {
			return false
		}
		f(l)
		return true
	})
	return l, err
}

func (r *replica) end(ctx context.Context, f Fault, began func()) (string, error) {
	next := make(chan struct{})
	defer close(next)
	l, err := r.seize(ctx, func(l *life) {
		began()
		l.next = next
		l.signal(f.Kind)
	})
	if err != nil {
		return "", err
	}
	sleep(ctx, f.For)
	select {
	case <-l.gone:
		return l.name, nil
	case <-time.After(testenv.Timeout):
		return l.name, fmt.Errorf("%s has not exited %v after %s", l.name, testenv.Timeout, f.Kind)
	}
}

func (r *replica) pause(ctx context.Context, f Fault, began func()) (string, error) {
	l, err := r.seize(ctx, func(l *life) {
		began()
		l.pauses++
		l.signal(Pause)
	})
	if err != nil {
		return "", err
	}
	sleep(ctx, f.For)
	r.mu.Lock()
	defer r.mu.Unlock()
	if l.pauses--; l.pauses == 0 {
		l.signal(resume)
	}
	return l.name, nil
}

// impair adds a fault to the replica's network.
func (r *replica) impair(f Fault) (heal func()) {
	r.rewire(func() { r.network = append(r.network, &f) })
	return func() {
		r.rewire(func() { r.network = slices.DeleteFunc(r.network, func(other *Fault) bool { return other == &f }) })
	}
}

func (r *replica) rewire(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	faults := make([]Fault, len(r.network))
	for i, f := range r.network {
		faults[i] = *f
	}
	r.machine.impair(faults)
}
