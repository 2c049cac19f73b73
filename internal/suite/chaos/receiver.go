package chaos

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/fipalloctest"
)

// commitDelay is how long the cloud takes to create an address, whether or not
// its caller waits. Faults land in that time.
const commitDelay = 300 * time.Millisecond

// A backend is all that a process deals with, apart from the API server.
type backend interface {
	fipalloc.Provider
	ping(context.Context) error
	write(context.Context, Write) error
	report(Message)
	sourceFaults() SourceFaults
}

// A receiver is what one operator works for. Its cloud has no unique names, so
// nothing but the operator prevents duplicates.
type receiver struct {
	*recorder
	cloud   *fipalloctest.Provider
	creates atomic.Int64

	mu      sync.Mutex
	highest map[string]uint64 // by Write.Key
}

func newReceiver(operator Operator) *receiver {
	return &receiver{recorder: newRecorder(operator), cloud: fipalloctest.New(fipalloctest.Config{}), highest: map[string]uint64{}}
}

// forgetTokens is what an administrator must do after a restore, since tokens may fall.
func (r *receiver) forgetTokens() {
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.highest)
	r.update(func(h *History) { h.Restores = append(h.Restores, time.Now()) })
}

// receive refuses a write whose token is below the highest that it has seen.
func (r *receiver) receive(w Write) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	w.At, w.Accepted = time.Now(), w.Token >= r.highest[w.Key]
	r.highest[w.Key] = max(r.highest[w.Key], w.Token)
	r.update(func(h *History) { h.Writes = append(h.Writes, w) })
	if !w.Accepted {
		return fmt.Errorf("the token %d is below %d", w.Token, r.highest[w.Key])
	}
	return nil
}

// create fails every fourth call at once, and lets it land all the same. The
// operator's retry then makes a duplicate, which it has to find.
func (r *receiver) create(ctx context.Context, req fipalloc.CreateRequest) (fipalloc.IP, error) {
	if r.creates.Add(1)%4 == 0 {
		time.AfterFunc(commitDelay, func() { _, _ = r.cloud.Create(ctx, req) })
		return fipalloc.IP{}, errors.New("the gateway timed out")
	}
	time.Sleep(commitDelay)
	return r.cloud.Create(ctx, req)
}

// addresses returns what the cloud holds, by key.
func (r *receiver) addresses() map[string][]string {
	ips, _ := r.cloud.List(context.Background(), fipalloc.Filter{}) // Only links fail.
	byKey := map[string][]string{}
	for _, ip := range ips {
		byKey[ip.Key] = append(byKey[ip.Key], ip.Prefix.String())
	}
	return byKey
}

// A link is one process's connection to the receiver.
type link struct {
	receiver *receiver
	replica  int
	process  string
	lost     *atomic.Int32 // how many faults keep the replica from the receiver
	faults   func() SourceFaults
	dead     atomic.Bool // the process has exited
}

var errUnreachable = errors.New("the receiver is unreachable")

// via calls f if the receiver can be reached.
func via[T any](l *link, f func() (T, error)) (none T, _ error) {
	if l.lost.Load() > 0 || l.dead.Load() {
		return none, errUnreachable
	}
	return f()
}

func (l *link) send(f func() error) error {
	_, err := via(l, func() (struct{}, error) { return struct{}{}, f() })
	return err
}

func (l *link) report(m Message) {
	if !l.dead.Load() {
		l.receiver.apply(l.replica, l.process, m)
	}
}

func (l *link) sourceFaults() SourceFaults { return l.faults() }

func (l *link) ping(context.Context) error {
	return l.send(func() error { return nil })
}

func (l *link) write(_ context.Context, w Write) error {
	return l.send(func() error { return l.receiver.receive(w) })
}

func (l *link) List(ctx context.Context, filter fipalloc.Filter) ([]fipalloc.IP, error) {
	return via(l, func() ([]fipalloc.IP, error) { return l.receiver.cloud.List(ctx, filter) })
}

func (l *link) Get(ctx context.Context, id string) (fipalloc.IP, error) {
	return via(l, func() (fipalloc.IP, error) { return l.receiver.cloud.Get(ctx, id) })
}

func (l *link) Create(ctx context.Context, req fipalloc.CreateRequest) (fipalloc.IP, error) {
	return via(l, func() (fipalloc.IP, error) { return l.receiver.create(context.WithoutCancel(ctx), req) })
}

func (l *link) Attach(ctx context.Context, id, target string) error {
	return l.send(func() error { return l.receiver.cloud.Attach(ctx, id, target) })
}

func (l *link) Delete(ctx context.Context, ip fipalloc.IP) error {
	return l.send(func() error { return l.receiver.cloud.Delete(ctx, ip) })
}
