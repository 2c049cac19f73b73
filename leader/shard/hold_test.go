package shard_test

import (
	"context"
	"maps"
	"slices"
	"syscall"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/testing/testleader"
	"github.com/keelson/keelson/leader/shard"
)

// These tests are of a hold that is longer than usual, as it is after client-go.

const longHold = 50 * time.Second

// heldByClientGo makes a Lease whose deletion calls for this hold.
func (c *cluster) heldByClientGo(hold time.Duration) {
	c.t.Helper()
	holder, seconds, now := "client-go", int32(hold.Seconds()/2), metav1.NowMicro()
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: "lease"},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &holder, LeaseDurationSeconds: &seconds, RenewTime: &now},
	}
	if _, err := c.admin.Create(context.Background(), lease, metav1.CreateOptions{}); err != nil {
		c.t.Fatalf("%v", err)
	}
}

// deleteBefore deletes the Lease, and keeps a replica away until another has created it.
func (c *cluster) deleteBefore(late *replica, create func()) {
	late.api.Fail(syscall.ECONNRESET)
	c.deleteLease()
	create()
	late.api.Heal()
}

var replicaKinds = map[string]func(c *cluster, pod string) *replica{
	"an elector": (*cluster).elector,
	"a member":   func(c *cluster, pod string) *replica { return c.member(pod) },
	"a member with other timings": func(c *cluster, pod string) *replica {
		return c.member(pod, func(cfg *shard.Config) { cfg.RetryPeriod = time.Second })
	},
}

func drawKey[V any](t *rapid.T, label string, from map[string]V) V {
	return from[rapid.SampledFrom(slices.Sorted(maps.Keys(from))).Draw(t, label)]
}

func TestReplicaThatSawADeletedHolderWaitsForItWhoeverCreatesTheLease(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		newCreator, newWitness := drawKey(t, "the creator", replicaKinds), drawKey(t, "the witness", replicaKinds)
		creatorSaw := rapid.Bool().Draw(t, "the creator saw the holder too")
		creatorLasts := time.Duration(rapid.IntRange(3, 14).Draw(t, "it lasts")) * time.Second
		afterwards := drawKey(t, "afterwards", map[string]func(*cluster){
			"nothing":              func(*cluster) {},
			"it is deleted again":  (*cluster).deleteLease,
			"its holder is erased": func(c *cluster) { c.edit(func(lease *coordinationv1.Lease) { lease.Spec.HolderIdentity = nil }) },
		})
		rapid.SyncTest(t, func(t *rapid.T) {
			c := newCluster(t)
			c.heldByClientGo(longHold)
			creator, witness := newCreator(c, "creator"), newWitness(c, "witness").start()
			if creatorSaw {
				creator.start()
			}
			c.deleteBefore(witness, func() {
				if !creatorSaw {
					creator.start()
				}
			})
			advance(creatorLasts)
			creator.stop()
			afterwards(c)

			if advance(longHold - creatorLasts - 1); len(c.work(nil)) > 0 || witness.log.Count("longer than usual") == 0 {
				t.Fatalf("the hold was cut short, or not logged: %v", witness)
			}
			if advance(2 * retryPeriod); len(c.work(witness)) != len(keys)+1 {
				t.Fatalf("the hold has not ended: %v", witness)
			}
		})
	})
}

func TestLongHoldIsForgottenOnceAGroupHasWorked(t *testing.T) {
	for kind, newWitness := range replicaKinds {
		for event, test := range map[string]struct {
			interrupt func(c *cluster, creator *replica)
			wait      time.Duration
		}{
			"the group leaves":           {func(_ *cluster, creator *replica) { creator.stop() }, 0},
			"the Lease is deleted again": {func(c *cluster, creator *replica) { creator.crash(); c.deleteLease() }, leaseDuration},
		} {
			t.Run(kind+", "+event, func(t *testing.T) {
				simulate(t, func(t *testing.T, c *cluster) {
					c.heldByClientGo(time.Hour)
					creator, witness := c.member("creator"), newWitness(c, "witness").start()
					c.deleteBefore(witness, func() { creator.start() })
					advance(2 * leaseDuration)
					test.interrupt(c, creator)
					if advance(test.wait + retryPeriod); len(c.work(witness)) != len(keys)+1 {
						t.Error(witness)
					}
				})
			})
		}
	}
}

func TestLongHoldShowsInTheStatusOfAMemberAndOfOneThatStandsBy(t *testing.T) {
	for _, kind := range []string{"a member", "a member with other timings"} {
		simulate(t, func(t *testing.T, c *cluster) {
			c.heldByClientGo(longHold)
			witness := replicaKinds[kind](c, "witness").start()
			c.deleteBefore(witness, func() { c.member("creator").start() })
			advance(2 * retryPeriod)
			if s := witness.Status(); time.Until(s.HoldUntil) < longHold-2*retryPeriod || time.Until(s.HoldUntil) > longHold {
				t.Errorf("%s: %+v", kind, s)
			}
		})
	}
}

// The standby never saw the deleted Lease, and knows of no hold longer than its own.
func TestMemberWithoutRepliesServesItsHoldBeforeGivingWay(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		c.heldByClientGo(longHold)
		fault := &testleader.LostReplies{Timeout: time.Millisecond}
		faulty := c.memberWith(fault, "faulty").start()
		fault.On.Store(true)
		c.deleteLease()
		standby := c.elector("standby").start()
		if advance(longHold - 1); len(c.work(nil)) > 0 {
			t.Fatal(faulty)
		}
		if advance(leaseDuration + 2*retryPeriod); len(c.work(standby)) == 0 {
			t.Error(faulty, standby)
		}
	})
}

// A group's record has the hold's length, so a restart alone does not end it.
func TestRestartAndDeletionEndAGroupsLongHold(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		c.heldByClientGo(time.Hour)
		old := c.member("old").start()
		c.deleteLease()
		old.stop()
		restarted := c.member("restarted").start()
		c.deleteLease()
		c.wantSharedAfter(leaseDuration, restarted)
	})
}
