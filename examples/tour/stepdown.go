package main

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/keelson/keelson/leader"
)

func playStepDown(ctx context.Context, s *stage) ([]finding, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	h := &history{}
	a, errA := newReplica(s, h, "replica-a")
	b, errB := newReplica(s, h, "replica-b")
	if err := errors.Join(errA, errB); err != nil {
		return nil, err
	}
	a.election.Name, b.election.Name = "tour-step-down", "tour-step-down"
	a.election.SkipCreateHold = true // The Lease is new, so nobody can have led before.
	cloud := &revocable{replica: a, revoked: make(chan struct{})}

	err := perform(ctx,
		step{func() {
			s.say(tourActor, "start two replicas, with %d keys to reconcile", len(widgetNames))
			a.stop = background(ctx, abort, func(ctx context.Context) error { return runOperator(ctx, a.election, cloud) })
		}, "replica-a is halfway", cloud.halfway},
		step{func() { b.start(ctx, abort) }, "replica-b stands by", b.standingBy.Load},
		step{func() {
			s.say(tourActor, "revoke replica-a's cloud credentials, halfway through; it can still renew the Lease")
			close(cloud.revoked)
		}, "replica-b has reconciled every key", b.reconciledAll},
		step{func() {}, "replica-a stands by", a.standingBy.Load},
	)
	s.say(tourActor, "end of scene")
	a.stop()
	b.stop()
	if err != nil {
		return nil, a.explain(err)
	}
	alone := h.neverTwoWorkers()
	return []finding{
		{a.steppedDown.Load() && alone.ok, "a leader that cannot work steps down", alone.evidence},
		h.standbyFinished(a.name, b.name, widgetNames),
	}, nil
}

var errRevoked = errors.New("its cloud credentials were revoked")

// A revocable is a replica's widgets, of which it can sync only half before it
// loses its access to them.
type revocable struct {
	*replica
	calls   atomic.Int32
	revoked chan struct{}
}

func (r *revocable) halfway() bool { return int(r.calls.Load()) > len(widgetNames)/2 }

func (r *revocable) Sync(ctx context.Context, key string) error {
	if int(r.calls.Add(1)) <= len(widgetNames)/2 {
		return r.replica.Sync(ctx, key)
	}
	select {
	case <-r.revoked:
		// No retry can cure this, and another replica has credentials of its own.
		leader.StepDown(ctx, errRevoked)
		return errRevoked
	case <-ctx.Done():
		return ctx.Err()
	}
}
