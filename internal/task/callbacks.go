package task

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/alarm"
)

// maxPending bounds the calls that wait behind a slow one. Further ones are dropped.
const maxPending = 1000

// Callbacks makes the calls of one hook in order, on a goroutine apart from the
// caller's, which a slow hook therefore cannot hold up.
type Callbacks struct {
	name     string
	watchdog Watchdog
	maxWait  time.Duration

	mu      sync.Mutex
	pending []func()
	idle    chan struct{} // closed when the last call has returned; nil if it has
	slow    bool          // a caller has given up waiting since it was last idle
}

// NewCallbacks returns callbacks whose callers wait for no longer than maxWait.
func NewCallbacks(name string, watchdog Watchdog, maxWait time.Duration) *Callbacks {
	return &Callbacks{name: name, watchdog: watchdog, maxWait: maxWait}
}

// Call has f called, and waits briefly for that. So a quick hook sees each event
// before the next thing happens, as if it had been called directly.
func (c *Callbacks) Call(f func()) {
	c.mu.Lock()
	if len(c.pending) < maxPending {
		c.pending = append(c.pending, f)
	}
	if c.idle == nil {
		c.idle = make(chan struct{})
		go c.run()
	}
	idle, slow := c.idle, c.slow
	c.mu.Unlock()
	if slow {
		return
	}

	limit := alarm.New(c.maxWait)
	defer limit.Stop()
	select {
	case <-idle:
	case <-limit.C:
		c.mu.Lock()
		defer c.mu.Unlock()
		c.slow = c.idle != nil
	}
}

// run makes one call. A goroutine for each survives a hook that calls runtime.Goexit.
func (c *Callbacks) run() {
	c.mu.Lock()
	f := c.pending[0]
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.pending = c.pending[1:]; len(c.pending) > 0 {
			go c.run()
			return
		}
		close(c.idle)
		c.pending, c.idle, c.slow = nil, nil, false
	}()
	c.watchdog.Call(c.name, f)
}

// Idle reports whether every call so far has returned.
func (c *Callbacks) Idle() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.idle == nil
}

// Wait returns once the calls so far have returned, or stop is closed. Those that
// have not begun within the watchdog's limit are dropped.
func (c *Callbacks) Wait(stop <-chan struct{}) {
	c.mu.Lock()
	idle := c.idle
	c.mu.Unlock()
	limit := alarm.Limit(c.watchdog.Limit)
	defer limit.Stop()
	for idle != nil {
		select {
		case <-idle:
			return
		case <-stop:
			return
		case <-limit.C:
			c.mu.Lock()
			c.pending = c.pending[:min(len(c.pending), 1)]
			c.mu.Unlock()
		}
	}
}

// Logger returns a logger that writes to log through c.
func (c *Callbacks) Logger(log *slog.Logger) *slog.Logger {
	return slog.New(callbackHandler{log.Handler(), c})
}

type callbackHandler struct {
	slog.Handler
	callbacks *Callbacks
}

func (h callbackHandler) Handle(ctx context.Context, r slog.Record) error {
	r = r.Clone()
	h.callbacks.Call(func() { _ = h.Handler.Handle(ctx, r) }) // A Logger drops this error too.
	return nil
}

func (h callbackHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return callbackHandler{h.Handler.WithAttrs(attrs), h.callbacks}
}

func (h callbackHandler) WithGroup(name string) slog.Handler {
	return callbackHandler{h.Handler.WithGroup(name), h.callbacks}
}
