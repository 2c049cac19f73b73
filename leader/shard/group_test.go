package shard_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/shard"
	"github.com/keelson/keelson/requeue"
)

// A spy is a client that calls a function before each patch and each read.
type spy struct {
	typedv1.LeaseInterface
	before func(patch string)
}

func spyOn(before func(patch string)) func(*shard.Config) {
	return func(cfg *shard.Config) { cfg.Client, cfg.Pod = spy{cfg.Client.Leases("ns"), before}, "" }
}

func (s spy) Leases(string) typedv1.LeaseInterface { return s }

func (s spy) Get(ctx context.Context, name string, opts metav1.GetOptions) (*coordinationv1.Lease, error) {
	s.before("")
	return s.LeaseInterface.Get(ctx, name, opts)
}

func (s spy) Patch(ctx context.Context, name string, kind types.PatchType, body []byte, opts metav1.PatchOptions, _ ...string) (*coordinationv1.Lease, error) {
	s.before(string(body))
	return s.LeaseInterface.Patch(ctx, name, kind, body, opts)
}

func TestJoinsAndLeavesMoveOnlyWhatTheyMust(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		members := c.members(1)
		for i := 1; i < 16; i++ {
			joiner := c.member(fmt.Sprint("pod-", i)).start()
			members = append(members, joiner)
			c.wantShared(members...) // No time has passed.
			for _, w := range c.takeEnded() {
				if c.at(w.key).by != joiner || !errors.Is(context.Cause(w.ctx), shard.ErrMoved) || !errors.Is(leader.Check(w.ctx), leader.ErrNotLeader) {
					t.Fatalf("at join %d, %s ended with %v", i, w.key, context.Cause(w.ctx))
				}
			}
		}
		for len(members) > 1 {
			leaver := members[0]
			leaver.stop()
			members = members[1:]
			c.wantShared(members...)
			for _, w := range c.takeEnded() {
				if w.by != leaver {
					t.Fatalf("when %s left, %s ended on %s", leaver.pod, w.key, w.by.pod)
				}
			}
		}
	})
}

func TestSlotMovesOnlyOnceItsWorkHasReturned(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.members(1)[0]
		a.setDrain(stopTimeout - time.Second)
		b := c.member("b").start()
		// Only the eight slots with work in them are held back.
		if s := b.Status(); len(s.Slots) != 120 || !strings.Contains(fmt.Sprint(s.Waiting), `8 of its slots have yet to be given up by ["pod-0_`) {
			t.Errorf("it has %d slots, and waits for %v", len(s.Slots), s.Waiting)
		}
		c.wantSharedAfter(stopTimeout-time.Second, a, b)
		a.setDrain(0)
	})
}

func TestWorkThatOutlivesItsSlotIsStuck(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.members(1)[0]
		a.setDrain(time.Hour)
		b := c.member("b").start()
		advance(stopTimeout)
		if !a.run.Returned() || !errors.Is(a.run.Wait(), leader.ErrStuck) || !strings.Contains(a.run.Wait().Error(), `30s after it lost its slot`) {
			t.Fatalf("Run returned %v", a.run.Stop())
		}
		if a.Live(nil) == nil || len(b.Status().Slots) != 120 {
			t.Errorf("it is live, or has given up a slot: %v", a)
		}
		close(a.died) // as the program must
		advance(leaseDuration)
		c.wantShared(b)
	})
}

func TestCutOffMemberStopsBeforeItsSlotsAreTaken(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		m := c.members(3)
		advance(retryPeriod - 500*time.Millisecond) // Each has just renewed.
		c.takeEnded()
		m[0].api.BlackHole()
		c.wantSharedAfter(leaseDuration, m[1:]...)
		for _, w := range c.takeEnded() {
			if w.by != m[0] || !errors.Is(context.Cause(w.ctx), leader.ErrExpired) {
				t.Errorf("%s ended on %s: %v", w.key, w.by.pod, context.Cause(w.ctx))
			}
		}
		m[0].api.Heal()
		advance(renewDeadline)
		c.wantShared(m...)
	})
}

func TestMemberThatIsBackInTimeKeepsItsSlots(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		m := c.members(2)
		before := m[0].Status().Slots
		m[0].api.Fail(errors.New("connection refused"))
		advance(renewDeadline)
		m[0].api.Heal()
		advance(retryPeriod)
		if c.wantShared(m...); !slices.Equal(m[0].Status().Slots, before) || m[0].log.Count("term started") != 2 {
			t.Error(m[0])
		}
	})
}

// The others have decided to drop it, and their write is slow to arrive.
func TestMemberThatRenewsAfterAllIsNotDropped(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		var a *replica
		b := c.member("b", skipHold, spyOn(func(patch string) {
			if strings.Contains(patch, `"remove"`) {
				a.api.Heal()
				time.Sleep(retryPeriod)
			}
		})).start()
		a = c.member("a").start()
		a.api.SilenceWatches()
		a.api.Fail(errors.New("connection refused"))
		advance(2 * leaseDuration)
		if c.wantShared(a, b); a.log.Count("no longer in its group") != 0 {
			t.Error(a)
		}
	})
}

func TestDroppedMemberIsDeposed(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		m := c.members(2)
		work := c.work(m[1])
		c.edit(func(lease *coordinationv1.Lease) {
			for key, text := range lease.Annotations {
				if strings.Contains(text, m[1].Status().Identity) {
					delete(lease.Annotations, key)
				}
			}
		})
		if cause := context.Cause(work[0].ctx); !errors.Is(cause, leader.ErrDeposed) || !errors.Is(m[1].Status().Err, shard.ErrIncompatible) {
			t.Errorf("the cause is %v, and the status %+v", cause, m[1].Status())
		}
		// A member without an entry may be cut off, and hold anything.
		if advance(leaseDuration - 1); len(m[0].Status().Slots) != 128 {
			t.Error(m[0])
		}
		advance(time.Second)
		c.wantShared(m...)
	})
}

func TestCrashedMembersSlotsAreTakenOnTheKubeletsProof(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		m := c.members(3)
		m[0].crash()
		c.wantSharedAfter(500*time.Millisecond, m[1:]...)

		m[2].api.SilenceWatches() // The watch on the Pod is replaced too.
		m[2].api.Heal()
		m[1].crash()
		advance(3 * retryPeriod)
		c.wantShared(m[2])
	})
}

func TestSteadyMembersSendOneRequestForEachRenewal(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		var requests atomic.Int32
		for i := range 16 {
			c.member(fmt.Sprint("pod-", i), skipHold, spyOn(func(string) { requests.Add(1) })).start()
		}
		settle()
		requests.Store(0)
		if advance(time.Minute); requests.Load() != 16*30 {
			t.Errorf("%d requests in a minute", requests.Load())
		}
	})
}

func TestSeventeenthReplicaStandsBy(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		m := c.members(16)
		extra := c.member("extra").start()
		advance(2 * leaseDuration)
		if s := extra.Status(); s.Joined || !errors.Is(s.Waiting, shard.ErrFull) || s.Err != nil || len(s.Members) != 16 || extra.log.Count("standing by") != 1 {
			t.Errorf("%+v\n%v", s, extra)
		}
		m[0].stop()
		c.wantShared(append(m[1:], extra)...)
	})
}

func TestSlowMemberStaysAndGetsItsShare(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		m := c.members(8)
		slow := c.member("slow")
		slow.api.Slow(renewDeadline/2 - 100*time.Millisecond)
		slow.start()
		advance(time.Minute)
		if c.wantShared(append(m, slow)...); slow.log.Count("term started") != 1 {
			t.Error(slow)
		}
	})
}

func TestClaimsThatKeepFailingCostNoMembership(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.members(1)[0]
		var losing atomic.Bool
		b := c.member("b", spyOn(func(patch string) {
			if losing.Load() && strings.Contains(patch, "keelson~1shards") { // Someone else is just ahead.
				lease := c.lease()
				lease.Annotations["keelson/shards"] += " "
				_, _ = c.admin.Update(t.Context(), lease, metav1.UpdateOptions{})
			}
		})).start()
		losing.Store(true)
		a.stop()
		advance(time.Minute)
		losing.Store(false)
		advance(retryPeriod)
		if c.wantShared(b); b.log.Count("term started") != 1 {
			t.Error(b)
		}
	})
}

// The plan gives b some slots, and then c, while b's claim is on its way.
func TestLateClaimDoesNotLand(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a := c.members(1)[0]
		a.setDrain(100 * time.Millisecond)
		var late atomic.Bool
		b := c.member("b", spyOn(func(patch string) {
			if patch != "" && late.Swap(false) {
				time.Sleep(time.Second)
			}
		})).start()
		late.Store(true)
		advance(100 * time.Millisecond)
		next := c.member("c").start()
		advance(retryPeriod)
		c.wantShared(a, b, next)
	})
}

func TestMemberAtAClosedBarrierLeaves(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, b := c.members(1)[0], c.member("b")
		deps, err := barrier.New(barrier.Config{Logger: testenv.Quiet})
		if err != nil {
			t.Fatal(err)
		}
		b.startWith(deps.Guard(b.guard))
		for range 2 {
			c.wantShared(a)
			deps.Open()
			c.wantShared(a, b)
			deps.Reset(errors.New("down"))
		}
	})
}

func TestHooksFollowTheSlots(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		var mu sync.Mutex
		var events []string
		note := func(args ...any) {
			mu.Lock()
			defer mu.Unlock()
			events = append(events, strings.TrimSpace(fmt.Sprintln(args...)))
		}
		a := c.member("a", skipHold, func(cfg *shard.Config) {
			cfg.Hooks = shard.Hooks{
				TermStarted:  func(leader.TermStart) { note("joined") },
				TermEnded:    func(leader.TermEnd) { note("left") },
				SlotsChanged: func(s shard.SlotChange) { note(len(s.Slots), s.Gained, s.Lost) },
			}
		}).start()
		c.member("b").start().stop()
		a.stop()
		if want := []string{"joined", "256 256 0", "128 0 128", "256 128 0", "0 0 256", "left"}; !slices.Equal(events, want) {
			t.Errorf("got %q", events)
		}
	})
}

func TestMissingVerbIsNamed(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, b := c.members(1)[0], c.member("b")
		b.api.Forbid("patch")
		b.start()
		advance(time.Minute)
		if c.wantShared(a); b.log.Count("watch, patch]") != 1 || !strings.Contains(fmt.Sprint(b.Status().Err), `needs the verb "patch"`) {
			t.Error(b)
		}
	})
}

func TestMissingVerbShowsBeforeTheOldLeaderHasGone(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		old, b := c.elector("old").start(), c.member("b")
		advance(leaseDuration)
		b.api.Forbid("patch")
		before := c.lease()
		if b.start(); !apierrors.IsForbidden(b.Status().Err) {
			t.Fatalf("%+v", b.Status())
		}
		if advance(time.Minute); b.log.Count("watch, patch]") != 1 || !apierrors.IsForbidden(b.Status().Err) {
			t.Error(b)
		}
		b.api.Heal()
		advance(leaseDuration + retryPeriod)
		if b.Status().Err != nil || *c.lease().Spec.HolderIdentity != *before.Spec.HolderIdentity || len(c.takeEnded()) > 0 {
			t.Errorf("%+v\n%v", b.Status(), old)
		}
	})
}

func TestSlotsThatDrainOneByOneDoNotEachCostAWrite(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		var requests atomic.Int32
		start := func() *shard.Group {
			cfg := shard.Config{Client: c.server.Client(), Namespace: "ns", Name: "lease", SkipCreateHold: true, Logger: testenv.Quiet}
			spyOn(func(string) { requests.Add(1) })(&cfg)
			group, groupErr := shard.New(cfg)
			queue, err := requeue.New(requeue.Config[int]{
				ShardKey: strconv.Itoa, Workers: 1000, Logger: testenv.Quiet,
				Resync: func(context.Context) ([]int, error) { return rand.Perm(1000), nil },
				Reconcile: func(ctx context.Context, key int) (requeue.Result, error) {
					<-ctx.Done()
					time.Sleep(time.Duration(key+1) * 5 * time.Millisecond)
					return requeue.Result{}, nil
				},
			})
			if err := errors.Join(groupErr, err); err != nil {
				t.Fatal(err)
			}
			testenv.Go(t, group.Guard(queue.Run))
			return group
		}
		start()
		advance(time.Second)
		requests.Store(0)
		joiner := start()
		advance(5 * time.Second)
		if n := len(joiner.Status().Slots); n != 128 {
			t.Errorf("it has %d slots once all have drained", n)
		}
		if advance(55 * time.Second); requests.Load() > 70 {
			t.Errorf("the two made %d requests in a minute", requests.Load())
		}
	})
}

func TestSilentMemberShowsInTheOthersStatus(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		m := c.members(2)
		m[1].api.BlackHole()
		advance(renewDeadline)
		if s := m[0].Status(); !strings.Contains(fmt.Sprint(s.Waiting), "is silent, and its 128 slots") {
			t.Errorf("%+v", s)
		}
	})
}

func TestBadArgumentsAreNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := shard.New(shard.Config{Client: newCluster(t).server.Client(), Namespace: "ns"})
		r := newCluster(t).member("a").start()
		for want, err := range map[string]error{
			"shard: Config.Name is required":                                               err,
			"shard: Run is already running; start all queues from the function of one Run": r.Run(t.Context(), r.guard),
			"shard: Run needs a function to call":                                          r.Run(t.Context(), nil),
			"shard: GuardSingleton needs a function to call":                               r.GuardSingleton(nil)(t.Context()),
		} {
			if fmt.Sprint(err) != want {
				t.Errorf("got %v, want %s", err, want)
			}
		}
	})
}
