package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/shard"
	"github.com/keelson/keelson/requeue"
)

func playShards(ctx context.Context, s *stage) ([]finding, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	h := &history{}
	a, errA := newReplica(s, h, "replica-a")
	b, errB := newReplica(s, h, "replica-b")
	if err := errors.Join(errA, errB); err != nil {
		return nil, err
	}

	var since time.Duration // when the last step began
	begin := func(what string, do func()) func() {
		return func() {
			since = s.now()
			s.say(tourActor, "%s", what)
			do()
		}
	}
	join := func(r *replica) func() {
		return func() { r.stop = background(ctx, abort, r.runShard) }
	}
	var shareOfA, shareOfB int
	err := perform(ctx,
		step{begin(fmt.Sprintf("start one replica, with %d keys to reconcile", len(widgetNames)), join(a)),
			"replica-a has reconciled every key", func() bool { return len(h.finishedSince(since, a.name)) == len(widgetNames) }},
		step{begin("start a second replica", join(b)), "both work", func() bool {
			// In the last second each key has come round again, on the replica that now has it.
			recently := s.now() - time.Second
			shareOfA, shareOfB = len(h.finishedSince(recently, a.name)), len(h.finishedSince(recently, b.name))
			return shareOfB > 0 && shareOfA+shareOfB == len(widgetNames)
		}},
		step{begin("cut replica-a off from the API server", a.network.BlackHole),
			"replica-b has reconciled every key", func() bool { return len(h.finishedSince(since, b.name)) == len(widgetNames) }},
	)
	s.say(tourActor, "end of scene")
	a.network.Heal()
	a.stop()
	b.stop()
	if err != nil {
		return nil, a.explain(err)
	}
	return []finding{
		{shareOfA > 0 && shareOfB > 0, "with shards, every replica works", fmt.Sprintf("replica-a had %d keys, and replica-b %d", shareOfA, shareOfB)},
		h.neverOneKeyTwice(),
	}, nil
}

// runShard is runOperator with a group in place of the elector, and a ShardKey.
func (r *replica) runShard(ctx context.Context) error {
	e := r.election
	group, err := shard.New(shard.Config{
		RESTConfig: e.RESTConfig, Client: e.Client, Namespace: e.Namespace, Name: "tour-shards", Identity: e.Identity, Logger: e.Logger,
		LeaseDuration: e.LeaseDuration, RenewDeadline: e.RenewDeadline, RetryPeriod: e.RetryPeriod,
		SkipCreateHold: true, // The Lease is new, so nobody can have worked before.
		Hooks: shard.Hooks{SlotsChanged: func(c shard.SlotChange) {
			ours := slices.DeleteFunc(slices.Clone(widgetNames), func(key string) bool { return !slices.Contains(c.Slots, shard.Slot(key)) })
			r.stage.say(r.name, "has %d of 256 slots, with %d keys in them", len(c.Slots), len(ours))
		}},
	})
	if err != nil {
		return err
	}
	queue, err := requeue.New(requeue.Config[string]{
		ShardKey: func(name string) string { return name },
		Resync:   r.Names,
		Reconcile: func(ctx context.Context, name string) (requeue.Result, error) {
			r.work(ctx, name)
			return requeue.Result{After: 500 * time.Millisecond}, leader.Check(ctx)
		},
		Workers: 2,
		Logger:  e.Logger,
	})
	if err != nil {
		return err
	}
	return group.Run(ctx, queue.Run)
}
