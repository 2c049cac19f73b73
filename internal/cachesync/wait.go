package cachesync

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// A wait is one stretch of time in which a cache is not known to be current.
type wait struct {
	began      time.Time
	cause      error
	failing    time.Time // since when every list has failed, or zero
	shown      bool      // in Reason and the log
	unlistable bool      // see WaitWhileListable
	overdue    bool      // it has lasted for the limit
	excused    bool
	timers     []*time.Timer
}

func (w *wait) stop() {
	for _, timer := range w.timers {
		timer.Stop()
	}
}

// explain begins a wait, or brings its cause up to date.
func (f *Follower) explain(ctx context.Context, cause error) {
	synced := f.cache.informer.HasSynced()
	excused := f.cfg.Excuse && (apierrors.IsNotFound(cause) || apierrors.IsForbidden(cause) && !synced)
	f.mu.Lock()
	defer f.mu.Unlock()
	//mutant:false A type is excused only while the server's answer excuses it.
	if f.wait != nil && f.wait.excused && !excused {
		f.wait.stop()
		f.wait = nil
	}
	if f.wait == nil {
		w := &wait{began: time.Now()}
		w.timers = append(w.timers, time.AfterFunc(f.timing.report, func() { f.show(ctx, w) }))
		if f.cfg.Limit > 0 {
			w.timers = append(w.timers, time.AfterFunc(f.cfg.Limit, func() { f.expire(ctx, w) }))
		}
		f.wait = w
	}
	if f.wait.cause, f.wait.excused = cause, excused; !isListError(cause) {
		f.wait.failing, f.wait.unlistable = time.Time{}, false
	}
	if f.catchingUp {
		f.usable.Store(excused && synced)
	}
}

// report is explain for a failure, which shows at once.
func (f *Follower) report(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return
	}
	f.explain(ctx, err)
	synced := f.cache.informer.HasSynced()
	f.mu.Lock()
	defer f.mu.Unlock()
	w := f.wait
	if isListError(err) {
		if f.listFail = time.Now(); w.failing.IsZero() {
			w.failing = f.listFail
		}
		w.unlistable = !synced || time.Since(w.failing) >= slowAnswer
	}
	if f.announce(); !w.shown && !w.excused {
		go f.show(ctx, w) // A logger that blocks must not keep the cache from catching up.
	}
}

func (f *Follower) show(ctx context.Context, w *wait) {
	f.mu.Lock()
	first, cause := f.wait == w && !w.shown && !w.excused, w.cause
	w.shown = w.shown || first
	f.mu.Unlock()
	if first && ctx.Err() == nil {
		f.cfg.Log.WarnContext(ctx, "a cache is not current", "type", f.cache.name, "cause", cause)
	}
}

// expire is called each time that w has lasted for the limit: its cause may have changed
// to one that calls for giving way.
func (f *Follower) expire(ctx context.Context, w *wait) {
	f.mu.Lock()
	current, cause := f.wait == w && !w.excused, w.cause
	f.mu.Unlock()
	if current {
		f.giveWay(ctx, fmt.Errorf("after %v, %w", time.Since(w.began).Round(time.Second), cause))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	w.overdue = true
	if f.announce(); f.wait == w && ctx.Err() == nil {
		w.timers[1].Reset(f.cfg.Limit)
	}
}

// endWait notes that the cache is current.
func (f *Follower) endWait() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if w := f.wait; w != nil {
		if w.stop(); w.shown {
			go f.cfg.Log.Info("the cache is current again", "type", f.cache.name, "waited", time.Since(w.began))
		}
	}
	f.wait, f.started, f.catchingUp = nil, true, false
	f.usable.Store(true)
	f.announce()
}

// announce is called with the lock held.
func (f *Follower) announce() {
	close(f.changed)
	f.changed = make(chan struct{})
}
