package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/controller"
)

// This file is what a gate knows of who is waiting for what.

// A block is one Runnable's wait for one type.
type block struct {
	runnable *runnable
	key      typeKey
}

type blockage struct {
	why    error
	lapses time.Time // zero during the call
}

// retryWindow is how long a Runnable counts as blocked after a call has failed. A source
// tries again every 10s, where a Runnable that only probed carries on.
const retryWindow = 15 * time.Second

var errBehind = errors.New("its cache has not caught up")

// setBlocked records why r cannot have an informer yet. Nil means that it has one.
func (g *gate) setBlocked(r *runnable, key typeKey, why error) {
	g.mu.Lock()
	before := g.blocked[block{r, key}].why
	switch {
	case why == nil:
		delete(g.blocked, block{r, key})
	case isFault(before) && !isFault(why):
		g.blocked[block{r, key}] = blockage{why: before}
	default:
		g.blocked[block{r, key}] = blockage{why: why}
	}
	g.mu.Unlock()
	if isFault(why) && !isFault(before) && g.ctx.Err() == nil && reasonOf(g.followersOf(key)) == nil {
		g.log.WarnContext(g.ctx, "waiting for a type", "runnable", r.name, "type", key.GroupKind().String(), "cause", why)
	}
}

// lapse notes that r's call has returned.
func (g *gate) lapse(r *runnable, key typeKey) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if last, blocked := g.blocked[block{r, key}]; blocked {
		g.blocked[block{r, key}] = blockage{last.why, time.Now().Add(retryWindow)}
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
	blocks := map[block]error{}
	for b, r := range g.blocked {
		pending := len(g.followers[b.key]) == 0 || slices.ContainsFunc(g.followers[b.key], func(f follower) bool { return !f.Usable() })
		if pending && (r.lapses.IsZero() || time.Now().Before(r.lapses)) {
			blocks[b] = r.why
		}
	}
	return blocks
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

// A runnable is what the cache knows of the Runnable that a context belongs to.
type runnable struct {
	name       string
	controller bool
}

type runnableKey struct{}

func runnableOf(ctx context.Context) *runnable {
	r, _ := ctx.Value(runnableKey{}).(*runnable)
	return r
}

// sourceOf is runnableOf for a controller's sources and event handlers only.
func sourceOf(ctx context.Context) *runnable {
	if r := runnableOf(ctx); r != nil && r.controller && controller.ReconcileIDFromContext(ctx) == "" {
		return r
	}
	return nil
}
