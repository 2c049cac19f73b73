package requeue

import (
	"context"
	"sync/atomic"
	"time"
)

// A callContext is context.WithDeadline, put off until something could wait for it. Most
// reconciles read a cache and find nothing to do, and a timer costs more than the rest of
// their way through the queue.
type callContext struct {
	parent   context.Context
	start    *time.Time // the run's
	deadline instant
	timed    atomic.Pointer[timedContext]
}

type timedContext struct {
	context.Context
	cancel context.CancelFunc
}

// over takes the place of a timedContext in a call that has returned without one.
var over = func() *timedContext {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return &timedContext{ctx, cancel}
}()

func (c *callContext) withTimer() context.Context {
	if c.timed.Load() == nil {
		ctx, cancel := context.WithDeadline(c.parent, c.start.Add(time.Duration(c.deadline)))
		if !c.timed.CompareAndSwap(nil, &timedContext{ctx, cancel}) {
			cancel()
		}
	}
	return c.timed.Load().Context
}

// finish is called when the call has returned, at the given time.
func (c *callContext) finish(now instant) {
	if now >= c.deadline || c.parent.Err() != nil { // That cause must stay in sight.
		c.withTimer()
	}
	if !c.timed.CompareAndSwap(nil, over) {
		c.timed.Load().cancel()
	}
}

func (c *callContext) Deadline() (time.Time, bool) {
	own := c.start.Add(time.Duration(c.deadline))
	if outer, ok := c.parent.Deadline(); ok && outer.Before(own) {
		return outer, true
	}
	return own, true
}

func (c *callContext) Done() <-chan struct{} { return c.withTimer().Done() }

func (c *callContext) Err() error {
	if c.timed.Load() == nil && c.parent.Err() == nil && instant(time.Since(*c.start)) < c.deadline {
		return nil
	}
	return c.withTimer().Err()
}

func (c *callContext) Value(key any) any {
	value := c.parent.Value(key)
	if _, isContext := value.(context.Context); isContext {
		// Package context finds a cause, and attaches children, by asking for the nearest
		// context that can be cancelled.
		if own := c.withTimer().Value(key); own != nil {
			return own
		}
	}
	return value
}
