package barrier

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"
)

// A state is never modified, so that it can be read without the lock.
type state struct {
	since   time.Time
	opening *opening      // nil while closed
	err     *closedError  // nil while open
	opened  chan struct{} // while closed: closed when this closed period ends
}

// An opening is one stretch during which the barrier is open.
type opening struct {
	// holds counts the requests inside, plus one until the barrier closes.
	holds   atomic.Int64
	drained chan struct{}
	guards  map[context.Context]context.CancelCauseFunc // under the barrier's lock
}

// enter takes a hold, unless the opening is over and has drained.
func (o *opening) enter() bool {
	for n := o.holds.Load(); n > 0; n = o.holds.Load() {
		if o.holds.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

func (o *opening) leave() {
	if o.holds.Add(-1) == 0 {
		close(o.drained)
	}
}

func (b *Barrier) closedState(check string, cause error, since time.Time, opened chan struct{}) *state {
	return &state{since: since, opened: opened, err: &closedError{check: check, cause: cause, since: since, retry: b.cfg.Interval}}
}

// The methods below are called with the lock held.

func (b *Barrier) open() {
	old := b.state.Load()
	if old.opening != nil {
		return
	}
	o := &opening{drained: make(chan struct{}), guards: map[context.Context]context.CancelCauseFunc{}}
	o.holds.Store(1)
	b.state.Store(&state{since: time.Now(), opening: o})
	close(old.opened)
	b.resetCause = nil
	for _, c := range b.checks {
		c.logged = false
	}
	b.notify(true, old.err, time.Since(old.since))
}

// close closes the barrier, or changes why it is closed.
func (b *Barrier) close(check string, cause error) {
	old := b.state.Load()
	if old.opening == nil {
		b.state.Store(b.closedState(check, cause, old.since, old.opened))
		return
	}
	closed := b.closedState(check, cause, time.Now(), make(chan struct{}))
	b.state.Store(closed)
	for _, cancel := range old.opening.guards {
		//mutant:skip Closing cancels the guarded work.
		cancel(closed.err)
	}
	old.opening.leave()
	b.draining = slices.DeleteFunc(append(b.draining, old.opening), func(o *opening) bool { return o.holds.Load() == 0 })
	b.notify(false, closed.err, time.Since(old.since))
}

func (b *Barrier) reset(cause error) {
	b.resets++
	if b.state.Load().opening == nil && errors.Is(cause, ErrClosed) {
		return // It adds nothing, and its message would nest without end.
	}
	if b.resetCause = cause; cause == nil {
		b.resetCause = errReset
	}
	b.close("", b.resetCause)
}

// record takes in the result of a call that began after the given number of resets.
func (b *Barrier) record(c *check, result CheckResult, resets uint64) CheckResult {
	if result.Err != nil {
		result.Failures = c.last.Failures + 1
	}
	c.last, c.resets = result, resets

	switch {
	case b.state.Load().opening == nil:
		b.reevaluate()
	case result.Failures >= b.cfg.Failures:
		c.logged = true
		b.close(c.name, result.Err)
	}
	return result
}

// reevaluate opens a closed barrier, or brings its cause up to date.
func (b *Barrier) reevaluate() {
	var failing, waiting *check
	for _, c := range slices.Backward(b.checks) {
		switch {
		case c.last.Err != nil:
			failing = c
			if last := c.last; !c.logged {
				c.logged = true
				b.effects = append(b.effects, func() {
					b.cfg.Logger.Warn("a check keeps the barrier closed", "check", last.Name, "cause", last.Err)
				})
			}
			//mutant:false A check begun before a Reset cannot reopen the barrier.
		case c.resets != b.resets:
			waiting = c
		}
	}
	switch {
	case failing != nil:
		b.close(failing.name, failing.last.Err)
	case waiting == nil:
		b.open()
	case b.resetCause != nil:
		b.close("", b.resetCause)
	default:
		b.close(waiting.name, errNoAnswer)
	}
}

func (b *Barrier) notify(open bool, err *closedError, lasted time.Duration) {
	b.effects = append(b.effects, func() {
		level, message, key := slog.LevelWarn, "the barrier closed", "open_for"
		if open {
			level, message, key = slog.LevelInfo, "the barrier opened", "closed_for"
		} else if errors.Is(err, errStopped) {
			level = slog.LevelInfo
		}
		attrs := []slog.Attr{slog.Duration(key, lasted)}
		if !open || !errors.Is(err, errNoAnswer) {
			if err.check != "" {
				attrs = append(attrs, slog.String("check", err.check))
			}
			attrs = append(attrs, slog.Any("cause", err.cause))
		}
		b.cfg.Logger.LogAttrs(context.Background(), level, message, attrs...)
		if hook := b.cfg.Hooks.Changed; hook != nil {
			hook(Change{Open: open, Err: err, Lasted: lasted})
		}
	})
}

// unlock releases the lock and applies the effects that are due. One goroutine
// at a time does that, for all, which keeps them in order without holding a lock
// across a hook.
func (b *Barrier) unlock() {
	for !b.applying && len(b.effects) > 0 {
		effects := b.effects
		b.effects, b.applying = nil, true
		b.mu.Unlock()
		b.apply(effects)
		b.mu.Lock()
	}
	b.mu.Unlock()
}

func (b *Barrier) apply(effects []func()) {
	defer func() { // Also after a panic, which net/http may recover from.
		b.mu.Lock()
		defer b.mu.Unlock()
		b.applying = false
	}()
	for _, effect := range effects {
		b.watchdog.Call("the Changed hook or the Logger", effect)
	}
}
