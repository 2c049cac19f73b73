package shard

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/slots"
	"github.com/keelson/keelson/internal/task"
	"github.com/keelson/keelson/internal/termcheck"
)

// GuardSingleton returns a function that runs f on one member at a time, for what must run once.
// Call it beside [Group.Run], or within its work: it joins nothing by itself. Put a barrier inside
// it. One around it would keep f from running anywhere, while it is closed on that one member.
//
// That member is the one with slot 0, and f's context is that slot's term. A join never moves it.
// A queue under it needs no ShardKey, and gets all of its keys.
//
// When its own context ends, the function waits for f and returns nil. What f returns after its
// cancellation is logged and dropped, unless it is terminal. If f returns unprompted, that result is
// returned. If f outlives its context by StopTimeout, the function returns leader.ErrStuck.
func (g *Group) GuardSingleton(f func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if f == nil {
			return errors.New("shard: GuardSingleton needs a function to call")
		}
		for ctx.Err() == nil {
			current := g.current.Load()
			var changed <-chan struct{}
			if current.table != nil {
				changed = current.table.Grants().Changed
				if final, err := g.runSingleton(ctx, current.table, f); final {
					return err
				}
			}
			select {
			case <-ctx.Done():
			case <-changed:
			case <-current.replaced:
			}
		}
		return nil
	}
}

// runSingleton calls f, if the slot is this member's.
func (g *Group) runSingleton(ctx context.Context, table *slots.Table, f func(context.Context) error) (final bool, err error) {
	const name = "the singleton's work"
	var goroutine atomic.Uint64
	ctx, leave, err := table.Enter(ctx, slots.Singleton, math.MaxUint64, func(waited time.Duration) error {
		return task.Stuck(goroutine.Load(), "%s is still running %v after it was cancelled", name, waited)
	})
	if err != nil {
		return false, nil
	}
	work := task.Start(ctx, name, func(ctx context.Context) error {
		goroutine.Store(task.Goroutine())
		return f(ctx)
	}, func() bool { return termcheck.Err(ctx) != nil })
	select {
	case <-ctx.Done():
	case <-work.Done():
	}
	host := g.member.currentHost()
	final, err = work.Wait(host.StopTimeout, host.Log)
	if !errors.Is(err, task.ErrStuck) { // What is still running keeps the slot.
		leave()
	}
	return final, err
}
