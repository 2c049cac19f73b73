package shard_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/requeue"
)

func TestQueueNeedsAShardKeyUnlessItIsTheSingleton(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		reconciled := make(chan string, 2*len(keys))
		whole := func() *requeue.Queue[string] {
			queue, err := requeue.New(requeue.Config[string]{
				Resync: func(context.Context) ([]string, error) { return keys, nil },
				Reconcile: func(ctx context.Context, key string) (requeue.Result, error) {
					reconciled <- key
					return requeue.Result{}, leader.Check(ctx)
				},
			})
			if err != nil {
				t.Fatal(err)
			}
			return queue
		}
		err := c.member("a", skipHold).Run(t.Context(), whole().Run)
		if !requeue.IsTerminal(err) || !strings.Contains(err.Error(), "Config.ShardKey is required") || len(reconciled) > 0 {
			t.Fatalf("Run returned %v", err)
		}
		advance(leaseDuration)

		for _, r := range []*replica{c.member("b", skipHold), c.member("c", skipHold)} {
			r.startWith(r.Guard(r.GuardSingleton(whole().Run)))
		}
		if advance(leaseDuration); len(reconciled) != len(keys) {
			t.Errorf("%d reconciles of %d keys", len(reconciled), len(keys))
		}
	})
}

func TestSingletonsOwnResultIsReturned(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, done := c.members(1)[0], errors.New("done")
		if err := a.GuardSingleton(func(context.Context) error { return done })(t.Context()); !errors.Is(err, done) {
			t.Errorf("got %v", err)
		}
		c.wantShared(a)
	})
}

func TestStuckSingletonKeepsItsSlot(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		m := c.members(2)
		release := make(chan struct{})
		defer close(release)
		once := testenv.Go(t, m[0].GuardSingleton(func(context.Context) error {
			<-release
			return nil
		}))
		settle()
		if err := m[0].run.Stop(); !errors.Is(err, leader.ErrStuck) || !errors.Is(once.Wait(), leader.ErrStuck) || m[1].Status().Slots[0] == 0 {
			t.Errorf("Run returned %v, and the other has %v", err, m[1].Status().Slots)
		}
	})
}
