package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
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
	ctx   context.Context
	fail  context.CancelCauseFunc
	limit time.Duration
	log   *slog.Logger

	mu        sync.RWMutex
	followers map[typeKey][]follower // a slice is never changed in place
	watched   map[typeKey]bool       // an informer of the type has been handed out
	blocked   map[block]error        // Runnables that are waiting for an informer, and why
	failure   error

	slowSetup atomic.Bool
}

type follower struct {
	*cachesync.Follower
	cache *cachesync.Cache
	ctx   context.Context // ends with the term, or when the informer has been removed
	stop  context.CancelFunc
}

type block struct {
	runnable *runnable
	key      typeKey
}

func newGate(ctx context.Context, limit time.Duration, log *slog.Logger) *gate {
	g := &gate{limit: limit, log: log, followers: map[typeKey][]follower{}, watched: map[typeKey]bool{}, blocked: map[block]error{}}
	g.ctx, g.fail = context.WithCancelCause(ctx)
	return g
}

func (g *gate) follow(key typeKey, c *cachesync.Cache) {
	f := follower{cache: c, Follower: c.Follow(cachesync.Config{Limit: g.limit, Excuse: true, Log: g.log, Needed: func() bool {
		g.mu.RLock()
		defer g.mu.RUnlock()
		return g.watched[key] && !c.Stopped()
	}})}
	f.ctx, f.stop = context.WithCancel(g.ctx)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.followers[key] = append(slices.Clip(g.followers[key]), f)
	go func() {
		if err := f.Run(f.ctx); err != nil {
			g.mu.Lock()
			g.failure = err
			g.mu.Unlock()
			g.fail(err)
		}
	}()
}

// close ends the gate's work, and returns the error with which a cache ended the term, if any.
func (g *gate) close() error {
	g.fail(nil)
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
	return slices.Concat(slices.Collect(maps.Values(g.followers))...)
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
	if err := await(ctx, followers, (*cachesync.Follower).Wait); err != nil {
		return err
	}
	if len(followers) > 0 && !slices.ContainsFunc(followers, func(f follower) bool { return f.cache.Stopped() }) {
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

var errBehind = errors.New("its cache has not caught up")

func (g *gate) markWatched(key typeKey) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.watched[key] = true
}

// setBlocked records why r cannot have an informer yet. Nil means that it has one.
func (g *gate) setBlocked(r *runnable, key typeKey, why error) {
	g.mu.Lock()
	before := g.blocked[block{r, key}]
	switch {
	case why == nil:
		delete(g.blocked, block{r, key})
	case before == nil || !errors.Is(why, errBehind):
		g.blocked[block{r, key}] = why
	}
	g.mu.Unlock()
	if isFault(why) && !isFault(before) && g.ctx.Err() == nil && reasonOf(g.followersOf(key)) == nil {
		g.log.WarnContext(g.ctx, "waiting for a type", "runnable", r.name, "type", key.GroupKind().String(), "cause", why)
	}
}

func isFault(why error) bool { return why != nil && !errors.Is(why, errBehind) }

// blocking returns why r is waiting for an informer, or nil if it is not.
func (g *gate) blocking(r *runnable) error {
	for b, why := range g.blocks() {
		if b.runnable != r {
			continue
		}
		if reason := reasonOf(g.followersOf(b.key)); reason != nil {
			return reason
		}
		return fmt.Errorf("%s: %w", b.key.GroupKind(), why)
	}
	return nil
}

func (g *gate) blocks() map[block]error {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return maps.Clone(g.blocked)
}

// reason returns everything that is being waited for, or nil.
func (g *gate) reason() error {
	var reasons []error
	if g.slowSetup.Load() {
		reasons = append(reasons, errSlowSetup)
	}
	for _, f := range g.all() {
		if reason := f.Reason(); reason != nil {
			reasons = append(reasons, reason)
		}
	}
	for b, why := range g.blocks() {
		if isFault(why) && reasonOf(g.followersOf(b.key)) == nil {
			reasons = append(reasons, fmt.Errorf("%s is waiting for %s: %w", b.runnable.name, b.key.GroupKind(), why))
		}
	}
	slices.SortFunc(reasons, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return errors.Join(reasons...)
}

func reasonOf(followers []follower) error {
	for _, f := range followers {
		if reason := f.Reason(); reason != nil {
			return reason
		}
	}
	return nil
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
	}
}
