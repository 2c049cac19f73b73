package cachesync

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/termcheck"
)

// Config says how a [Follower] treats a cache that is not current.
type Config struct {
	// Limit is how long that may last. A negative one never ends.
	Limit time.Duration
	// Needed reports whether the leader is of no use without this cache. If so, it
	// steps down at the limit. Nil means always.
	Needed func() bool
	// Excuse lets pass a type that no longer exists, or could never be read.
	Excuse bool
	// Log gets one line when a wait shows, and one when it is over.
	Log *slog.Logger
}

// A Follower follows one cache through one term.
type Follower struct {
	cache *Cache
	cfg   Config
	began time.Time

	// These belong to Run.
	timing  timing
	failure context.CancelCauseFunc

	usable atomic.Bool // reads need not wait; changed under mu

	mu       sync.Mutex
	changed  chan struct{} // closed and replaced when a wait ends, fails or reaches its limit
	wait     *wait         // nil while nothing is known to be wrong
	started  bool          // the cache has been current in this term
	listFail time.Time     // when a list last failed
	exit     error
}

// A wait is one stretch of time in which a cache is not known to be current.
type wait struct {
	began   time.Time
	cause   error
	shown   bool // in Reason and the log
	failed  bool // a list has failed
	overdue bool // it has lasted for the limit
	excused bool
	timers  []*time.Timer
}

// An Error says why a cache is not current.
type Error struct {
	name  string
	cause error
}

func (e *Error) Error() string {
	return fmt.Sprintf("the cache of %s is not current: %v", e.name, e.cause)
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.cause }

var errUnanswered = listError{errNoAnswer}

// Follow returns a follower, to which the cache is current once it is no older than
// this call. Nothing happens until [Follower.Run].
func (c *Cache) Follow(cfg Config) *Follower {
	return &Follower{cache: c, cfg: cfg, began: time.Now(), changed: make(chan struct{})}
}

// Run follows the cache until ctx ends. If the cache is needed and stays out of date, Run
// steps down from the term of ctx. Where that cannot cure it, Run returns a terminal
// error, so that the process restarts.
func (f *Follower) Run(ctx context.Context) error {
	ctx, f.failure = context.WithCancelCause(ctx)
	defer f.failure(nil)
	f.timing = timingOf(ctx)
	for since := f.began; ctx.Err() == nil; since = time.Now() {
		if f.catchUp(ctx, since) {
			f.endWait()
			f.monitor(ctx)
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.wait != nil {
		f.wait.stop()
	}
	return f.exit
}

// Wait returns nil once the cache is current. If ctx ends first, or the wait reaches its
// limit, it returns an [*Error].
func (f *Follower) Wait(ctx context.Context) error {
	return f.await(ctx, func(w *wait) bool { return w.overdue })
}

// WaitWhileListable is like Wait, but also gives up as soon as a list has failed.
func (f *Follower) WaitWhileListable(ctx context.Context) error {
	return f.await(ctx, func(w *wait) bool { return w.overdue || w.failed })
}

// Usable reports whether Wait would return nil at once.
func (f *Follower) Usable() bool { return f.usable.Load() }

// Excused reports whether the type is being let pass; see [Config.Excuse].
func (f *Follower) Excused() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.wait != nil && f.wait.excused
}

func (f *Follower) await(ctx context.Context, giveUp func(*wait) bool) error {
	for !f.usable.Load() {
		f.mu.Lock()
		changed, usable := f.changed, f.usable.Load()
		cause, over := error(errUnanswered), false
		if f.wait != nil {
			cause, over = f.wait.cause, giveUp(f.wait)
		}
		f.mu.Unlock()
		switch {
		case usable:
			return nil
		case ctx.Err() != nil:
			return fmt.Errorf("%w: %w", ctx.Err(), f.forReader(cause))
		case over:
			return f.forReader(cause)
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return nil
}

// forReader hides a NotFound for the type, which a reader would take as one for its object.
func (f *Follower) forReader(cause error) error {
	if apierrors.IsNotFound(cause) {
		cause = errors.New(cause.Error())
	}
	return &Error{f.cache.name, cause}
}

// Reason returns what is wrong with the cache, or nil. The wait of an ordinary
// handover is too short to show.
func (f *Follower) Reason() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if w := f.wait; w != nil && w.shown && !w.excused {
		return &Error{f.cache.name, w.cause}
	}
	return nil
}

// explain begins a wait, or brings its cause up to date.
func (f *Follower) explain(ctx context.Context, cause error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.wait == nil {
		w := &wait{began: time.Now()}
		w.timers = append(w.timers, time.AfterFunc(f.timing.report, func() { f.show(ctx, w) }))
		if f.cfg.Limit > 0 {
			w.timers = append(w.timers, time.AfterFunc(f.cfg.Limit, func() { f.expire(ctx, w) }))
		}
		f.wait = w
	}
	f.wait.cause = cause
}

// report is explain for a failure, which shows at once. It returns whether the type is excused.
func (f *Follower) report(ctx context.Context, err error) (excused bool) {
	if ctx.Err() != nil {
		return false
	}
	f.explain(ctx, err)
	synced := f.cache.informer.HasSynced()
	f.mu.Lock()
	w := f.wait
	w.excused = w.excused || f.cfg.Excuse && (apierrors.IsNotFound(err) || apierrors.IsForbidden(err) && !synced)
	if excused = w.excused; excused && synced {
		f.usable.Store(true)
	}
	if isListError(err) {
		w.failed, f.listFail = true, time.Now()
	}
	f.announce()
	f.mu.Unlock()
	go f.show(ctx, w) // A logger that blocks must not keep the cache from catching up.
	return excused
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

// expire is called when w has lasted for the limit.
func (f *Follower) expire(ctx context.Context, w *wait) {
	f.mu.Lock()
	current, cause := f.wait == w && !w.excused, w.cause
	f.mu.Unlock()
	if current {
		f.giveWay(ctx, fmt.Errorf("after %v, %w", f.cfg.Limit, cause))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	w.overdue = true
	f.announce()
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
	f.wait, f.started = nil, true
	f.usable.Store(true)
	f.announce()
}

func (w *wait) stop() {
	for _, timer := range w.timers {
		timer.Stop()
	}
}

// announce is called with the lock held.
func (f *Follower) announce() {
	close(f.changed)
	f.changed = make(chan struct{})
}

// giveWay takes the next step for a cache that has stayed out of date.
func (f *Follower) giveWay(ctx context.Context, cause error) {
	if ctx.Err() != nil || f.cfg.Needed != nil && !f.cfg.Needed() {
		return
	}
	_, elected := termcheck.From(ctx).(termcheck.Leadership)
	recovering := f.followsOutage(ctx) && !errors.Is(cause, errAhead)
	err := error(&Error{f.cache.name, cause})

	f.mu.Lock()
	var only string
	switch {
	case isListError(cause) && (elected || f.started): // A restart would meet the same answer.
	case !elected:
		only = "there is no elector to step down"
		//mutant:false A caller's informer that stays out of date ends Run.
	case f.cache.feed == nil && !recovering:
		only = "the informer is the caller's, and cannot be rebuilt"
	}
	if only != "" && f.exit == nil {
		f.exit = errclass.Terminal(fmt.Errorf("%w; %s, so the process must restart", err, only))
	}
	exit := f.exit
	f.mu.Unlock()

	//mutant:skip A leader whose cache stays out of date steps down.
	termcheck.StepDown(ctx, err)
	if exit != nil {
		f.failure(exit)
	}
}

// followsOutage reports whether the informer may yet recover by itself, after its backoff.
func (f *Follower) followsOutage(ctx context.Context) bool {
	outage := termcheck.HistoryOf(ctx).Outage
	f.mu.Lock()
	defer f.mu.Unlock()
	return time.Since(outage) < f.timing.outage || time.Since(f.listFail) < f.timing.outage
}

func isListError(err error) bool {
	_, ok := errors.AsType[listError](err)
	return ok
}
