package shard_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/internal/testing/testleader"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/shard"
)

func TestStepDownGivesUpEverySlotUntilTheMemberCanWork(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.members(1)[0]
		var down atomic.Bool
		deps, err := barrier.New(barrier.Config{Logger: testenv.Quiet, Checks: map[string]func(context.Context) error{"cloud": func(context.Context) error {
			return map[bool]error{true: errors.New("unreachable")}[down.Load()]
		}}})
		if err != nil {
			t.Fatal(err)
		}
		testenv.Go(t, deps.Run)
		b := c.member("b")
		b.startWith(b.Guard(deps.Guard(b.queue().Run)))
		c.wantShared(a, b)

		w := c.work(b)[0]
		down.Store(true)
		leader.StepDown(w.ctx, errors.New("broken"))
		if c.wantShared(a); !errors.Is(context.Cause(w.ctx), leader.ErrSteppedDown) {
			t.Errorf("the cause is %v", context.Cause(w.ctx))
		}
		deps.Reset(errors.New("unreachable"))
		c.takeEnded()
		advance(time.Minute)
		if s := b.Status(); !s.Joined || len(c.takeEnded()) > 0 || !strings.Contains(fmt.Sprint(s.Waiting), "takes no share") {
			t.Errorf("%+v\n%v", s, b)
		}
		down.Store(false)
		advance(time.Minute)
		c.wantShared(a, b)
	})
}

func TestEachStepDownInARowDoublesTheProbation(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		m := c.members(2)
		probation := func() time.Duration {
			leader.StepDown(c.work(m[1])[0].ctx, nil)
			for settle(); len(c.work(m[1])) == 0; {
				advance(time.Second)
			}
			return time.Since(m[1].Status().Since).Truncate(5 * time.Second)
		}
		var seconds []float64
		for range 9 {
			seconds = append(seconds, probation().Seconds())
		}
		advance(10 * time.Minute)
		if seconds = append(seconds, probation().Seconds()); !slices.Equal(seconds, []float64{5, 10, 20, 40, 80, 160, 320, 600, 600, 5}) {
			t.Error(seconds)
		}
	})
}

func TestMemberThatIsTooSlowLeavesItsShareToOthers(t *testing.T) {
	for _, latency := range []time.Duration{5100 * time.Millisecond, 6 * time.Second, 7500 * time.Millisecond, 9 * time.Second, 12 * time.Second} {
		t.Run(latency.String(), func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				m := c.members(2)
				m[1].api.Slow(latency)
				advance(time.Minute)
				c.takeEnded()
				advance(5 * time.Minute)
				if work, ended := c.work(m[0]), c.takeEnded(); len(work) != len(keys)+1 || len(ended) > 0 {
					t.Fatalf("the healthy member has %d keys, and %d were cancelled: %v", len(work), len(ended), m)
				}
				if s := m[1].Status(); s.Err == nil && !strings.Contains(fmt.Sprint(s.Waiting), "too slow") {
					t.Errorf("%+v", s)
				}
				m[1].api.Heal()
				advance(time.Minute)
				c.wantShared(m...)
			})
		})
	}
}

func TestProbationThatEndsTakesNoSlotThatAnotherIsClaiming(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		m := c.members(3)
		staying, returning, leaving := m[0], m[1], m[2]
		leader.StepDown(c.work(returning)[0].ctx, nil)
		for settle(); !returning.Status().Joined; {
			advance(time.Second)
		}
		advance(time.Until(returning.Status().Since.Add(5*time.Second - 200*time.Millisecond)))

		// One claim of the freed slots is on its way as the probation ends, and lands first.
		staying.api.Slow(300 * time.Millisecond)
		returning.api.Slow(350 * time.Millisecond)
		staying.setDrain(time.Second)
		leaving.stop()
		advance(5 * time.Second)
		c.wantShared(staying, returning)
	})
}

func (c *cluster) memberWith(fault *testleader.LostReplies, pod string) *replica {
	return c.member(pod, func(cfg *shard.Config) { cfg.Client, cfg.Pod = fault.Wrap(cfg.Client.Leases("ns")), "" })
}

// wantLeftAlone checks that a member has all the work, through two of the longest sit-outs.
func (c *cluster) wantLeftAlone(healthy *replica, others ...*replica) {
	c.t.Helper()
	c.takeEnded()
	before := len(c.work(healthy))
	if advance(3 * leaseDuration); before != len(keys)+1 || len(c.takeEnded()) > 0 {
		c.t.Fatalf("the healthy member had %d keys, or lost some: %v%v", before, healthy, others)
	}
}

// However late its writes land, and whenever they fail, the other gets every slot and is then left alone.
func TestMemberWhoseWritesAreNeverAcknowledgedLeavesItsShareToOthers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		fault, newcomer := testleader.DrawLostReplies(t), rapid.Bool().Draw(t, "it is new")
		rapid.SyncTest(t, func(t *rapid.T) {
			c := newCluster(t)
			healthy := c.members(1)[0]
			fault.On.Store(newcomer)
			faulty := c.memberWith(fault, "faulty").start()
			settle()
			fault.On.Store(true)

			// Before each write that lands, one may time out, and the member may be dropped as silent.
			limit := time.Now().Add(3 * (fault.Commit + renewDeadline + leaseDuration))
			for faulty.log.Count("giving way") == 0 {
				if advance(time.Second); time.Now().After(limit) {
					t.Fatalf("it has not given way: %v", faulty)
				}
			}
			advance(min(2*fault.Commit, fault.Commit+leaseDuration) + retryPeriod) // for its last writes
			c.wantLeftAlone(healthy, faulty)
		})
	})
}

func TestMembersWhoseRepliesComeBackTakeTheirSharesAgain(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		fault := &testleader.LostReplies{Timeout: time.Millisecond}
		m := append(c.members(1), c.memberWith(fault, "b").start(), c.memberWith(fault, "c").start())
		settle()
		fault.On.Store(true)
		advance(10 * time.Minute)
		c.wantLeftAlone(m[0], m[1:]...)
		fault.On.Store(false)
		advance(leaseDuration + renewDeadline) // The sit-out, and a probation that has not grown.
		c.wantShared(m...)
	})
}
