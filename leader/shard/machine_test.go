package shard_test

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/testing/podreport"
	"github.com/keelson/keelson/leader"
)

// TestGroupUnderRandomFaults checks, through the cluster, that no key is ever at work twice and that
// its tokens rise; and that once the faults stop, every key is at work for good. Plain electors
// share the Lease, as during a roll.
func TestGroupUnderRandomFaults(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			c := newCluster(t)
			var replicas []*replica
			pods := 0
			add := func(t *rapid.T) {
				pods++
				if pod := fmt.Sprint("pod-", pods); rapid.IntRange(0, 5).Draw(t, "kind") == 5 {
					replicas = append(replicas, c.elector(pod).start())
				} else {
					replicas = append(replicas, c.member(pod).start())
				}
			}
			some := func(t *rapid.T) *replica { return replicas[rapid.IntRange(0, len(replicas)-1).Draw(t, "replica")] }
			take := func(t *rapid.T) *replica {
				r := some(t)
				if replicas = slices.DeleteFunc(replicas, func(other *replica) bool { return other == r }); len(replicas) == 0 {
					add(t)
				}
				return r
			}
			upTo := func(t *rapid.T, limit time.Duration) time.Duration {
				return limit / 100 * time.Duration(rapid.IntRange(0, 99).Draw(t, "percent"))
			}
			heal := func(*rapid.T) {
				for _, r := range replicas {
					r.api.Heal()
				}
			}
			for range rapid.IntRange(1, 4).Draw(t, "replicas") {
				add(t)
			}
			advance(leaseDuration)

			t.Repeat(map[string]func(*rapid.T){
				"":         func(*rapid.T) { synctest.Wait() },
				"a moment": func(t *rapid.T) { advance(upTo(t, 2*retryPeriod)) },
				"a while":  func(t *rapid.T) { advance(upTo(t, 2*leaseDuration)) },
				"join": func(t *rapid.T) {
					if len(replicas) < 6 {
						add(t)
					}
				},
				"leave": func(t *rapid.T) { take(t).run.Cancel() },
				"crash": func(t *rapid.T) { take(t).crash() },
				"run again": func(t *rapid.T) {
					r := some(t)
					r.stop()
					r.start()
				},
				"black hole":    func(t *rapid.T) { some(t).api.BlackHole() },
				"reset":         func(t *rapid.T) { some(t).api.Fail(syscall.ECONNRESET) },
				"lost reply":    func(t *rapid.T) { some(t).api.LoseReply() },
				"late commit":   func(t *rapid.T) { some(t).api.CommitLate(upTo(t, 3*leaseDuration)) },
				"silent watch":  func(t *rapid.T) { some(t).api.SilenceWatches() },
				"lagging watch": func(t *rapid.T) { some(t).api.LagWatches(upTo(t, 2*retryPeriod)) },
				"slow":          func(t *rapid.T) { some(t).api.Slow(upTo(t, renewDeadline)) },
				"forbid": func(t *rapid.T) {
					some(t).api.Forbid(rapid.SampledFrom([]string{"get", "create", "update", "patch", "watch", "watch pods"}).Draw(t, "verb"))
				},
				"throttle": func(t *rapid.T) {
					some(t).api.Fail(apierrors.NewTooManyRequests("busy", rapid.IntRange(0, 60).Draw(t, "seconds")))
				},
				"heal":     func(t *rapid.T) { some(t).api.Heal() },
				"heal all": heal,
				"delete":   func(*rapid.T) { c.deleteLease() },
				"step down": func(t *rapid.T) {
					if w := c.at(rapid.SampledFrom(keys).Draw(t, "key")); w != nil {
						leader.StepDown(w.ctx, nil)
					}
				},
				"slow drain": func(t *rapid.T) { some(t).setDrain(upTo(t, leaseDuration-renewDeadline)) },
				"false report": func(t *rapid.T) {
					some(t).container.EditPod(rapid.SampledFrom(podreport.FalseStatuses).Draw(t, "report").Apply)
				},
			})

			// The last late write lands; then entries expire, a hold is served, and a probation ends.
			heal(t)
			advance(3*leaseDuration + renewDeadline)
			advance(3 * leaseDuration)
			for began := time.Now(); time.Since(began) < 10*time.Minute && slices.ContainsFunc(replicas, (*replica).onProbation); {
				advance(leaseDuration)
			}
			c.takeEnded()
			advance(2 * leaseDuration)
			if t.Failed() { // rapid reports only the last failure, which would be a result of the first.
				return
			}
			if ended, work := c.takeEnded(), c.work(nil); len(ended) > 0 || len(work) != len(keys)+1 {
				t.Fatalf("without a fault, %d pieces of work ended, and %d are in progress: %v", len(ended), len(work), replicas)
			}
			if c.at(singleton).by.Group != nil {
				c.wantShared(slices.DeleteFunc(replicas, func(r *replica) bool { return r.Group == nil })...)
			}
		})
	})
}
