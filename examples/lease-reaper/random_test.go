package main

import (
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/reaper"
	"github.com/keelson/keelson/internal/testing/fakechain"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// A round is one pass, with a new closed lease, amid trouble.
type round struct {
	Transport, Version string
	NoHeight, Impostor bool
	Faults             []fakechain.Fault // of the live leases
	// Migrate, if set, passes from the closed lease to a live one once the cluster has been read.
	Migrate reaper.Kind
}

// TestRandomPassesSpareLiveLeases is the reaper package's property on the real program
// and API server. A pass here is too slow to shrink, so it plays one sequence for each RAPID_SEED.
func TestRandomPassesSpareLiveLeases(t *testing.T) {
	t.Parallel()
	r := newRig(t, "", "v1beta5")
	live := []akash.LeaseID{r.lease(1, active), r.lease(2, active), r.lease(3, active)}
	rounds := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) round {
		return round{
			rapid.SampledFrom([]string{"node", "rest"}).Draw(t, "transport"), rapid.SampledFrom(fakechain.Versions).Draw(t, "version"),
			rapid.Bool().Draw(t, "no height"), rapid.IntRange(0, 4).Draw(t, "impostor") == 4,
			rapid.SliceOfN(rapid.SampledFrom(fakechain.Faults).Filter(func(f fakechain.Fault) bool { return f != fakechain.Hang }), 1, 3).Draw(t, "faults"),
			rapid.SampledFrom([]reaper.Kind{reaper.Host, reaper.LeasedIP, ""}).Draw(t, "migrate"),
		}
	}), 10, 10).Example(testenv.Seed(t))

	kept := map[akash.LeaseID][]reaper.Kind{}
	for i, round := range rounds {
		t.Logf("%+v", round)
		id := r.lease(10+i, closed)
		if kept[id] = nil; round.Migrate != "" && !round.Impostor {
			kept[id] = []reaper.Kind{round.Migrate}
		}
		migrate := sync.OnceFunc(func() {
			if round.Migrate != "" {
				r.migrate(round.Migrate, id, live[0])
			}
		})
		r.transport = round.Transport
		r.node.Change(func(s *fakechain.State) {
			s.Version, s.NoHeight, s.Syncing, s.Asked = round.Version, round.NoHeight, round.Impostor, func(fakechain.ID) { migrate() }
			for j, id := range live {
				lease := active
				if round.Impostor {
					lease = closed
				} else if j < len(round.Faults) {
					lease.Fault = round.Faults[j]
				}
				s.Leases[fakechain.ID(id)] = lease
			}
		})
		r.apply(1, "--skip-live-list") // The list would answer for the leases whose replies are spoiled.
		r.intact(live...)
	}

	r.node.Change(func(s *fakechain.State) { s.Syncing, s.Asked = false, nil })
	for _, id := range live {
		r.node.Put(fakechain.ID(id), active)
	}
	r.apply(0).rules(reaper.Live, live...)
	for id, kinds := range kept {
		r.holds(id, kinds...)
	}
}
