package fipalloc

import (
	"context"
	"fmt"
	"time"

	"github.com/keelson/keelson/internal/alarm"
)

// A cloud's policy may let a project create addresses, and hide them from its lists. Each call
// of Ensure would then create another, and Release would find none.

// checkList fails if the provider knows that its lists are incomplete.
func (a *Allocator) checkList(ctx context.Context) error {
	if a.checker == nil {
		return nil
	}
	return a.breaker.Do(ctx, "", a.checker.CheckList)
}

func (e *ensureCall) checkCanCreate(ctx context.Context) error {
	if err := e.deleteUnlisted(ctx, e.key); err != nil {
		return err
	}
	return e.checkList(ctx)
}

// awaitListed gives a new address that is not listed the time to appear. If it does not, no later
// call could find it, so it is deleted while its id is known.
func (e *ensureCall) awaitListed(ctx context.Context, created IP) error {
	e.unlisted.Store(e.key, created)
	if !alarm.Sleep(ctx, max(e.cfg.Settle, time.Second)) {
		return fmt.Errorf("waiting for %v to be listed: %w", created.Prefix, ctx.Err())
	}
	if err := e.list(ctx); err != nil || len(e.ours) > 0 {
		return err
	}
	//mutant:skip An address that cannot be listed is not left behind.
	if err := e.deleteUnlisted(ctx, e.key); err != nil {
		return err
	}
	return fmt.Errorf("%w: %v was created but is not listed, so it has been deleted; the cloud's policy must let this project list its floating IPs", ErrForbidden, created.Prefix)
}

func (a *Allocator) deleteUnlisted(ctx context.Context, key string) error {
	stored, _ := a.unlisted.Load(key)
	ip, ok := stored.(IP)
	if !ok {
		return nil
	}
	if err := a.deleteAll(ctx, []IP{ip}, false); err != nil {
		return fmt.Errorf("%v (id %s) was created, but the cloud's policy hides it from lists, and it is left behind: %w", ip.Prefix, ip.ID, err)
	}
	a.unlisted.Delete(key)
	return nil
}
