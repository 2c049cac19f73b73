package leader_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/keelson/keelson/leader"
)

func wantCause(t *testing.T, ended term, want error) {
	t.Helper()
	if cause := context.Cause(ended.ctx); !errors.Is(cause, want) || !errors.Is(cause, leader.ErrNotLeader) {
		t.Fatalf("the term's cause is %v, want %v", cause, want)
	}
}

func TestHandoverTakesNoTime(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, b := c.pair()
		advance(time.Hour)
		a.stop()
		c.wantLeader(b)
		if gap := b.onlyTerm().started.Sub(a.onlyTerm().ended); gap != 0 {
			t.Errorf("nobody led for %v", gap)
		}
	})
}

func TestCutOffLeaderStopsBeforeItsSuccessorStarts(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, b := c.pair()
		a.api.BlackHole()
		c.wantLeaderAfter(leaseDuration, b)
		lost := a.onlyTerm()
		wantCause(t, lost, leader.ErrExpired)
		if lasted := lost.ended.Sub(lost.started); lasted != renewDeadline {
			t.Errorf("the term lasted %v", lasted)
		}
	})
}

func TestTermIsCountedFromTheSendNotTheReply(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, _ := c.pair()
		a.api.Slow(3 * time.Second)
		sent := time.Now().Add(retryPeriod)
		advance(retryPeriod + 3*time.Second)
		a.api.BlackHole()
		advance(time.Minute)
		if lasted := a.onlyTerm().ended.Sub(sent); lasted != renewDeadline {
			t.Errorf("the term ended %v after its last write was sent", lasted)
		}
	})
}

func TestBlockedHookCannotProlongATerm(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, b := c.pair(func(cfg *leader.Config) {
			cfg.Hooks.Renewed = func(leader.Renewal) { <-t.Context().Done() }
		})
		advance(retryPeriod + time.Second)
		a.api.BlackHole()
		c.wantLeaderAfter(leaseDuration-time.Second, b)
		wantCause(t, a.onlyTerm(), leader.ErrExpired)
	})
}

func TestOneHungRenewalCostsNothing(t *testing.T) {
	for name, delay := range map[string]time.Duration{
		"committed at once": 0, "committed before the timeout": time.Second,
		"committed after the retry": 5 * time.Second, "as good as never": time.Hour,
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				a, _ := c.pair()
				a.api.CommitLate(delay)
				advance(2 * time.Hour)
				if err := leader.Check(a.onlyTerm().ctx); err != nil {
					t.Error(err)
				}
			})
		})
	}
}

func TestLeadershipReturnsAfterEveryOutage(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.replica(skipHold).start()
		for cycle := range 100 {
			if got := len(a.history()); got != cycle+1 {
				t.Fatalf("%d terms after %d outages", got, cycle)
			}
			a.api.Fail(syscall.ECONNRESET)
			advance(time.Minute)
			c.wantLeader(nil)
			if s := a.Status(); s.Leading || !errors.Is(s.Err, syscall.ECONNRESET) {
				t.Fatalf("status in an outage: %+v", s)
			}
			a.api.Heal()
			advance(retryPeriod / 2)
			c.wantLeader(a)
		}
		if n := a.log.Count("cannot use the Lease"); n > 200 {
			t.Errorf("100 outages were logged %d times", n)
		}
	})
}

func TestTermEndsAtOnceWhenTheLeaseIsTaken(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*cluster)
		want   error
	}{
		"deleted":        {(*cluster).deleteLease, leader.ErrDeleted},
		"another holder": {func(c *cluster) { c.foreignWrite("other", 15) }, leader.ErrDeposed},
		"wiped":          {func(c *cluster) { c.foreignWrite("", 1) }, leader.ErrDeposed},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				a, _ := c.pair()
				a.api.LoseReply()
				advance(retryPeriod) // The event must get past a request that hangs.
				test.change(c)
				c.wantLeader(nil)
				wantCause(t, a.onlyTerm(), test.want)
			})
		})
		t.Run(name+", seen without a watch", func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				a, _ := c.pair()
				a.api.SilenceWatches()
				test.change(c)
				advance(retryPeriod)
				wantCause(t, a.history()[0], test.want)
			})
		})
	}
}

func TestCreatorHoldsTheLeaseBeforeLeading(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.replica().start()
		c.replica().start()
		if s := a.Status(); time.Until(s.HoldUntil) != leaseDuration || s.Holder != s.Identity || s.Leading {
			t.Errorf("status in the hold: %+v", s)
		}
		c.wantLeaderAfter(leaseDuration, a)
		if a.log.Count("will lead after a hold") != 1 || !a.Status().HoldUntil.IsZero() {
			t.Errorf("after the hold: %+v\n%s", a.Status(), &a.log)
		}
	})
}

func TestDeletionUnderACutOffLeaderCausesNoOverlap(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a, b := c.pair()
		a.api.BlackHole()
		c.deleteLease()
		c.wantLeaderAfter(leaseDuration, b)
	})
}

func TestHoldIsNeverReleasedAndOutlastsItsRun(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.replica().start()
		advance(5 * time.Second)
		a.stop()
		if c.holder() != a.Status().Identity {
			t.Fatal("released during the hold")
		}
		a.start()
		c.wantLeaderAfter(leaseDuration-5*time.Second, a)
	})
}

func TestCreateWithALostReplyStillHolds(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a := c.replica()
		a.api.LoseReply()
		a.start()
		c.wantLeaderAfter((renewDeadline-retryPeriod)/2+leaseDuration, a)
	})
}

func TestForeignRecordsGetMoreTime(t *testing.T) {
	for name, test := range map[string]struct {
		holder  string
		seconds int32
		wait    time.Duration
	}{
		"released":                {"", 1, leaseDuration},
		"held":                    {"other", 15, 2 * leaseDuration},
		"held for less than ours": {"other", 2, 2 * leaseDuration},
		"held for more than ours": {"other", 60, 2 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(_ *testing.T, c *cluster) {
				c.replica(skipHold).start().stop() // Leaves a stamp that no longer matches.
				c.foreignWrite(test.holder, test.seconds)
				c.wantLeaderAfter(test.wait, c.replica().start())
			})
		})
	}
}

func TestForeignReleaseIsOwedItsHoldersDuration(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		c.foreignWrite("other", 60)
		a := c.replica().start()
		c.foreignWrite("", 1)
		c.wantLeaderAfter(time.Minute, a)
	})
}

func TestHolderBlankedByHandIsNotARelease(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a, b := c.pair()
		a.api.BlackHole()
		c.edit(func(l *coordinationv1.Lease) { l.Spec.HolderIdentity = nil })
		c.wantLeaderAfter(leaseDuration, b)
	})
}

func TestRelabellingKeepsNoDeadLeaderAliveAndIsPreserved(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, b := c.pair()
		a.api.BlackHole()
		advance(10 * time.Second)
		c.edit(func(l *coordinationv1.Lease) { l.Labels = map[string]string{"team": "x"} })
		c.wantLeaderAfter(leaseDuration-10*time.Second, b)
		if c.lease().Labels["team"] != "x" {
			t.Error("the label is gone")
		}
	})
}

func TestCoordinatedLeaseIsLeftAlone(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		c.edit(func(l *coordinationv1.Lease) {
			strategy := coordinationv1.OldestEmulationVersion
			l.Spec.Strategy = &strategy
		})
		a := c.replica().start()
		advance(time.Hour)
		c.wantLeader(nil)
		if err := a.Status().Err; !strings.Contains(fmt.Sprint(err), "spec.strategy") {
			t.Errorf("Status().Err = %v", err)
		}
	})
}

func TestStandbyDoesNotDependOnItsWatch(t *testing.T) {
	for name, fault := range map[string]func(*replica){
		"forbidden": func(r *replica) { r.api.Forbid("watch", "list") },
		"silent":    func(r *replica) { r.api.SilenceWatches() },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				a, b := c.replica(skipHold).start(), c.replica()
				fault(b)
				b.start()
				advance(time.Hour)
				a.stop()
				advance(retryPeriod * 3 / 2)
				c.wantLeader(b)
				if n := b.log.Count("level=WARN"); n > 1 {
					t.Errorf("%d warnings\n%s", n, &b.log)
				}
			})
		})
	}
}

func TestEventsThatRepliesHaveOvertakenChangeNothing(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		var changes atomic.Int32
		a := c.replica(skipHold).start()
		b := c.replica(func(cfg *leader.Config) {
			cfg.Hooks.HolderChanged = func(leader.HolderChange) { changes.Add(1) }
		}).start()
		b.api.LagWatches(time.Second)
		advance(retryPeriod*3/2 - time.Second/2)
		a.stop() // Half a second before b polls, and a second before it hears.
		advance(time.Minute)
		if err := leader.Check(b.onlyTerm().ctx); err != nil || changes.Load() != 3 {
			t.Errorf("%d changes of holder: %v", changes.Load(), err)
		}
	})
}

func TestHoldAfterAForeignLeaderIsAsLongAsItsWait(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		c.foreignWrite("other", 60)
		a := c.replica().start()
		c.deleteLease()
		c.wantLeaderAfter(2*time.Minute, a)
	})
}

func TestLongHoldIsServedWhateverBecomesOfIt(t *testing.T) {
	const hold = 2 * time.Minute
	for name, test := range map[string]struct {
		interrupt      func(*cluster, *replica)
		creatorRemains bool
	}{
		"its creator stops":          {func(_ *cluster, creator *replica) { creator.stop() }, false},
		"its creator is cut off":     {func(_ *cluster, creator *replica) { creator.api.BlackHole() }, false},
		"the Lease is deleted again": {func(c *cluster, _ *replica) { c.deleteLease() }, true},
		"it is edited, and its creator stops": {func(c *cluster, creator *replica) {
			c.edit(func(lease *coordinationv1.Lease) { lease.Spec.RenewTime = nil })
			creator.stop()
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				c.foreignWrite("other", 60)
				creator, standby := c.replica().start(), c.replica().start()
				standby.api.Slow(time.Second) // It loses each race to create the Lease.
				c.deleteLease()
				advance(20 * time.Second)
				test.interrupt(c, creator)
				advance(hold - 20*time.Second - 1)
				c.wantLeader(nil)
				advance(2 * retryPeriod)
				if w := c.worker(); w == nil || (w == creator) != test.creatorRemains {
					t.Errorf("working: %v", w)
				}
			})
		})
	}
}

func TestStandbyShowsTheLongHoldThatItServes(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		c.foreignWrite("other", 60)
		standby := c.replica().start()
		standby.api.Fail(syscall.ECONNRESET)
		c.deleteLease()
		c.replica().start().stop()
		standby.api.Heal()
		advance(time.Minute)
		left := time.Until(standby.Status().HoldUntil)
		if left < time.Minute || left > time.Minute+2*retryPeriod || standby.log.Count("longer than usual") != 1 {
			t.Fatalf("%v of the hold is left: %v", left, standby)
		}
		c.wantLeaderAfter(left, standby)
	})
}

func TestStandbyLogsTheWholeWaitForALeaseWithNoHolder(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		c.foreignWrite("other", 60)
		standby := c.replica().start()
		standby.api.Fail(syscall.ECONNRESET)
		c.deleteLease()
		c.foreignWrite("", 1)
		standby.api.Heal()
		if advance(2 * retryPeriod); standby.log.Count("wait=2m0s") != 1 {
			t.Error(standby)
		}
	})
}

func TestHoldIsNotCalledLongBecauseTheLeaseRoundsItUp(t *testing.T) {
	fractional := func(cfg *leader.Config) { cfg.LeaseDuration = 12500 * time.Millisecond }
	simulate(t, func(t *testing.T, c *cluster) {
		c.replica(fractional, skipHold).start().api.BlackHole()
		creator, standby := c.replica(fractional).start(), c.replica(fractional).start()
		standby.api.Slow(time.Second) // It loses the race to create the Lease.
		c.deleteLease()
		advance(leaseDuration)
		if c.wantLeader(creator); standby.log.Count("longer than usual") != 0 {
			t.Error(standby)
		}
	})
}

func TestStandbyForgetsALongHoldOnceClientGoHasLed(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		c.foreignWrite("other", 3600)
		standby := c.replica().start()
		standby.api.Fail(syscall.ECONNRESET)
		c.deleteLease()
		c.foreignWrite("next", 15)
		standby.api.Heal()
		advance(2*leaseDuration + 2*retryPeriod)
		c.wantLeader(standby)
	})
}

func TestStandbyForgetsALongHoldOnceSomebodyHasLed(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		c.foreignWrite("other", 3600)
		standby := c.replica().start()
		standby.api.Fail(syscall.ECONNRESET)
		c.deleteLease()
		restarted := c.replica().start()
		standby.api.Heal()
		c.wantLeaderAfter(leaseDuration, restarted)
		restarted.api.BlackHole()
		c.deleteLease()
		c.wantLeaderAfter(leaseDuration, standby)
	})
}

func TestRestoredCopyOfAReleasedLeaseIsNotARelease(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		c.replica(skipHold).start().stop()
		backup := c.lease()
		a, b := c.pair()
		a.api.BlackHole()
		b.api.Fail(syscall.ECONNRESET)
		c.deleteLease()
		c.edit(func(l *coordinationv1.Lease) { l.Annotations, l.Spec = backup.Annotations, backup.Spec })
		b.api.Heal()
		advance(leaseDuration + 2*retryPeriod)
		if c.wantLeader(b); b.onlyTerm().started.Before(a.onlyTerm().started.Add(leaseDuration)) {
			t.Error("the standby did not wait")
		}
	})
}

func TestForbiddenWriteStaysInStatusWhileOthersLead(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, b := c.pair()
		b.api.Forbid("update")
		for range 3 {
			a.stop()
			a.start()
			advance(time.Minute)
		}
		if err := b.Status().Err; !apierrors.IsForbidden(err) || b.log.Count("needs the verb") != 1 {
			t.Errorf("Status().Err = %v\n%s", err, &b.log)
		}
	})
}

func TestSilentWatchIsReplaced(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a, b := c.pair()
		b.api.SilenceWatches()
		b.api.Heal()
		advance(5 * retryPeriod)
		a.stop()
		c.wantLeader(b)
	})
}

func TestSettledReplicasSendOnlyRenewals(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		var requests atomic.Int64
		count := spyOn(func(string, *coordinationv1.Lease) { requests.Add(1) })
		c.replica(count, skipHold).start()
		c.replica(count).start()
		c.replica(count).start()
		requests.Store(0)
		advance(time.Hour)
		// Each standby may also read once when it replaces its watch, every 10m.
		if got, renewals := requests.Load(), int64(time.Hour/retryPeriod); got < renewals || got > renewals+2*6 {
			t.Errorf("%d reads and writes in an hour, for %d renewals", got, renewals)
		}
	})
}

func TestTakeoverBetweenDecisionAndWriteWins(t *testing.T) {
	for _, write := range []string{"acquire", "release"} {
		t.Run(write, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				c.replica(skipHold).start().stop()
				a := c.replica(spyOn(func(verb string, lease *coordinationv1.Lease) {
					if verb == "update" && (write == "acquire" || *lease.Spec.HolderIdentity == "") {
						c.foreignWrite("winner", 15)
					}
				})).start()
				a.stop()
				if got := c.holder(); got != "winner" || (len(a.history()) == 0) != (write == "acquire") {
					t.Errorf("the holder is %q\n%s", got, &a.log)
				}
			})
		})
	}
}

func TestReleaseAfterAPartitionSparesTheSuccessor(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, b := c.pair()
		a.api.BlackHole()
		advance(leaseDuration)
		a.api.Heal()
		a.stop()
		if c.holder() != b.Status().Identity || leader.Check(b.onlyTerm().ctx) != nil {
			t.Errorf("the successor was disturbed: %v", b)
		}
	})
}

func TestShutdownDuringAnAcquiringWriteReleases(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		c.replica(skipHold).start().stop()
		a := c.replica()
		a.api.LoseReply()
		a.start().stop()
		if got := c.holder(); got != "" {
			t.Errorf("the Lease was left to %q", got)
		}
	})
}

func TestForbiddenNamesTheMissingVerbOnce(t *testing.T) {
	for _, verb := range []string{"get", "create", "update"} {
		t.Run(verb, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				a := c.replica(skipHold)
				a.api.Forbid(verb)
				a.start()
				advance(time.Hour)
				err := a.Status().Err
				if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), fmt.Sprintf("needs the verb %q", verb)) {
					t.Errorf("Status().Err = %v", err)
				}
				if a.log.Count("needs the verb") != 1 {
					t.Errorf("log:\n%s", &a.log)
				}
				a.api.Heal()
				advance(retryPeriod)
				c.wantLeader(a)
				if err := a.Status().Err; err != nil {
					t.Errorf("after the grant, Status().Err = %v", err)
				}
			})
		})
	}
}

// TestStoredFormat pins the record that every later release has to read.
func TestStoredFormat(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		describe := func() string {
			l := c.lease()
			return fmt.Sprintf("%q %ds #%d %s %s %v", *l.Spec.HolderIdentity, *l.Spec.LeaseDurationSeconds, *l.Spec.LeaseTransitions,
				l.Spec.AcquireTime.UTC().Format(time.TimeOnly), l.Spec.RenewTime.UTC().Format(time.TimeOnly), l.Annotations)
		}
		a := c.replica().start()
		advance(leaseDuration + retryPeriod + time.Second)
		synctest.Wait()
		identity := a.Status().Identity
		if !strings.HasPrefix(identity, "pod_") || identity == c.replica().Status().Identity {
			t.Errorf("the identity is %q", identity)
		}
		if got, want := describe(), `"`+identity+`" 15s #1 00:00:15 00:00:17 map[keelson/renew-time:2000-01-01T00:00:17.000000Z]`; got != want {
			t.Errorf("held:\n got %s\nwant %s", got, want)
		}
		a.stop()
		if got, want := describe(), `"" 1s #1 00:00:18 00:00:18 map[keelson/renew-time:2000-01-01T00:00:18.000000Z]`; got != want {
			t.Errorf("released:\n got %s\nwant %s", got, want)
		}
	})
}

func TestPublishedDurationIsRoundedUp(t *testing.T) {
	for _, test := range []struct {
		lease, renew time.Duration
		want         int32
	}{
		{2900 * time.Millisecond, time.Second, 3},
		{600 * time.Millisecond, 400 * time.Millisecond, 2}, // client-go may lose a second.
	} {
		simulate(t, func(t *testing.T, c *cluster) {
			c.replica(func(cfg *leader.Config) {
				cfg.LeaseDuration, cfg.RenewDeadline, cfg.RetryPeriod = test.lease, test.renew, 100*time.Millisecond
			}).start()
			if got := *c.lease().Spec.LeaseDurationSeconds; got != test.want {
				t.Errorf("%+v: published %d", test, got)
			}
		})
	}
}
