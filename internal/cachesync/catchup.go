package cachesync

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/backoff"
	"github.com/keelson/keelson/internal/termcheck"
)

// catchUp waits until the cache is no older than since. It returns false if ctx ends first.
func (f *Follower) catchUp(ctx context.Context, since time.Time) bool {
	f.mu.Lock()
	f.catchingUp = true
	f.usable.Store(false)
	waiting := f.wait != nil
	f.mu.Unlock()
	if !waiting {
		f.explain(ctx, errUnanswered)
	}
	for failures := 1; ; failures++ {
		err := f.attempt(ctx, since)
		if err == nil || ctx.Err() != nil {
			return ctx.Err() == nil
		}
		wait := backoff.Delay(failures, 100*time.Millisecond, 10*time.Second)
		if failures == 1 && f.cfg.Excuse && apierrors.IsNotFound(err) { // One stray 404 must not let a stale cache pass.
			alarm.Sleep(ctx, wait)
			continue
		}
		if f.report(ctx, err); f.Excused() {
			wait = f.timing.period
		}
		if errors.Is(err, errRestored) {
			f.giveWay(ctx, err)
		}
		alarm.Sleep(ctx, wait)
	}
}

// attempt waits until the cache is current, however long that takes, or a request fails.
func (f *Follower) attempt(ctx context.Context, since time.Time) error {
	c := f.cache
	if err := f.awaitFirstList(ctx); err != nil {
		return err
	}
	if c.feed != nil && c.feed.status().firstList.After(since) {
		return nil
	}

	restored := termcheck.HistoryOf(ctx).Restored
	suspect := c.predates(restored)
	//mutant:false An informer of ours lists again after a restore.
	if suspect && c.feed != nil {
		f.relist(ctx, restored, errRestored)
	}
	err := f.check(ctx, suspect)
	if errors.Is(err, errRestored) && c.feed != nil {
		f.relist(ctx, time.Now(), err)
		return f.check(ctx, true)
	}
	return err
}

// check gets a target, and waits for the cache to reach it.
func (f *Follower) check(ctx context.Context, byEquality bool) error {
	c, began := f.cache, time.Now()
	o := c.observe()
	t, v, err := c.probe(ctx, o.progress, byEquality)
	if err == nil {
		err = f.reach(ctx, o, t)
	}
	if err != nil {
		return err
	}
	if t, ok := t.(*versionTarget); ok {
		//mutant:false A cache that contradicts a list is stale, whatever its version.
		if key := t.contradiction(c); key != "" {
			return fmt.Errorf("%w: it has reached the server's version, yet differs in %q", errRestored, key)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.checked, c.trusted = v, began
	return nil
}

var errNoFirstList = errors.New("it still lacks its first list: that is slow, or it is not running")

func (f *Follower) awaitFirstList(ctx context.Context) error {
	c := f.cache
	if c.feed == nil && !c.informer.HasSynced() { // It keeps its errors to itself.
		if _, err := c.list(ctx, 1); err != nil {
			return err
		}
	}
	began := time.Now()
	// Look again later whether the caller's informer has a reason.
	if synced := f.poll(ctx, errNoFirstList, func() bool {
		return c.synced() || c.feed == nil && time.Since(began) > f.timing.period
	}); !synced {
		return ctx.Err()
	}
	if !c.synced() {
		return errNoFirstList
	}
	return nil
}

// relist makes an informer that is ours list again, and waits for it to have the list.
func (f *Follower) relist(ctx context.Context, since time.Time, why error) {
	c, before := f.cache, f.cache.received()
	c.feed.relist(since)
	f.report(ctx, why)
	f.poll(ctx, why, func() bool {
		c.mu.Lock()
		listed := c.checked
		c.mu.Unlock()
		// The reflector takes the list's version just after the feed has passed it on.
		received := c.received()
		return !since.After(c.feed.status().lastList) && (received != before || received == listed || !listed.isNumber())
	})
}

// poll waits for an informer's own list, until done returns true or ctx ends.
func (f *Follower) poll(ctx context.Context, cause error, done func() bool) bool {
	r := f.newReviver(alarm.Never)
	for began := time.Now(); !done(); {
		if feed := f.cache.feed; feed != nil && feed.status().err != nil {
			f.report(ctx, listError{feed.status().err})
		} else {
			f.explain(ctx, cause)
		}
		if r.revive(); !alarm.Sleep(ctx, pollInterval(time.Since(began))) {
			return false
		}
	}
	return true
}

// reach waits for the cache to reach t.
func (f *Follower) reach(ctx context.Context, o *observer, t target) error {
	r := f.newReviver(f.timing.late)
	if t, ok := t.(*versionTarget); ok && t.lastEvent.passed(o.received) {
		r.restartAfter = f.timing.report // A new watch has overtaken the informer's.
	}
	began, nextList := time.Now(), 200*time.Millisecond
	for {
		missing := t.missing(f.cache, o.look())
		if missing == "" {
			return nil
		}
		f.explain(ctx, fmt.Errorf("it still lacks %s: its watch is behind, it is not running, or its filter differs", missing))
		r.revive()

		waited := time.Since(began)
		if t, ok := t.(*equalTarget); ok && waited >= nextList {
			if l, err := f.cache.listAll(ctx); err == nil { // Otherwise the earlier lists still stand.
				t.allow(l.objects)
			}
			nextList = time.Since(began) + min(waited, f.timing.period/2)
			continue
		}
		if !alarm.Sleep(ctx, pollInterval(waited)) {
			return ctx.Err()
		}
	}
}

// A reviver acts on an informer that is ours, if it gets nothing during a wait. It
// restarts the watch once, and from then on has it list again.
type reviver struct {
	feed                      *feed
	since                     time.Time
	restartAfter, relistAfter time.Duration
}

func (f *Follower) newReviver(restartAfter time.Duration) *reviver {
	return &reviver{feed: f.cache.feed, since: time.Now(), restartAfter: restartAfter, relistAfter: f.timing.relist}
}

func (r *reviver) revive() {
	if r.feed == nil {
		return
	}
	switch idle := min(time.Since(r.since), time.Since(r.feed.status().active)); {
	case idle >= r.relistAfter:
		r.since = time.Now()
		r.feed.abandonList()
	case idle >= r.restartAfter:
		r.restartAfter = alarm.Never
		r.feed.restart()
	}
}
