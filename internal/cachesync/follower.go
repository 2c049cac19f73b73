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

	mu         sync.Mutex
	changed    chan struct{} // closed and replaced when a wait ends, fails or reaches its limit
	wait       *wait         // nil while nothing is known to be wrong
	started    bool          // the cache has been current in this term
	catchingUp bool          // reads have to wait
	listFail   time.Time     // when a list last failed
	exit       error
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

var errUnanswered = errors.New("the server has not yet said what it should hold")

// Follow returns a follower, to which the cache is current once it is no older than
// this call. Nothing happens until [Follower.Run].
func (c *Cache) Follow(cfg Config) *Follower {
	return &Follower{cache: c, cfg: cfg, began: time.Now(), changed: make(chan struct{})}
}

// CatchUp follows the cache only until it is no older than this call; see [Follower.Wait]. It leaves
// other followers alone, so what they guard reads on meanwhile.
func (c *Cache) CatchUp(ctx context.Context, cfg Config) error {
	f := c.Follow(cfg)
	following, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { _ = f.Run(following) }) // It has stepped down, and the next term's follower decides on an exit.
	defer running.Wait()
	defer stop()
	return f.Wait(ctx)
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

// WaitWhileListable is like Wait, but also gives up on a type that cannot be listed: at
// once if it never has been, and otherwise when that has lasted for some seconds.
func (f *Follower) WaitWhileListable(ctx context.Context) error {
	return f.await(ctx, func(w *wait) bool { return w.overdue || w.unlistable })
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
		cause, over := errUnanswered, false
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
