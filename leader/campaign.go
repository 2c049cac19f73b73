package leader

import (
	"context"
	"errors"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/backoff"
	"github.com/keelson/keelson/internal/termcheck"
)

// A campaign decides what one Run sends to the API server, and when. It makes
// one request at a time, and one goroutine at a time uses it.
type campaign struct {
	*Elector
	watcher *watcher

	stale    bool      // the view may be wrong: read before deciding
	claimed  bool      // a write that names us may have landed
	heard    time.Time // when a read or an event last confirmed the view
	wrote    time.Time // when the last acknowledged write was sent
	sent     time.Time // when the last write was sent
	failures int
	retryAt  time.Time
}

// acquire campaigns until a term begins. It returns nil if ctx ends first.
func (c *campaign) acquire(ctx context.Context) *term {
	// Cancelling a write would leave a claim that we might not find to release.
	writeCtx := context.WithoutCancel(ctx)
	for termcheck.Err(ctx) == nil { // This Run may itself be another elector's work.
		v := &c.view
		switch {
		case c.stale:
			if c.await(ctx, time.Time{}) {
				c.read(ctx)
			}
		case v.lease == nil:
			if c.await(ctx, time.Time{}) {
				_ = c.write(writeCtx, c.client.create, created(c.cfg.Namespace, c.cfg.Name, c.identity, c.cfg.publishedSeconds(), time.Now()))
			}
		case v.holding(time.Now()) && c.renewAt().Before(v.holdUntil):
			if c.await(ctx, c.renewAt()) {
				c.renew(writeCtx)
			}
		case v.coordinated() || !v.ours() && c.pollAt().Before(v.availableAt()):
			if c.await(ctx, c.pollAt()) {
				c.read(ctx)
			}
		case c.await(ctx, v.availableAt()):
			v.claim()
			if c.write(writeCtx, c.client.update, v.acquired(c.identity, c.cfg.publishedSeconds(), time.Now())) != nil {
				continue
			}
			if t := c.begin(ctx); t != nil {
				return t
			}
		}
	}
	return nil
}

// begin starts the term that the last write acquired, unless it is already over.
func (c *campaign) begin(ctx context.Context) *term {
	t := newTerm(ctx, c.view.record, c.wrote.Add(c.cfg.RenewDeadline))
	c.term.Store(t)
	c.catchUp()
	if err := t.Check(); err != nil {
		t.end(err)
		return nil
	}
	return t
}

// keep renews the Lease for as long as it is ours and ctx lasts. That goes on
// after the term has ended, to keep others out while its work drains.
func (c *campaign) keep(ctx, requestCtx context.Context) {
	for ctx.Err() == nil {
		switch {
		case c.stale:
			if c.await(ctx, time.Time{}) {
				c.read(requestCtx)
			}
		case !c.view.ours():
			return
		case c.await(ctx, c.renewAt()):
			c.renew(requestCtx)
		}
	}
}

// release frees the Lease if it is ours. It is only a courtesy, so it gives up
// soon, and does not try once the record has expired anyway.
func (c *campaign) release(ctx context.Context) {
	timeout := min(2*c.cfg.requestTimeout(), time.Until(c.sent.Add(c.cfg.LeaseDuration)))
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	defer cancel()

	c.retryAt = time.Time{}
	for c.claimed {
		switch {
		case c.view.holding(time.Now()):
			c.log.Info("leaving the Lease to expire, because its hold is not over")
			return
		case ctx.Err() != nil || c.failures > 0 && c.refused():
			c.log.Warn("could not release the Lease, so it will expire")
			return
		case !c.await(ctx, time.Time{}):
		case c.stale:
			c.read(ctx)
		case !c.view.ours():
			return
		case c.write(ctx, c.client.update, c.view.released(time.Now())) == nil:
			c.log.Info("released the Lease")
			return
		}
	}
}

func (c *campaign) renewAt() time.Time { return c.wrote.Add(c.cfg.RetryPeriod) }

// pollAt returns when a standby reads the Lease. A working watch reports a
// renewal every RetryPeriod, so it polls only when one is overdue.
func (c *campaign) pollAt() time.Time {
	if c.watcher.open.Load() {
		return c.heard.Add(c.cfg.RetryPeriod * 3 / 2)
	}
	return c.heard.Add(c.cfg.RetryPeriod)
}

// await waits until t and any backoff have passed. It returns false if ctx ended
// or the view changed first, and the caller must then decide afresh.
func (c *campaign) await(ctx context.Context, t time.Time) bool {
	timer := alarm.New(max(time.Until(t), time.Until(c.retryAt)))
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return false
		case r := <-c.watcher.news:
			if c.hear(r) {
				return false
			}
		case <-timer.C:
			return ctx.Err() == nil
		}
	}
}

// catchUp takes in an event that is already waiting.
func (c *campaign) catchUp() {
	select {
	case r := <-c.watcher.news:
		c.hear(r)
	default:
	}
}

// hear takes in an event, unless replies have overtaken it.
func (c *campaign) hear(r record) bool {
	if r.version <= c.view.version {
		return false
	}
	c.observe(r)
	return true
}

func (c *campaign) read(ctx context.Context) {
	r, err := c.client.get(ctx)
	if err != nil {
		if !errors.Is(ctx.Err(), context.Canceled) {
			c.fail(err)
			c.report(&c.readErr, err)
		}
		return
	}
	c.report(&c.readErr, nil)
	if r.lease == nil {
		r.version = c.view.version // Older events stay old.
	}
	c.stale = false
	c.watcher.audit(r.version)
	c.observe(r)
}

func (c *campaign) renew(ctx context.Context) {
	err := c.write(ctx, c.client.update, c.view.renewed(c.cfg.publishedSeconds(), time.Now()))
	if t := c.term.Load(); t != nil && err == nil {
		t.extend(c.wrote.Add(c.cfg.RenewDeadline))
	}
	if hook := c.cfg.Hooks.Renewed; hook != nil {
		hook(Renewal{Duration: time.Since(c.sent), Err: err})
	}
}

func (c *campaign) write(ctx context.Context, send func(context.Context, *coordinationv1.Lease) (record, error), lease *coordinationv1.Lease) error {
	c.sent, c.claimed = time.Now(), true
	r, err := send(ctx, lease)
	if err != nil {
		c.fail(err)
		if !errors.Is(err, errStale) && !errors.Is(ctx.Err(), context.Canceled) {
			c.report(&c.writeErr, err)
		}
		return err
	}
	c.wrote, c.failures = c.sent, 0
	c.report(&c.writeErr, nil)
	c.watcher.audit(r.version)
	c.observe(r)
	return nil
}

// fail schedules the read that follows any failure: a write that failed may
// have happened all the same. The first retry is immediate.
func (c *campaign) fail(err error) {
	c.stale = true
	c.failures++
	if c.failures > 1 {
		c.retryAt = time.Now().Add(backoff.Delay(c.failures-1, c.cfg.RetryPeriod/16, c.cfg.RetryPeriod/2))
	}
	if t := c.term.Load(); t != nil {
		t.blame(err)
	}
}

// observe makes r the view, and acts on what has changed.
func (c *campaign) observe(r record) {
	if t := c.term.Load(); t != nil {
		t.confront(r)
	}
	before := c.view.record
	c.heard = time.Now()
	if c.view.observe(r, c.heard) {
		c.log.Info("created the Lease, and will lead after a hold: it may have been deleted under a leader that is still working",
			"hold", c.view.holdUntil.Sub(c.heard))
	}
	if !c.view.ours() && r.lease != nil && !r.same(before) {
		// Someone else is using the Lease, so our attempts on it are history.
		c.claimed, c.failures, c.retryAt = false, 0, time.Time{}
		if !apierrors.IsForbidden(c.writeErr) { // That would happen again.
			c.report(&c.writeErr, nil)
		}
	}
	c.claimed = c.claimed || c.view.ours()
	c.announce(before)
}
