package ctrlruntime

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/cachesync"
	"github.com/keelson/keelson/internal/termcheck"
	"github.com/keelson/keelson/requeue"
)

// A gate holds back what uses a type until that type's cache is current. It lasts for
// one term. Types are apart, because what uses one may be the cure for another.
type gate struct {
	ctx       context.Context
	fail      context.CancelCauseFunc
	limit     time.Duration
	log       *slog.Logger
	handedOut *sync.Map // see informers
	custom    bool      // the cache is the caller's own

	mu         sync.RWMutex
	followers  map[typeKey][]follower // a slice is never changed in place
	catchingUp []follower             // for a gain of slots; nor is this
	watched    map[typeKey]bool       // an informer of the type has been handed out
	blocked    map[block]blockage     // Runnables that are waiting for a type
	failure    error

	following sync.WaitGroup
	slowSetup atomic.Bool
}

type follower struct {
	*cachesync.Follower
	cache *cachesync.Cache
	ctx   context.Context // ends with the term, or when the informer has been removed
	stop  context.CancelFunc
	extra bool // it only stands in until the cache has caught up with a gain of slots
}

func newGate(ctx context.Context, limit time.Duration, log *slog.Logger, handedOut *sync.Map, custom bool) *gate {
	g := &gate{limit: limit, log: log, handedOut: handedOut, custom: custom, followers: map[typeKey][]follower{}, watched: map[typeKey]bool{}, blocked: map[block]blockage{}}
	g.ctx, g.fail = context.WithCancelCause(ctx)
	return g
}

// bypassed reports whether a type can be read without passing the gate.
func (g *gate) bypassed(key typeKey) bool {
	_, kept := g.handedOut.Load(key)
	return kept || g.custom
}

// follow makes what uses a cache wait for it, for the rest of the term.
func (g *gate) follow(key typeKey, c *cachesync.Cache) {
	f := g.startFollower(key, c)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.followers[key] = append(slices.Clip(g.followers[key]), f)
}

// sharedWait is how long one type may keep every controller from its new slots. An ordinary catch-up takes up to 2s.
const sharedWait = 4 * time.Second

// catchUp returns once each cache is no older than this call. Other readers go on meanwhile. If a
// type takes long or cannot be listed, it returns without that, and all its readers wait from then on.
func (g *gate) catchUp(byType map[typeKey][]*cachesync.Cache) {
	var waiting sync.WaitGroup
	defer waiting.Wait()
	for key, caches := range byType {
		for _, c := range caches {
			f := g.startFollower(key, c)
			waiting.Go(func() {
				defer g.showUntil(f)()
				ctx, cancel := context.WithTimeout(g.ctx, sharedWait)
				defer cancel()
				if g.bypassed(key) {
					ctx = g.ctx
				}
				if await(ctx, []follower{f}, (*cachesync.Follower).WaitWhileListable) == nil {
					f.stop()
					return
				}
				f.extra = true
				g.mu.Lock()
				defer g.mu.Unlock()
				g.dropExtras(key, func(older follower) bool { return older.cache == c })
				g.followers[key] = append(g.followers[key], f)
			})
		}
	}
}

// showUntil adds a follower that guards no reads to the gate's reasons, until hide is called.
func (g *gate) showUntil(f follower) (hide func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.catchingUp = append(slices.Clip(g.catchingUp), f)
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.catchingUp = slices.DeleteFunc(slices.Clone(g.catchingUp), func(other follower) bool { return other.Follower == f.Follower })
	}
}

// dropExtras stops and removes some of a type's extra followers. It is called with the lock held.
func (g *gate) dropExtras(key typeKey, which func(follower) bool) {
	g.followers[key] = slices.DeleteFunc(slices.Clone(g.followers[key]), func(f follower) bool {
		drop := f.extra && which(f)
		if drop {
			f.stop()
		}
		return drop
	})
}

func (g *gate) startFollower(key typeKey, c *cachesync.Cache) follower {
	f := follower{cache: c, Follower: c.Follow(cachesync.Config{Limit: g.limit, Excuse: true, Log: g.log, Needed: func() bool {
		_, kept := g.handedOut.Load(key)
		g.mu.RLock()
		defer g.mu.RUnlock()
		return (kept || g.watched[key]) && !c.Stopped()
	}})}
	f.ctx, f.stop = context.WithCancel(g.ctx)
	g.following.Go(func() {
		if err := f.Run(f.ctx); err != nil {
			g.mu.Lock()
			g.failure = err
			g.mu.Unlock()
			g.fail(err)
		}
	})
	return f
}

// close ends the gate's work, and returns the error with which a cache ended the term, if any.
func (g *gate) close() error {
	g.fail(nil)
	g.following.Wait()
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.failure
}

func (g *gate) followersOf(key typeKey) []follower {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.followers[key]
}

func (g *gate) all() []follower {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return slices.Concat(append(slices.Collect(maps.Values(g.followers)), g.catchingUp)...)
}

// await calls wait, a method of Follower, for each that is not usable yet.
func await(ctx context.Context, followers []follower, wait func(*cachesync.Follower, context.Context) error) error {
	for _, f := range followers {
		if f.Usable() || f.cache.Stopped() {
			continue
		}
		ctx, cancel := context.WithCancel(ctx) // It need not be the term's.
		stop := context.AfterFunc(f.ctx, cancel)
		err := wait(f.Follower, ctx)
		stop()
		cancel()
		if err != nil && !f.cache.Stopped() {
			return err
		}
	}
	return nil
}

// read calls get once the type's cache is current.
func (g *gate) read(ctx context.Context, key typeKey, get func(context.Context) error) error {
	followers := g.followersOf(key)
	running := len(followers) > 0 && !slices.ContainsFunc(followers, func(f follower) bool { return f.cache.Stopped() })
	if running && !slices.ContainsFunc(followers, func(f follower) bool { return !f.Usable() }) {
		return get(ctx)
	}
	if r := sourceOf(ctx); r != nil { // An event handler's read holds up all of its events.
		g.markWatched(key)
		g.setBlocked(r, key, errBehind)
		defer g.lapse(r, key)
	}
	if err := await(ctx, followers, (*cachesync.Follower).Wait); err != nil {
		return err
	}
	if running {
		return get(ctx)
	}

	// This read starts an informer, and the cache would wait for that without a limit.
	limited, cancel := context.WithTimeout(ctx, g.limit)
	defer cancel()
	if g.ctx.Err() == nil { // Work that is draining may still read.
		defer context.AfterFunc(g.ctx, cancel)()
	}
	err := get(limited)
	if err != nil && limited.Err() != nil {
		if why := await(limited, g.followersOf(key), (*cachesync.Follower).Wait); why != nil {
			return why
		}
	}
	return err
}

// watch waits on behalf of something that is going to handle the type's events.
func (g *gate) watch(ctx context.Context, key typeKey, blocking bool) error {
	followers, r := g.followersOf(key), runnableOf(ctx)
	if r == nil || !blocking {
		// This may be Setup, which every Runnable waits for, the cure included.
		g.markWatched(key)
		if blocking && await(ctx, followers, (*cachesync.Follower).WaitWhileListable) != nil {
			return ctx.Err()
		}
		return nil
	}

	// A controller has a CacheSyncTimeout of its own, and fails when that is up.
	g.setBlocked(r, key, errBehind)
	defer g.lapse(r, key)
	err := await(ctx, followers, (*cachesync.Follower).WaitWhileListable)
	if err != nil {
		g.setBlocked(r, key, err)
		err = await(ctx, followers, (*cachesync.Follower).Wait)
	}
	if g.setBlocked(r, key, err); err == nil {
		g.markWatched(key)
	}
	return err
}

func (g *gate) markWatched(key typeKey) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.watched[key] = true
}

// maintain shows the gate's waits, and lets go of removed informers, until the term ends.
func (g *gate) maintain(hooks requeue.Hooks[string]) {
	defer termcheck.ShowWait(g.ctx, g.reason)()
	hooks.Started(requeue.Start{Status: func() requeue.Status {
		if g.ctx.Err() != nil {
			return requeue.Status{}
		}
		return requeue.Status{Waiting: g.reason()}
	}})
	var counted time.Time
	for current := false; alarm.Sleep(g.ctx, 250*time.Millisecond); {
		g.dropRemoved()
		if reason := g.reason(); reason != nil && time.Since(counted) >= 10*time.Second {
			current, counted = false, time.Now()
			hooks.Resynced(requeue.Resync{Err: reason})
		} else if reason == nil && !current && !slices.ContainsFunc(g.all(), func(f follower) bool { return !f.Usable() && !f.Excused() }) {
			current = true
			hooks.Resynced(requeue.Resync{})
		}
	}
}

func (g *gate) dropRemoved() {
	removed := func(f follower) bool { return f.ctx.Err() != nil }
	for _, f := range g.all() {
		if f.cache.Stopped() {
			f.stop()
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for key, followers := range g.followers {
		if g.ctx.Err() == nil && slices.ContainsFunc(followers, removed) {
			left := slices.DeleteFunc(slices.Clone(followers), func(f follower) bool { return f.cache.Stopped() })
			g.followers[key], g.watched[key] = left, g.watched[key] && len(left) > 0
		}
		g.dropExtras(key, follower.Usable)
	}
}
