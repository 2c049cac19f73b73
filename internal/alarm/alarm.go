// Package alarm provides timers that are safe under testing/synctest with the
// race detector, which is how users are told to test.
//
// In a bubble, Go 1.26 fires a timer that is already due on whichever goroutine
// sets it or selects on its channel. Two doing so at once corrupt the race
// detector's state and crash the test binary. An AfterFunc with a positive delay
// is always fired by the bubble itself, so this package uses nothing else.
package alarm

import (
	"context"
	"math"
	"time"
)

// Never is a delay that does not end.
const Never time.Duration = math.MaxInt64

// An Alarm rings once each time it is set. Its methods are safe for concurrent use.
type Alarm struct {
	// C receives the ring. One from an earlier setting may still arrive.
	C <-chan struct{}

	ring  func()
	timer *time.Timer
}

// New returns an alarm that is set to ring after d.
func New(d time.Duration) *Alarm {
	c := make(chan struct{}, 1)
	a := &Alarm{C: c, ring: func() {
		select {
		case c <- struct{}{}:
		default:
		}
	}}
	a.timer = time.AfterFunc(Never, a.ring)
	a.Set(d)
	return a
}

// Limit is like New, except that a negative d means no limit.
func Limit(d time.Duration) *Alarm {
	if d < 0 {
		d = Never
	}
	return New(d)
}

// Set makes the alarm ring after d, instead of when it was going to.
func (a *Alarm) Set(d time.Duration) {
	if d > 0 {
		a.timer.Reset(d)
		return
	}
	a.timer.Stop()
	a.ring()
}

// Stop releases the alarm's timer.
func (a *Alarm) Stop() { a.timer.Stop() }

// Sleep waits for d, and reports whether ctx is still live afterwards.
func Sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		a := New(d)
		defer a.Stop()
		select {
		case <-ctx.Done():
		case <-a.C:
		}
	}
	return ctx.Err() == nil
}

// After calls f after d, on a goroutine of its own, or before it returns if d is
// not positive.
func After(d time.Duration, f func()) {
	if d > 0 {
		time.AfterFunc(d, f)
	} else {
		f()
	}
}
