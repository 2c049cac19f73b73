package leader_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	typedv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/keelson/keelson/internal/crash"
	"github.com/keelson/keelson/internal/testing/podreport"
	"github.com/keelson/keelson/leader"
)

const (
	holderPod   = "keelson/holder-pod"
	reportDelay = 500 * time.Millisecond // leadertest's kubelet
)

// podPair returns a leader whose last write was just now, and a standby, both in Pods.
func (c *cluster) podPair() (a, b *replica) {
	c.t.Helper()
	a = c.replicaIn("a", skipHold).start()
	b = c.replicaIn("b").start()
	c.wantLeader(a)
	return a, b
}

func (r *replica) terminationLog() (text string) {
	r.container.EditPod(func(_ *corev1.Pod, log string) { text = log })
	return text
}

// podSpy is a client that calls a function before each request for a Pod.
type podSpy struct {
	typedv1.LeaseInterface
	crash.API
	before func(context.Context) error
}

func spyOnPods(before func(context.Context) error) func(*leader.Config) {
	return func(cfg *leader.Config) {
		leases := cfg.Client.Leases("ns")
		pods, _ := leases.(crash.API)
		cfg.Client = podSpy{leases, pods, before}
	}
}

func (s podSpy) Leases(string) typedv1.LeaseInterface { return s }

func (s podSpy) GetPod(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
	if err := s.before(ctx); err != nil {
		return nil, err
	}
	return s.API.GetPod(ctx, namespace, name)
}

func (s podSpy) WatchPods(ctx context.Context, namespace string, opts metav1.ListOptions) (watch.Interface, error) {
	if err := s.before(ctx); err != nil {
		return nil, err
	}
	return s.API.WatchPods(ctx, namespace, opts)
}

func TestStandbyLeadsAsSoonAsACrashIsReported(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		old, next := c.podPair()
		for i := range 5 {
			advance(time.Duration(i) * 7 * time.Minute) // Watches end, and are replaced.
			old.crash()
			c.wantLeaderAfter(reportDelay, next)
			if n := next.log.Count("the holder's container has exited"); n != 1 {
				t.Errorf("%d lines in %v", n, next)
			}
			old, next = next, c.replicaIn(old.pod).start()
		}
	})
}

func TestRestartedContainerTakesOverFromItself(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a := c.replicaIn("a", skipHold).start()
		a.crash()
		advance(5 * time.Minute) // the kubelet's longest backoff
		c.wantLeader(c.replicaIn("a").start())
	})
}

func TestEveryExitThatTheRuntimeSawIsProof(t *testing.T) {
	for name, report := range map[string]func(*corev1.Pod, string){
		"success":  podreport.Exit(0, "Completed"),
		"error":    podreport.Exit(1, "Error"),
		"OOM kill": podreport.Exit(137, "OOMKilled"),
		"SIGSEGV":  podreport.Exit(139, "Error"),
		"among other lines": func(pod *corev1.Pod, log string) {
			podreport.Exit(1, "Error")(pod, "keelson.v1 holder other_x\n"+log+"the program's last words")
		},
		"a sidecar": func(pod *corev1.Pod, log string) {
			podreport.Exit(1, "Error")(pod, log)
			pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses = pod.Status.ContainerStatuses, nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(_ *testing.T, c *cluster) {
				a, b := c.podPair()
				a.crash()
				a.container.EditPod(report)
				c.wantLeader(b)
			})
		})
	}
}

func TestWhatIsNotProofFallsBackToTheLease(t *testing.T) {
	reports := map[string]func(*replica){"the Pod is gone": func(r *replica) { r.container.DeletePod() }}
	for _, report := range slices.Concat(podreport.FalseStatuses, podreport.FalseSpecs) {
		reports[report.Name] = func(r *replica) { r.container.EditPod(report.Apply) }
	}
	for name, report := range reports {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(_ *testing.T, c *cluster) {
				a, b := c.podPair()
				report(a)
				advance(time.Minute)
				c.wantLeader(a)
				a.onlyTerm()

				a.api.BlackHole() // It works on, and cannot learn of a takeover.
				c.wantLeaderAfter(leaseDuration, b)
			})
		})
	}
}

func TestDoubtfulExitIsLoggedOnce(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, b := c.podPair()
		a.container.EditPod(podreport.Exit(137, "Error"))
		if advance(time.Hour); b.log.Count("so its Lease has to expire") != 1 || b.log.Count("exit_code=137") != 1 {
			t.Error(b)
		}
	})
}

func TestTheFormatsOfCrashTakeover(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.replicaIn("a", func(cfg *leader.Config) { cfg.Pod = " A\n" }).start()
		id := a.Status().Identity
		if advance(leaseDuration - 1); c.lease().Annotations[holderPod] != "" {
			t.Errorf("during the hold: %v", c.lease())
		}
		advance(time.Minute)
		want := `{"identity":"` + id + `","namespace":"ns","name":"a","uid":"00000000-0000-4000-8000-000000000001",` +
			`"leaseUID":"00000000-0000-4000-8000-000000000002"}`
		if got := c.lease().Annotations[holderPod]; got != want {
			t.Errorf("the annotation is %s, not %s", got, want)
		}
		if a.stop(); c.lease().Annotations[holderPod] != "" {
			t.Errorf("after the release: %v", c.lease())
		}
		if got := a.start().terminationLog(); got != "keelson.v1 holder "+id+"\n" {
			t.Errorf("after two runs, the log has %q", got)
		}
	})
}

func TestOnlyTheWriteThatBeginsATermNamesThePod(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, b := c.podPair()
		c.edit(func(lease *coordinationv1.Lease) { delete(lease.Annotations, holderPod) })
		if advance(time.Minute); c.lease().Annotations[holderPod] != "" {
			t.Errorf("a renewal wrote %v", c.lease())
		}
		a.crash()
		advance(leaseDuration - retryPeriod - 1)
		c.wantLeader(nil)
		advance(retryPeriod + 1)
		c.wantLeader(b)
	})
}

func TestStaleAnnotationProvesNothing(t *testing.T) {
	// Each returns how long a standby must wait for the record that it has written.
	for name, write := range map[string]func(c *cluster) time.Duration{
		"client-go took the Lease": func(c *cluster) time.Duration {
			c.foreignWrite("client-go", 15)
			return 2 * leaseDuration
		},
		"client-go wrote the same holder": func(c *cluster) time.Duration {
			c.foreignWrite(c.holder(), 15)
			return 2 * leaseDuration
		},
		"the released elector took it": func(c *cluster) time.Duration {
			c.edit(func(lease *coordinationv1.Lease) { *lease.Spec.HolderIdentity = "released_aaaaaaaaaaaa" })
			return leaseDuration
		},
		"it is a copy": func(c *cluster) time.Duration {
			copied := c.lease()
			c.deleteLease()
			c.edit(func(lease *coordinationv1.Lease) { lease.Annotations, lease.Spec = copied.Annotations, copied.Spec })
			return leaseDuration
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				c.replicaIn("a", skipHold).start().crash()
				advance(time.Second)
				wait := write(c)
				if c.lease().Annotations[holderPod] == "" {
					t.Fatal("the annotation was not carried along")
				}
				c.wantLeaderAfter(wait, c.replicaIn("b").start())
			})
		})
	}
}

func TestProofOfOneHolderFreesNoOthersLease(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a, b := c.podPair()
		b.api.Forbid("update") // It has the proof, and loses the race.
		a.crash()
		advance(time.Second)
		next := c.replicaIn("c").start()
		b.api.Heal()
		advance(time.Minute)
		c.wantLeader(next)
		next.onlyTerm()
	})
}

func TestElectorWithoutAPodIgnoresCrashesAndClearsTheAnnotation(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.replicaIn("a", skipHold).start()
		b := c.replica(spyOnPods(func(context.Context) error {
			t.Error("it asked for a Pod")
			return nil
		})).start()
		a.crash()
		if c.wantLeaderAfter(leaseDuration, b); c.lease().Annotations[holderPod] != "" {
			t.Error(c.lease())
		}
	})
}

func TestCrashDoesNotShortenTheHold(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a := c.replicaIn("a").start()
		b := c.replicaIn("b").start()
		a.crash()
		c.wantLeaderAfter(leaseDuration, b)
	})
}

// The backup names a process that has crashed, and its successor is cut off.
func TestCrashedHolderOfARestoredLeaseIsNoRelease(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a, b := c.podPair()
		backup := c.server.Backup()
		a.crash()
		advance(reportDelay + retryPeriod)
		standby := c.replicaIn("c").start()
		b.api.BlackHole()
		c.restore(backup)
		advance(leaseDuration - 1)
		c.wantLeader(nil)
		advance(2 * retryPeriod)
		c.wantLeader(standby)
	})
}

// The same, but no version falls, as when a restore raises the revision.
func TestCrashedHolderOfAnOldRecordIsNoRelease(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a, b := c.podPair()
		old := c.lease()
		a.crash()
		advance(reportDelay)
		standby := c.replicaIn("c").start()
		b.api.BlackHole()
		c.edit(func(lease *coordinationv1.Lease) { lease.Annotations, lease.Spec = old.Annotations, old.Spec })
		c.wantLeaderAfter(leaseDuration, standby)
	})
}

// The same, but the Lease was deleted in between, so its count of transitions shows nothing.
func TestCrashedHolderOfAnEarlierLeaseIsNoRelease(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a := c.replicaIn("a", skipHold).start()
		backup := c.server.Backup()
		a.crash()
		c.deleteLease()
		b := c.replicaIn("b", skipHold).start()
		advance(reportDelay + retryPeriod)
		c.wantLeader(b)
		standby := c.replicaIn("c").start()
		b.api.BlackHole()
		c.restore(backup)
		advance(leaseDuration - 1)
		c.wantLeader(nil)
		advance(2 * retryPeriod)
		c.wantLeader(standby)
	})
}

// The same, but the standby starts after the restore.
func TestOldExitFreesNoLease(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, b := c.podPair()
		backup := c.server.Backup()
		a.crash()
		advance(time.Minute)
		b.api.BlackHole()
		c.restore(backup)
		standby := c.replicaIn("c").start()
		if c.wantLeaderAfter(leaseDuration, standby); standby.log.Count("so long ago") != 1 {
			t.Error(standby)
		}
	})
}

// The backup names a standby, which holds it and crashes. A new replica saw no restore.
func TestCrashDoesNotShortenTheHoldOfARestoredLease(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.replicaIn("a").start()
		b := c.replicaIn("b").start()
		advance(leaseDuration)
		backup := c.server.Backup()
		leader.StepDown(a.onlyTerm().ctx, nil)
		advance(3 * retryPeriod)
		c.wantLeader(b)
		b.api.BlackHole()
		c.restore(backup)
		if advance(2 * retryPeriod); a.Status().HoldUntil.IsZero() {
			t.Fatalf("no hold: %v", a)
		}
		a.crash()
		advance(reportDelay)
		c.wantLeaderAfter(leaseDuration, c.replicaIn("c").start())
	})
}

func TestLateRenewalOfACrashedLeaderCostsNoTime(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a, b := c.podPair()
		b.api.Slow(200 * time.Millisecond)
		a.api.CommitLate(reportDelay + 150*time.Millisecond) // between the standby's decision and its write
		advance(retryPeriod)
		a.crash()
		advance(1500 * time.Millisecond)
		c.wantLeader(b)
	})
}

func TestSilentWatchOnThePodIsReplaced(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a, b := c.podPair()
		advance(time.Minute)
		b.api.SilenceWatches()
		b.api.Heal()
		a.crash()
		c.wantLeaderAfter(retryPeriod*3/2, b)
	})
}

func TestMissingPermissionOnPodsIsSaidOnce(t *testing.T) {
	for _, verbs := range [][]string{{"get pods"}, {"watch pods"}, {"get pods", "watch pods"}} {
		t.Run(strings.Join(verbs, ","), func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				a, b := c.replicaIn("a", skipHold), c.replicaIn("b")
				a.api.Forbid(verbs...)
				b.api.Forbid(verbs...)
				a.start()
				b.start()
				advance(time.Hour)
				a.crash()
				c.wantLeaderAfter(leaseDuration, b)
				if b.log.Count("WARN") != 1 || b.log.Count("resources: [pods], verbs: [get, watch]") != 1 || b.Status().Err != nil {
					t.Error(b)
				}
			})
		})
	}
}

func TestPodThatCannotBeReadIsTriedAgainBeforeATerm(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		var failed atomic.Bool
		a := c.replicaIn("a", spyOnPods(func(context.Context) error {
			if failed.CompareAndSwap(false, true) {
				return syscall.ECONNRESET
			}
			return nil
		})).start()
		if c.wantLeaderAfter(leaseDuration, a); c.lease().Annotations[holderPod] == "" || a.log.Count("connection reset") != 1 {
			t.Error(c.lease(), a)
		}
	})
}

func TestPodThatHangsHoldsATermUpOnlyBriefly(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.replicaIn("a", skipHold, spyOnPods(func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		})).start()
		if c.wantLeaderAfter(retryPeriod/2, a); c.lease().Annotations[holderPod] != "" || a.log.Count("not been read in time") != 1 {
			t.Error(c.lease(), a)
		}
	})
}

func TestPodThatCannotShowAnExitNamesNone(t *testing.T) {
	for cause, change := range map[string]func(*corev1.Pod, string){
		"hostPID":             func(pod *corev1.Pod, _ string) { pod.Spec.HostPID = true },
		"file does not exist": func(pod *corev1.Pod, _ string) { pod.Spec.Containers[0].TerminationMessagePath = "/elsewhere" },
	} {
		t.Run(cause, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				a := c.replicaIn("a", skipHold)
				a.container.EditPod(change)
				a.start().stop()
				c.wantLeader(a.start())
				if c.lease().Annotations[holderPod] != "" || a.terminationLog() != "" || a.log.Count(cause) != 1 {
					t.Error(c.lease(), a)
				}
			})
		})
	}
}

func TestCrashTakeoverAddsAlmostNoRequests(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		var requests atomic.Int32
		count := spyOnPods(func(context.Context) error {
			requests.Add(1)
			return nil
		})
		for i := range 3 {
			c.replicaIn(fmt.Sprint("pod-", i), skipHold, count).start()
		}
		// Each reads its own Pod once, and each standby opens a watch every 10 minutes.
		if advance(time.Hour - 1); requests.Load() != 3+2*6 {
			t.Errorf("%d requests for Pods in an hour", requests.Load())
		}
	})
}

func TestPodIsRefusedIfItCannotWork(t *testing.T) {
	for want, cfg := range map[string]leader.Config{
		`Config.Pod "ns/a"`:                  {Client: newCluster(t).server.Client(), Pod: "ns/a"},
		"Config.Pod needs Config.RESTConfig": {Client: typedv1.New(nil), Pod: "a"},
	} {
		cfg.Namespace, cfg.Name = "ns", "lease"
		if _, err := leader.New(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v lacks %q", err, want)
		}
	}
}
