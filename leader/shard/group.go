package shard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/keelson/keelson/internal/joint"
	"github.com/keelson/keelson/internal/slots"
	"github.com/keelson/keelson/leader"
)

// A Group is one replica's place among those that share a Lease. Its methods are safe for
// concurrent use.
type Group struct {
	cfg     Config
	elector *leader.Elector
	member  *member
	running atomic.Bool
	current atomic.Pointer[membership]
}

// A membership is the slots of the term in progress, or nothing between terms.
type membership struct {
	table    *slots.Table // nil between terms
	replaced chan struct{}
}

// New checks cfg and returns a group. It makes no request and starts nothing.
func New(cfg Config) (*Group, error) {
	elector, err := leader.New(leader.Config{
		RESTConfig: cfg.RESTConfig, Client: cfg.Client, Namespace: cfg.Namespace, Name: cfg.Name, Labels: cfg.Labels,
		Identity: cfg.Identity, Pod: cfg.Pod, LeaseDuration: cfg.LeaseDuration, RenewDeadline: cfg.RenewDeadline, RetryPeriod: cfg.RetryPeriod,
		StopTimeout: cfg.StopTimeout, SkipCreateHold: cfg.SkipCreateHold, Logger: cfg.Logger,
		Hooks: leader.Hooks{TermStarted: cfg.Hooks.TermStarted, TermEnded: cfg.Hooks.TermEnded, Renewed: cfg.Hooks.Renewed},
	})
	if err != nil {
		return nil, fmt.Errorf("shard: %w", errors.Unwrap(err)) // The fields have the same names.
	}
	g := &Group{cfg: cfg, elector: elector, member: newMember(elector.Status().Identity)}
	g.current.Store(&membership{replaced: make(chan struct{})})
	return g, nil
}

// Run joins the group, and calls work once for each membership, with a context that ends when
// that does. Queues that run under this context reconcile the keys of the member's slots, as
// those come and go. Anything else in work runs on every member; see [Group.GuardSingleton].
//
// In all else it is like [leader.Elector.Run]. After a loss it waits for work and joins again.
// [leader.StepDown] gives up all the member's slots. It then sits out, and takes a share again
// only after a probation, which doubles with each step-down in a row. If a reconcile outlives its slot by StopTimeout, Run
// returns [leader.ErrStuck].
func (g *Group) Run(ctx context.Context, work func(context.Context) error) error {
	if work == nil {
		return errors.New("shard: Run needs a function to call")
	}
	if !g.running.CompareAndSwap(false, true) {
		return errors.New("shard: Run is already running; start all queues from the function of one Run")
	}
	defer g.running.Store(false)
	return g.elector.Run(joint.With(ctx, g.member), func(ctx context.Context) error { return g.serve(ctx, work) })
}

// Guard returns [Group.Run] with its function filled in, so that it nests inside anything that
// runs a func(context.Context) error.
func (g *Group) Guard(work func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error { return g.Run(ctx, work) }
}

// Fence is [leader.Elector.Fence] for a member. A write with a reconcile's context, or one
// derived from it, passes only while the key's slot is this member's. A write with any other
// context names no slot, and so passes throughout a membership, but for the hold of a new Lease.
func (g *Group) Fence(next http.RoundTripper) http.RoundTripper { return g.elector.Fence(next) }

// FenceThroughDrain is like [Group.Fence], but lets a reconcile that was cancelled by a move or a
// shutdown write until it has returned.
func (g *Group) FenceThroughDrain(next http.RoundTripper) http.RoundTripper {
	return g.elector.FenceThroughDrain(next)
}

// Live is a liveness probe, as [leader.Elector.Live] is.
func (g *Group) Live(r *http.Request) error { return g.elector.Live(r) }

// Slot returns the slot of a ShardKey, from 0 to 255. It is the same in every release.
func Slot(shardKey string) int { return int(slots.Of(shardKey)) }
