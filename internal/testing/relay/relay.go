// Package relay is a TCP proxy on loopback that can cut its clients off.
package relay

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/alarm"
)

// A Relay forwards connections to one address. It is safe for concurrent use.
type Relay struct {
	listener net.Listener
	target   string
	stop     context.CancelFunc
	serving  sync.WaitGroup
	accepted atomic.Int64

	mu        sync.Mutex
	links     map[*link]struct{}
	blackHole bool
	refusing  bool
	requests  flow
	replies   flow
}

// A flow is one direction of every connection. Its zero value delays nothing.
type flow struct {
	held  chan struct{} // closed when data may pass; nil if it does
	delay time.Duration
}

func (f *flow) hold() {
	if f.held == nil {
		f.held = make(chan struct{})
	}
}

func (f *flow) release() {
	if f.held != nil {
		close(f.held)
	}
	*f = flow{}
}

// A link is one client's connection.
type link struct {
	close context.CancelFunc
	dead  atomic.Bool // whatever arrives is dropped
}

// New starts a relay to target, a host and port.
func New(target string) (*Relay, error) {
	ctx, stop := context.WithCancel(context.Background())
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		stop()
		return nil, fmt.Errorf("relay: %w", err)
	}
	r := &Relay{listener: listener, target: target, stop: stop, links: map[*link]struct{}{}}
	r.serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			r.accepted.Add(1)
			r.serving.Go(func() { r.serve(ctx, conn) })
		}
	})
	return r, nil
}

// Dial connects to the relay, whatever address it is given. As a client's dial
// function it leaves the server's name in place for TLS to verify.
func (r *Relay) Dial(ctx context.Context, _, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", r.Addr())
}

// Addr returns the host and port on which the relay listens.
func (r *Relay) Addr() string { return r.listener.Addr().String() }

// Accepted returns how many connections clients have made.
func (r *Relay) Accepted() int { return int(r.accepted.Load()) }

// BlackHole drops all traffic and closes nothing. The connections it affects
// stay dead after Heal, as when a firewall has lost their state.
func (r *Relay) BlackHole() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.blackHole = true
	for l := range r.links {
		l.dead.Store(true)
	}
}

// Refuse closes every connection, and each new one until Heal.
func (r *Relay) Refuse() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refusing = true
	for l := range r.links {
		l.close()
	}
}

// HoldRequests keeps back what clients send, and delivers it on Heal, as TCP
// does after a black hole in that direction.
func (r *Relay) HoldRequests() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.requests.hold()
}

// HoldReplies is HoldRequests for what the target sends.
func (r *Relay) HoldReplies() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.replies.hold()
}

// SlowReplies delays each piece of what the target sends.
func (r *Relay) SlowReplies(delay time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.replies.delay = delay
}

// Heal lets new connections through, and releases what is held.
func (r *Relay) Heal() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.blackHole, r.refusing = false, false
	r.requests.release()
	r.replies.release()
}

// Close ends every connection and waits for the relay's goroutines.
func (r *Relay) Close() {
	_ = r.listener.Close()
	r.stop()
	r.serving.Wait()
}

func (r *Relay) serve(ctx context.Context, client net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	l := &link{close: cancel}
	if !r.admit(l) {
		return
	}
	defer r.forget(l)

	server, err := (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, "tcp", r.target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	r.serving.Go(func() {
		l.forward(client, server, func() { r.pass(ctx, &r.replies) })
		if !l.dead.Load() { // In a black hole, not even the close gets through.
			cancel()
		}
	})
	l.forward(server, client, func() { r.pass(ctx, &r.requests) })
}

func (r *Relay) admit(l *link) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.refusing {
		return false
	}
	l.dead.Store(r.blackHole)
	r.links[l] = struct{}{}
	return true
}

func (r *Relay) forget(l *link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.links, l)
}

// pass waits until data may go on in one direction.
func (r *Relay) pass(ctx context.Context, direction *flow) {
	r.mu.Lock()
	f := *direction
	r.mu.Unlock()
	if f.held != nil {
		select {
		case <-f.held:
		case <-ctx.Done():
		}
	}
	if f.delay > 0 {
		alarm.Sleep(ctx, f.delay)
	}
}

func (l *link) forward(to, from net.Conn, beforeWrite func()) {
	buf := make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		beforeWrite()
		if l.dead.Load() {
			continue
		}
		if _, err := to.Write(buf[:n]); err != nil {
			return
		}
	}
}
