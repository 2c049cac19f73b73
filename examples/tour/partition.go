package main

import (
	"context"
	"errors"
	"time"
)

func playPartition(ctx context.Context, s *stage) ([]finding, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	h := &history{}
	a, errA := newReplica(s, h, "replica-a")
	b, errB := newReplica(s, h, "replica-b")
	if err := errors.Join(errA, errB); err != nil {
		return nil, err
	}
	a.election.SkipCreateHold = true // The namespace is new, so nobody can have led before.

	err := perform(ctx,
		step{func() {
			s.say(tourActor, "start two replicas; a lease lasts %v, and a term %v without renewal", a.election.LeaseDuration, a.election.RenewDeadline)
			a.start(ctx, abort)
		}, "replica-a has reconciled every key", a.reconciledAll},
		step{func() { b.start(ctx, abort) }, "replica-b stands by", b.standingBy.Load},
		step{func() { a.hang.Store(true) }, "two reconciles are in flight", func() bool { return a.hanging.Load() == 2 }},
		step{func() {
			s.say(tourActor, "cut replica-a off, with two reconciles in flight")
			a.network.BlackHole()
		}, "replica-b has reconciled every key", b.reconciledAll},
		step{func() {
			s.say(tourActor, "reconnect replica-a")
			a.hang.Store(false)
			a.network.Heal()
		}, "replica-a stands by", a.standingBy.Load},
		step{func() {
			time.Sleep(2 * a.election.RetryPeriod) // Long enough for its watch to be back too.
			s.say(tourActor, "shut replica-b down, as SIGTERM would")
			b.stop()
		}, "replica-a has reconciled every key again", a.reconciledAll},
	)
	s.say(tourActor, "end of scene")
	b.stop()
	a.stop()
	if err != nil {
		return nil, a.explain(err)
	}
	return []finding{h.neverTwoWorkers(), h.noKeyLost(widgetNames)}, nil
}
