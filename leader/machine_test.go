package leader_test

import (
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

// TestElectionUnderRandomFaults checks, through the cluster, that terms never
// overlap and tokens rise; and that once the faults stop, someone leads for good.
func TestElectionUnderRandomFaults(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			c := newCluster(t)
			replicas := make([]*replica, rapid.IntRange(1, 4).Draw(t, "replicas"))
			// A Pod of "" has crash takeover off, and carries the others' annotation along.
			inPod := func(t *rapid.T) *replica {
				return c.replicaIn(rapid.SampledFrom([]string{"a", "b", "c", "d", ""}).Draw(t, "pod")).start()
			}
			for i := range replicas {
				replicas[i] = inPod(t)
			}
			// The leader is where faults matter most.
			index := func(t *rapid.T) int {
				i, aim := rapid.IntRange(0, len(replicas)-1).Draw(t, "replica"), rapid.Bool().Draw(t, "aim at the leader")
				for j, r := range replicas {
					if aim && r == c.worker() {
						return j
					}
				}
				return i
			}
			some := func(t *rapid.T) *replica { return replicas[index(t)] }
			upTo := func(t *rapid.T, limit time.Duration) time.Duration {
				return limit / 100 * time.Duration(rapid.IntRange(0, 99).Draw(t, "percent"))
			}
			advance(upTo(t, 3*leaseDuration))

			t.Repeat(map[string]func(*rapid.T){
				"":              func(*rapid.T) { synctest.Wait() },
				"a moment":      func(t *rapid.T) { advance(upTo(t, 2*retryPeriod)) },
				"a while":       func(t *rapid.T) { advance(upTo(t, 2*leaseDuration)) },
				"a lease":       func(*rapid.T) { advance(leaseDuration) },
				"black hole":    func(t *rapid.T) { some(t).api.BlackHole() },
				"reset":         func(t *rapid.T) { some(t).api.Fail(syscall.ECONNRESET) },
				"lost reply":    func(t *rapid.T) { some(t).api.LoseReply() },
				"late commit":   func(t *rapid.T) { some(t).api.CommitLate(upTo(t, 3*leaseDuration)) },
				"silent watch":  func(t *rapid.T) { some(t).api.SilenceWatches() },
				"lagging watch": func(t *rapid.T) { some(t).api.LagWatches(upTo(t, 2*retryPeriod)) },
				"slow":          func(t *rapid.T) { some(t).api.Slow(upTo(t, 6*time.Second)) },
				"forbid": func(t *rapid.T) {
					some(t).api.Forbid(rapid.SampledFrom([]string{"get", "create", "update", "watch", "get pods", "watch pods"}).Draw(t, "verb"))
				},
				"heal": func(t *rapid.T) { some(t).api.Heal() },
				"heal all": func(*rapid.T) {
					for _, r := range replicas {
						r.api.Heal()
					}
				},
				"delete": func(*rapid.T) { c.deleteLease() },
				"step down": func(*rapid.T) {
					if r := c.worker(); r != nil {
						terms := r.history()
						leader.StepDown(terms[len(terms)-1].ctx, errBroken)
					}
				},
				"throttle": func(t *rapid.T) {
					some(t).api.Fail(apierrors.NewTooManyRequests("busy", rapid.IntRange(0, 60).Draw(t, "seconds")))
				},
				"slow drain": func(t *rapid.T) { some(t).setDrain(upTo(t, leaseDuration-renewDeadline)) },
				"run again": func(t *rapid.T) {
					r := some(t)
					r.stop()
					r.start()
				},
				"replace": func(t *rapid.T) {
					i := index(t)
					replicas[i].run.Cancel()
					replicas[i] = inPod(t)
				},
				"crash": func(t *rapid.T) {
					if i := index(t); replicas[i].container != nil {
						replicas[i].crash()
						advance(upTo(t, time.Second))
						replicas[i] = c.replicaIn(replicas[i].pod).start()
					}
				},
				"false report": func(t *rapid.T) {
					report := rapid.SampledFrom(slices.Concat(podreport.FalseStatuses, podreport.FalseSpecs)).Draw(t, "report")
					if r := some(t); r.container != nil {
						r.container.EditPod(report.Apply)
					}
				},
				"delete pod": func(t *rapid.T) {
					if r := some(t); r.container != nil {
						r.container.DeletePod()
					}
				},
			})

			for _, r := range replicas {
				r.api.Heal()
			}
			// The last late write lands; then a record may have to expire, or a hold be served.
			advance(3*leaseDuration + renewDeadline)
			advance(leaseDuration + 2*retryPeriod)
			winner := c.worker()
			if winner == nil {
				t.Fatalf("nobody leads after the faults have stopped: %v", replicas)
			}
			terms := len(winner.history())
			advance(4 * leaseDuration)
			if c.wantLeader(winner); len(winner.history()) != terms {
				t.Fatalf("a term was lost without a fault: %v", winner)
			}
			for _, r := range replicas {
				// A standby cannot know that a verb has been granted until it next writes.
				if s := r.Status(); s.Err != nil && (s.Leading || !apierrors.IsForbidden(s.Err)) || s.Holder != c.holder() || s.Leading != (r == winner) {
					t.Fatalf("status %+v of %v", s, r)
				}
			}
		})
	})
}
