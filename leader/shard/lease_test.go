package shard_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/shard"
)

// These tests are of the Lease as a whole: its hold, its format, and who else uses it.

func TestNoSlotIsTakenDuringTheHold(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, b := c.member("a").start(), c.member("b").start()
		if s := b.Status(); !s.Joined || time.Until(s.HoldUntil) != leaseDuration || b.log.Count("until the hold is over") != 1 {
			t.Errorf("%+v\n%v", s, b)
		}
		c.wantSharedAfter(leaseDuration, a, b)
	})
}

func TestLeaseIsNotReleasedDuringTheHold(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		c.member("a").start().stop()
		plain := c.elector("plain").start()
		if advance(leaseDuration - 1); len(c.work(nil)) > 0 {
			t.Error("the hold was cut short")
		}
		if advance(1); len(c.work(plain)) == 0 {
			t.Error(plain)
		}
	})
}

func TestDeletedLeaseIsHeldAgain(t *testing.T) {
	for name, replace := range map[string]func(*cluster, *coordinationv1.Lease){
		"by a member": func(*cluster, *coordinationv1.Lease) {},
		"from a copy": func(c *cluster, copied *coordinationv1.Lease) {
			copied.UID, copied.ResourceVersion = "", ""
			_, _ = c.admin.Create(context.Background(), copied, metav1.CreateOptions{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				a := c.member("a").start()
				advance(leaseDuration)
				copied, b := c.lease(), c.member("b").start()
				b.api.BlackHole()
				a.api.Fail(errors.New("connection refused"))
				c.deleteLease()
				replace(c, copied)
				a.api.Heal()
				advance(retryPeriod)
				if ended := c.takeEnded(); !errors.Is(context.Cause(ended[len(ended)-1].ctx), leader.ErrDeleted) {
					t.Errorf("the cause is %v", context.Cause(ended[len(ended)-1].ctx))
				}
				c.wantSharedAfter(time.Until(a.Status().HoldUntil), a)
			})
		})
	}
}

// In the backup a is alone. b joined later, and is cut off.
func TestNothingIsClaimedAfterARestore(t *testing.T) {
	for name, restore := range map[string]func(*cluster, func(), *coordinationv1.Lease){
		"versions fall": func(c *cluster, backup func(), _ *coordinationv1.Lease) { c.restore(backup) },
		"versions go on": func(c *cluster, _ func(), old *coordinationv1.Lease) {
			c.edit(func(lease *coordinationv1.Lease) { lease.Annotations, lease.Spec = old.Annotations, old.Spec })
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				a := c.members(1)[0]
				backup, old := c.server.Backup(), c.lease()
				b := c.member("b").start()
				w := c.work(a)[0]
				b.api.BlackHole()
				restore(c, backup, old)
				advance(retryPeriod)
				s := a.Status()
				if !errors.Is(context.Cause(w.ctx), leader.ErrRestored) || !strings.Contains(fmt.Sprint(s.Waiting), "storage was restored") {
					t.Fatalf("the cause is %v: %+v", context.Cause(w.ctx), s)
				}
				c.wantSharedAfter(time.Until(s.Restored.Add(leaseDuration)), a)
			})
		})
	}
}

// a has founded a second group since, which b joined.
func TestEarlierGroupThatComesBackIsARestore(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a := c.members(1)[0]
		old := c.lease()
		leader.StepDown(c.work(a)[0].ctx, nil)
		advance(time.Minute)
		c.member("b").start().api.BlackHole()
		c.edit(func(lease *coordinationv1.Lease) { lease.Annotations, lease.Spec = old.Annotations, old.Spec })
		c.wantSharedAfter(leaseDuration, a)
	})
}

func TestRollFromAnElectorAndBack(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		old := c.elector("old").start()
		advance(leaseDuration)
		a, b := c.member("a").start(), c.member("b").start()
		if advance(time.Minute); len(c.work(old)) != len(keys)+1 {
			t.Fatal(old)
		}
		old.stop()
		c.wantShared(a, b)

		next := c.elector("next").start()
		advance(time.Minute)
		a.stop()
		c.wantShared(b)
		if b.stop(); len(c.work(next)) != len(keys)+1 {
			t.Fatal(next)
		}
		for key := range c.lease().Annotations {
			if key != "keelson/renew-time" && key != "keelson/holder-pod" {
				t.Errorf("the group has left %s", key)
			}
		}
	})
}

func TestLeaseIsNotReleasedWhileAnEntryRemains(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		m := c.members(2)
		plain := c.elector("plain").start()
		m[0].api.BlackHole()
		m[1].stop()
		if advance(leaseDuration - 1); len(c.work(plain)) > 0 {
			t.Error(plain)
		}
		if advance(1); len(c.work(plain)) == 0 {
			t.Error(plain)
		}
	})
}

// client-go keeps the annotations of a group that it has outwaited.
func TestEarlierGroupsAnnotationsMeanNothing(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		c.members(1)[0].crash()
		c.edit(func(lease *coordinationv1.Lease) {
			*lease.Spec.HolderIdentity, lease.Spec.RenewTime = "client-go", &metav1.MicroTime{Time: time.Now().Add(time.Second)}
		})
		c.wantSharedAfter(2*leaseDuration, c.member("b").start())
		if text := fmt.Sprint(c.lease().Annotations); strings.Contains(text, "pod-0") {
			t.Error(text)
		}
	})
}

func TestIncompatibleReplicaStandsByWithAClearError(t *testing.T) {
	header := func(old, replacement string) func(*cluster) {
		return func(c *cluster) {
			c.edit(func(lease *coordinationv1.Lease) {
				lease.Annotations["keelson/shards"] = strings.Replace(lease.Annotations["keelson/shards"], old, replacement, 1)
			})
		}
	}
	for want, change := range map[string]func(*cluster){
		`it has LeaseDuration "20s", RenewDeadline "10s" and RetryPeriod "2s", and this replica LeaseDuration "15s"`: header(`"15s"`, `"20s"`),
		"its record has version 2, and this release knows only 1":                                                    header(`"version":1,"holder":"`, `"version":2,"members":7,"holder":"`),
		"its annotation keelson/shards is damaged":                                                                   header(`"slots":"0`, `"slots":"7`),
	} {
		simulate(t, func(t *testing.T, c *cluster) {
			c.members(1)[0].crash()
			change(c)
			b := c.member("b").start()
			if err := b.Status().Err; !errors.Is(err, shard.ErrIncompatible) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %s", err, want)
			}
			if c.wantSharedAfter(leaseDuration, b); b.log.Count("ERROR") != 1 || b.Status().Err != nil {
				t.Error(b)
			}
		})
	}
}

func TestRollToOtherTimings(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a := c.members(1)[0]
		b := c.member("b", func(cfg *shard.Config) { cfg.LeaseDuration = 11 * time.Second }).start()
		advance(time.Minute)
		c.wantShared(a)
		a.stop()
		c.wantShared(b)
	})
}

func TestTheHash(t *testing.T) {
	for key, want := range map[string]int{"": 227, "abc": 186, "default/web": 130, "/node-1": 219} {
		if got := shard.Slot(key); got != want {
			t.Errorf("%q is in slot %d, not %d", key, got, want)
		}
	}
}

func TestTheRecord(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.member("a").start()
		advance(leaseDuration)
		b := c.member("b", func(cfg *shard.Config) { cfg.Pod = "" }).start()
		lease := c.lease()
		names := strings.NewReplacer(
			strings.TrimPrefix(a.Status().Identity, "a_"), "aaaaaaaaaaaa", strings.TrimPrefix(b.Status().Identity, "b_"), "bbbbbbbbbbbb",
			strings.TrimPrefix(*lease.Spec.HolderIdentity, "keelson-shards_"), "gggggggggggg", "00000000-0000-4000-8000-00000000000", "uid-")
		want := map[string]string{
			"keelson/shards": `{"version":1,"holder":"keelson-shards_gggggggggggg","generation":3,` +
				`"leaseDuration":"15s","renewDeadline":"10s","retryPeriod":"2s","holdMillis":15000,"open":"uid-2",` +
				`"members":["aaaaaaaaaaaa","bbbbbbbbbbbb"],"slots":"` + strings.Repeat("0", 128) + strings.Repeat("1", 128) + `"}`,
			"keelson/member.aaaaaaaaaaaa": `{"identity":"a_aaaaaaaaaaaa","writes":N,` +
				`"slots":"ffffffffffffffffffffffffffffffff00000000000000000000000000000000",` +
				`"pod":{"identity":"a_aaaaaaaaaaaa","namespace":"ns","name":"a","uid":"uid-1"}}`,
			"keelson/member.bbbbbbbbbbbb": `{"identity":"b_bbbbbbbbbbbb","writes":N,` +
				`"slots":"00000000000000000000000000000000ffffffffffffffffffffffffffffffff"}`,
			"keelson/renew-time": lease.Spec.RenewTime.UTC().Format("2006-01-02T15:04:05.000000Z"),
		}
		for key, text := range lease.Annotations {
			if text = regexp.MustCompile(`"writes":\d+`).ReplaceAllString(names.Replace(text), `"writes":N`); text != want[names.Replace(key)] {
				t.Errorf("%s is %s", key, text)
			}
		}
		if len(lease.Annotations) != len(want) || *lease.Spec.LeaseDurationSeconds != 15 || *lease.Spec.LeaseTransitions != 1 {
			t.Error(lease)
		}
	})
}
