package leader

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/joint"
	"github.com/keelson/keelson/internal/termcheck"
)

// A campaign sends one Run's requests to the API server. Each of its loops decides
// the next step (see step.go), waits for its time, and acts. It makes one request
// at a time, and one goroutine at a time uses it.
type campaign struct {
	*Elector
	requests
	observers
	watcher  *watcher
	takeover *takeover
	working  atomic.Bool // a term's work is running

	unanswered unanswered

	joint joint.Protocol    // nil for a plain elector
	group joint.Observation // what that makes of the view

	mayPatch     bool      // see checkPatch
	patchChecked time.Time // when that last tried
}

func newCampaign(e *Elector) *campaign {
	c := &campaign{Elector: e, requests: requests{stale: true}, observers: newObservers(e)}
	c.watcher = newWatcher(e, c.log, c.reportStuck)
	c.takeover = newTakeover(e, c.log, c.reportStuck)
	return c
}

func (c *campaign) situation(goal joint.Goal) situation {
	s := situation{
		requests: c.requests, view: &c.view, now: time.Now(),
		watching: c.watcher.open.Load(), refused: c.refused(), sitOutUntil: c.sitOut.until,
	}
	if c.joint != nil {
		s.group = pointerTo(c.joint.Due(goal))
	}
	return s
}

// acquire campaigns until a term begins. It returns nil if ctx ends first.
func (c *campaign) acquire(ctx context.Context) *term {
	// A write that is cancelled may still land, after release has read the Lease
	// and found nothing of ours. So a write always runs to its own deadline.
	writeCtx := context.WithoutCancel(ctx)
	for termcheck.Err(ctx) == nil && c.observers.stuck.Err() == nil { // This Run may itself be another elector's work.
		//mutant:false A replica whose writes are never acknowledged gives way.
		if c.unanswered.tooMany && !c.holding(time.Now()) { // In a hold, nobody else could lead either.
			c.giveWayUnanswered(ctx)
			continue
		}
		c.checkPatch(ctx)
		next := c.situation(joint.Join).nextToAcquire()
		if due := c.wait(ctx, next.at); !due {
			continue
		}
		if next.action == actRead {
			c.read(ctx)
			continue
		}
		begins := next.action == actAcquire || c.joint != nil // A group keeps its own hold.
		if begins {
			if c.takeover.awaitAnnouncement(ctx); termcheck.Err(ctx) != nil {
				break
			}
		}
		if err := c.perform(writeCtx, next.action); err != nil || !begins {
			continue
		}
		if t := c.begin(ctx); t != nil {
			return t
		}
	}
	return nil
}

// holding reports whether this replica is serving a hold, alone or in a group.
func (c *campaign) holding(now time.Time) bool {
	return c.view.holding(now) || now.Before(c.group.HoldUntil)
}

// begin starts the term that the last write acquired, unless it is already over.
func (c *campaign) begin(ctx context.Context) *term {
	t := newTerm(ctx, c.Elector, c.view.record, c.wrote.Add(c.cfg.RenewDeadline))
	t.group = c.joint
	// The Lease may have been taken while our reply was on its way. The watcher
	// posts an event and then looks for a term; we store the term and then look for
	// an event. So at least one of us sees both.
	c.term.Store(t)
	select {
	case r := <-c.watcher.latest:
		c.observeEvent(r)
	default:
	}
	if err := t.Check(); err != nil {
		t.lose(err)
		return nil
	}
	return t
}

// keep renews the Lease for as long as it is ours and ctx lasts. That goes on
// after the term has ended, to keep others out while its work drains.
func (c *campaign) keep(ctx, requestCtx context.Context) {
	for ctx.Err() == nil {
		next := c.situation(joint.Stay).nextToKeep()
		if next.action == actStop {
			return
		}
		if due := c.wait(ctx, next.at); due {
			_ = c.perform(requestCtx, next.action) // A failure shows in the next situation.
		}
	}
}

// release frees the Lease if it is ours. That only makes the handover quicker, so
// it gives up soon, and does not try once the record has expired anyway.
// It reports whether a standby may now lead without waiting for us.
func (c *campaign) release(ctx context.Context) (free bool) {
	deadline := earlier(time.Now().Add(c.cfg.requestTimeout()), c.sent.Add(c.cfg.LeaseDuration))
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	defer cancel()

	c.retryAt = time.Time{}
	for {
		next := c.situation(joint.Leave).nextToRelease()
		switch {
		case next.action == actStop:
			return true
		case next.action == actLeaveInHold:
			c.log.Info("leaving the Lease to expire, because its hold is not over")
			return false
		case next.action == actGiveUp, ctx.Err() != nil, next.at.After(deadline):
			c.log.Warn("could not release the Lease, so it will expire")
			return false
		}
		if due := c.wait(ctx, next.at); !due {
			continue
		}
		if t := c.term.Load(); t != nil && next.action == actRelease {
			t.markReleasing()
		}
		if err := c.perform(ctx, next.action); err == nil && next.action == actRelease {
			if c.group.Joint {
				c.log.Info("left the group")
			} else {
				c.log.Info("released the Lease")
			}
			c.claimed = false
			return true
		}
	}
}

// wait reports whether t has come. If ctx ends or the view changes first, it
// returns false, and the caller must decide again.
func (c *campaign) wait(ctx context.Context, t time.Time) (due bool) {
	timer := alarm.New(time.Until(t))
	defer timer.Stop()
	var groupChanged <-chan struct{}
	if c.joint != nil {
		groupChanged = c.joint.Wake()
	}
	for {
		select {
		case <-ctx.Done():
			return false
		case r := <-c.watcher.latest:
			if changed := c.observeEvent(r); changed {
				return false
			}
		case c.view.ended = <-c.takeover.ended:
			if c.joint != nil {
				c.joint.Ended(c.view.ended)
			}
			return false
		case <-groupChanged:
			return false
		case <-timer.C:
			return ctx.Err() == nil // If both were ready, select chose at random.
		}
	}
}

// perform sends the request of an action. It returns a write's error.
func (c *campaign) perform(ctx context.Context, a action) error {
	if c.joint != nil && a != actRead {
		return c.performJointly(ctx, a)
	}
	seconds := c.cfg.publishedSeconds()
	switch a {
	case actCreate:
		return c.write(ctx, c.client.create, created(c.cfg.Namespace, c.cfg.Name, c.identity, seconds, time.Now()))
	case actAcquire:
		c.view.claim()
		lease := c.view.acquired(c.identity, seconds, time.Now())
		setHolderPod(lease, c.announcement.process.Load())
		return c.write(ctx, c.client.update, lease)
	case actRenew:
		return c.renew(ctx)
	case actRelease:
		//mutant:skip A standby may lead as soon as the Lease is released.
		c.view.aloneUntil = time.Time{}
		return c.write(ctx, c.client.update, c.view.released(time.Now()))
	default:
		c.read(ctx)
		return nil
	}
}

func (c *campaign) read(ctx context.Context) {
	r, err := c.client.get(ctx)
	if err != nil {
		if !errors.Is(ctx.Err(), context.Canceled) {
			c.fail(err)
			c.stale = true // Only a read that succeeds clears the error.
			c.report(&c.readErr, err)
		}
		return
	}
	c.report(&c.readErr, nil)
	if r.lease == nil {
		// A 404 has no version, and an event from before the deletion may still be
		// on its way. With the last version kept, that event cannot bring the Lease back.
		//mutant:skip An old event does not bring back a deleted Lease.
		r.version = c.view.version
	}
	c.stale = false
	c.observeReply(r)
	//mutant:false A silent watch on the holder's Pod is replaced.
	if time.Since(c.view.changed) >= c.cfg.renewalOverdue() {
		c.takeover.refresh(c.view.rival())
	}
}

func (c *campaign) renew(ctx context.Context) error {
	lease := c.view.renewed(c.cfg.publishedSeconds(), time.Now())
	//mutant:false A crash does not cut the hold of a restored Lease short.
	if c.view.holding(time.Now()) {
		setHolderPod(lease, nil) // A restored Lease may have it from an earlier term of ours.
	}
	err := c.write(ctx, c.client.update, lease)
	c.noteRenewal(err)
	return err
}

func (c *campaign) noteRenewal(err error) {
	//mutant:false An acknowledged renewal extends the term.
	if t := c.term.Load(); t != nil && err == nil {
		t.extend(c.wrote.Add(c.cfg.RenewDeadline))
	}
	notify(c.renewed, c.cfg.Hooks.Renewed, Renewal{Duration: time.Since(c.sent), Err: err})
}

func (c *campaign) write(ctx context.Context, send func(context.Context, *coordinationv1.Lease) (record, error), lease *coordinationv1.Lease) error {
	for key, value := range c.cfg.Labels {
		metav1.SetMetaDataLabel(&lease.ObjectMeta, key, value)
	}
	return c.send(ctx, func(ctx context.Context) (record, error) { return send(ctx, lease) })
}

// send makes a write, and takes in its outcome.
func (c *campaign) send(ctx context.Context, write func(context.Context) (record, error)) error {
	//mutant:false Replies that were lost long ago do not count.
	if time.Since(c.sent)/unansweredMemory > c.cfg.LeaseDuration {
		c.unanswered = unanswered{}
	}
	c.sent, c.claimed = time.Now(), true
	r, err := write(ctx)
	if err != nil {
		c.fail(err)
		// A 429 for the second attempt says nothing of a first that timed out.
		c.stale = c.stale || time.Since(c.sent) >= c.cfg.requestTimeout()
		if !errors.Is(err, errStale) && !errors.Is(ctx.Err(), context.Canceled) {
			c.report(&c.writeErr, err)
		}
		return err
	}
	c.wrote, c.failures = c.sent, 0
	c.report(&c.writeErr, nil)
	c.observeReply(r)
	//mutant:skip Replies that are lost now and then move no leadership.
	c.unanswered = unanswered{}
	return nil
}

// fail schedules the read that follows any failure: a write that failed may
// have happened all the same. The first retry is immediate.
func (c *campaign) fail(err error) {
	if errors.Is(err, ErrStuck) {
		c.reportStuck(err)
	}
	now, throttled := time.Now(), apierrors.IsTooManyRequests(err)
	//mutant:skip A failed write is followed by a read.
	c.stale = c.stale || !throttled // A 429 comes before any effect.
	c.failures++
	if c.failures > 1 {
		c.retryAt = now.Add(c.cfg.retryDelay(c.failures - 1))
	}
	if asked, ok := errclass.RetryAfter(err); ok {
		c.throttled, c.throttledUntil = now, now.Add(min(asked, c.cfg.LeaseDuration))
	}
	if !errors.Is(err, errStale) {
		c.mu.Lock()
		c.history.Outage = now
		c.mu.Unlock()
	}
	if t := c.term.Load(); t != nil {
		t.recordFailure(err)
	}
}
