package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/reaper"
	"github.com/keelson/keelson/internal/testing/apptest/faults"
	"github.com/keelson/keelson/internal/testing/fakechain"
	"github.com/keelson/keelson/internal/testing/process"
)

// Nothing puts a deleted object back, so one that is still there when its lease
// closes, or at the end, was there throughout.
func TestKillsAndOutagesCostNoLiveLeaseAnything(t *testing.T) {
	t.Parallel()
	r := newRig(t, "node", "v1beta5")
	heir, unknown := r.lease(1, active), r.deploy(r.id(2))
	live, next := []akash.LeaseID{r.lease(3, active), r.lease(4, active), r.lease(5, active)}, 6
	var ended []akash.LeaseID
	left := map[akash.LeaseID][]reaper.Kind{} // what a closed lease has passed on

	faults.Run(t, faults.Application{
		Account: r.account, Namespace: r.namespace, Lease: "lease-reaper",
		Start: func(env []string, args ...string) *process.TestProcess {
			cmd := r.command(append(args, "--apply", "--interval=1s", "--node-timeout=10s")...)
			cmd.Env = append(cmd.Env, env...)
			return process.StartForTest(t, cmd)
		},
		Outage: func(random *rand.Rand) func() {
			kind := random.IntN(3)
			r.node.Change(func(s *fakechain.State) {
				if s.Down, s.Syncing = kind == 0, kind == 1; kind == 2 {
					s.Latency = time.Hour
				}
			})
			return func() { r.node.Change(func(s *fakechain.State) { s.Down, s.Syncing, s.Latency = false, false, 0 }) }
		},
		Change: func(random *rand.Rand) { // One lease takes another's place.
			i := random.IntN(len(live))
			old := live[i]
			live[i], next = r.lease(next, active), next+1
			if r.intact(old); random.IntN(3) == 0 {
				r.migrate(reaper.LeasedIP, old, heir)
				left[old] = []reaper.Kind{reaper.LeasedIP}
			}
			r.node.Change(func(s *fakechain.State) {
				s.Leases[fakechain.ID(old)] = fakechain.Lease{State: "closed", CreatedAt: active.CreatedAt, ClosedOn: s.Height + 1}
				s.Height += 200 // Past the grace period.
			})
			ended = append(ended, old)
		},
		Pending: func() string {
			for ; len(ended) > 0; ended = ended[1:] {
				if held := r.held(ended[0]); !slices.Equal(held, left[ended[0]]) {
					return fmt.Sprintf("lease %d holds %v, want %v", ended[0].DSeq, held, left[ended[0]])
				}
			}
			return ""
		},
	})
	r.intact(append(live, heir, unknown)...)
	for id, kinds := range left {
		r.holds(id, kinds...)
	}
}
