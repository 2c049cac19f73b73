package reaper_test

import (
	"cmp"
	"errors"
	"maps"
	"net/url"
	"slices"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/chain"
	"github.com/keelson/keelson/examples/internal/reaper"
	"github.com/keelson/keelson/examples/internal/reaper/reapertest"
	"github.com/keelson/keelson/internal/testing/fakechain"
	"github.com/keelson/keelson/internal/testing/testenv"
)

const (
	tenant   = "akash1eedv523xngwrx7sy7dznmslp9c75qe928477et"
	provider = "akash143ypn84kuf379tv9wvcxsmamhj83d5pg2rfc8v"
	stranger = "akash19yhu3jgw8h0320av98h8n5qczje3pj3u9u2amp"

	graceBlocks = 120
)

// ids differ from the first in one part each.
var ids = []akash.LeaseID{
	{Owner: tenant, DSeq: 1, GSeq: 1, OSeq: 1, Provider: provider},
	{Owner: stranger, DSeq: 1, GSeq: 1, OSeq: 1, Provider: provider},
	{Owner: tenant, DSeq: 2, GSeq: 1, OSeq: 1, Provider: provider},
	{Owner: tenant, DSeq: 1, GSeq: 2, OSeq: 1, Provider: provider},
	{Owner: tenant, DSeq: 1, GSeq: 1, OSeq: 2, Provider: provider},
	{Owner: tenant, DSeq: 1, GSeq: 1, OSeq: 1, Provider: stranger},
}

// A world is the truth, and the node and the cluster that show it more or less well.
type world struct {
	node    *fakechain.Node
	cluster *reapertest.Cluster

	mu     sync.Mutex
	height int64
	truth  map[akash.LeaseID]fakechain.Lease
	owner  map[string]akash.LeaseID // of each object, whatever its labels say
}

func (w *world) deploy(id akash.LeaseID) {
	for _, o := range reapertest.Objects(id) {
		w.cluster.Drop(o)
		w.cluster.Put(o)
		w.owner[o.String()] = id
	}
}

// heal makes the node tell the truth.
func (w *world) heal() {
	w.node.Change(func(s *fakechain.State) {
		s.ChainID, s.Height, s.BlockAge, s.Syncing, s.Down, s.ListFails = fakechain.ChainID, w.height, 0, false, false, false
		for id, lease := range w.truth {
			s.Leases[fakechain.ID(id)] = lease
		}
	})
}

// reapable is the whole promise: ours, closed, and for long enough.
func (w *world) reapable(id akash.LeaseID) bool {
	lease := w.truth[id]
	return id.Provider == provider && lease.ClosedOn != 0 && w.height-lease.ClosedOn >= graceBlocks
}

// drawEvent returns something that can happen at any moment. It is called with the lock held.
func (w *world) drawEvent(t *rapid.T) func() {
	id, other := rapid.SampledFrom(ids).Draw(t, "lease"), rapid.SampledFrom(ids).Draw(t, "other")
	objects := reapertest.Objects(id)
	object := rapid.SampledFrom(objects).Draw(t, "object")
	fault, n := rapid.SampledFrom(fakechain.Faults).Draw(t, "fault"), rapid.IntRange(0, 3).Draw(t, "n")
	edit := func(object reaper.Object, change func(*reaper.Object)) {
		if o, ok := w.cluster.Get(object); ok {
			change(&o)
			w.cluster.Put(o)
		}
	}
	events := map[string]func(){
		"close": func() {
			if lease := w.truth[id]; lease.ClosedOn == 0 {
				lease.State, lease.ClosedOn = []string{"closed", "insufficient_funds"}[n%2], w.height
				w.truth[id] = lease
				w.heal()
			}
		},
		"blocks pass": func() { w.height += []int64{1, graceBlocks - 1, graceBlocks, 1000}[n]; w.heal() },
		"heal":        w.heal,
		"spoil a reply": func() {
			lease := w.truth[id]
			lease.Fault = fault
			w.node.Put(fakechain.ID(id), lease)
		},
		"forget": func() { w.node.Change(func(s *fakechain.State) { delete(s.Leases, fakechain.ID(id)) }) },
		"new state": func() {
			w.node.Put(fakechain.ID(id), fakechain.Lease{State: []string{"invalid", "paused", "", "reclaiming"}[n], CreatedAt: 1, ClosedOn: 2})
		},
		"upgrade": func() {
			w.node.Change(func(s *fakechain.State) { s.Version, s.NoHeight = fakechain.Versions[n], id == other })
		},
		"outage": func() { w.node.Change(func(s *fakechain.State) { s.Down, s.ListFails = n%2 == 0, true }) },

		"redeploy":  func() { w.deploy(id) },
		"tear down": func() { w.cluster.Drop(object) },
		"terminate": func() { edit(object, func(o *reaper.Object) { o.Deleting = time.Now() }) },
		"relabel":   func() { edit(objects[3-n], func(o *reaper.Object) { o.Labels = other.Labels() }) },
		"unlabel":   func() { edit(object, func(o *reaper.Object) { o.Labels = nil }) },
		"migrate": func() {
			for _, object := range objects[1:3] { // The host and the IP.
				edit(object, func(o *reaper.Object) {
					if o.Spec, w.owner[o.String()] = other, other; n < 3 { // Or the labels are yet to follow.
						o.Labels = other.Labels()
					}
				})
			}
		},
	}
	// These two can only do harm to a few pairs of leases, so they are drawn more often.
	names := append(slices.Sorted(maps.Keys(events)), slices.Repeat([]string{"migrate", "relabel"}, 6)...)
	return events[rapid.SampledFrom(names).Draw(t, "event")]
}

// TestNoLiveLeaseIsEverDeleted runs passes amid faults and changes, which also occur
// inside a pass. The node may be wrong in any way that its replies give away; one that
// is healthy, on the right chain and lies is what a witness is for. At the end all is
// healed, and every closed lease must go.
func TestNoLiveLeaseIsEverDeleted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, checkPasses) })
}

func checkPasses(t *rapid.T) {
	w := &world{
		node: fakechain.New("v1beta5"), cluster: &reapertest.Cluster{}, height: fakechain.Height,
		truth: map[akash.LeaseID]fakechain.Lease{}, owner: map[string]akash.LeaseID{},
	}
	for _, id := range ids {
		w.truth[id] = rapid.SampledFrom([]fakechain.Lease{
			{State: "closed", CreatedAt: 1, ClosedOn: 2}, {State: "active", CreatedAt: 1}, {State: "reclaiming", CreatedAt: 1},
		}).Draw(t, "truth")
		w.deploy(id)
	}
	w.heal()
	r := &reaper.Reaper{
		Provider: provider, Cluster: w.cluster, Grace: graceBlocks * chain.BlockTime, Log: testenv.Quiet,
		MaxDeletions: rapid.IntRange(1, 3).Draw(t, "limit"),
		Node: chain.New(chain.Config{
			URL: &url.URL{Scheme: "http", Host: "in-memory"}, REST: rapid.Bool().Draw(t, "rest"), ChainID: fakechain.ChainID, Transport: w.node,
		}),
	}

	var during []func() // One happens at each query and each deletion.
	inject := func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if len(during) > 0 {
			during[0]()
			during = during[1:]
		}
	}
	w.node.Change(func(s *fakechain.State) { s.Asked = func(fakechain.ID) { inject() } })

	var outcomes []string
	var touched map[akash.LeaseID]bool
	w.cluster.Intercept = func(o reaper.Object, land func() error) error {
		inject()
		var outcome string
		if len(outcomes) > 0 {
			outcome, outcomes = outcomes[0], outcomes[1:]
		}
		switch outcome {
		case "refused":
			return reaper.ErrRefused
		case "request lost":
			return errors.New(outcome)
		}
		if err := land(); err != nil {
			return err
		}
		owner := w.owner[o.String()]
		if touched[owner] = true; !r.Apply || !w.reapable(owner) || len(touched) > r.MaxDeletions || !o.Deleting.IsZero() {
			t.Fatalf("deleted %v of %v, which is %+v at %d; apply %v, %d leases touched", o, owner, w.truth[owner], w.height, r.Apply, len(touched))
		}
		if outcome == "reply lost" {
			return errors.New(outcome)
		}
		return nil
	}
	pass := func() (*reaper.Report, error) {
		touched = map[akash.LeaseID]bool{}
		return r.Pass(t.Context())
	}

	for range rapid.IntRange(1, 8).Draw(t, "passes") {
		for _, event := range rapid.SliceOfN(rapid.Custom(w.drawEvent), 0, 5).Draw(t, "before") {
			event()
		}
		for _, id := range ids { // Spoiled replies are too rare among the events.
			if lease := w.truth[id]; rapid.IntRange(0, 2).Draw(t, "spoiled") == 2 {
				lease.Fault = rapid.SampledFrom(fakechain.Faults).Draw(t, "fault")
				w.node.Put(fakechain.ID(id), lease)
			}
		}
		during = rapid.SliceOfN(rapid.Custom(w.drawEvent), 0, 12).Draw(t, "during")
		outcomes = rapid.SliceOfN(rapid.SampledFrom([]string{"", "", "refused", "request lost", "reply lost"}), 0, 6).Draw(t, "outcomes")
		r.Apply = rapid.IntRange(0, 5).Draw(t, "dry") != 5

		// The list of live leases would otherwise catch most spoiled replies by itself.
		if rapid.Bool().Draw(t, "no list") {
			w.node.Change(func(s *fakechain.State) { s.ListFails = true })
		}

		// An impostor calls every lease closed, and only its health gives it away.
		impostor := rapid.IntRange(0, 11).Draw(t, "impostor") - 8
		if impostor >= 0 {
			during = nil
			w.node.Change(func(s *fakechain.State) {
				s.Syncing, s.BlockAge = impostor == 0, []time.Duration{0, time.Hour, -time.Hour, 0}[impostor]
				s.ChainID = cmp.Or([]string{3: "sandbox"}[impostor], s.ChainID)
				for _, id := range ids {
					s.Leases[fakechain.ID(id)] = fakechain.Lease{State: "closed", CreatedAt: 1, ClosedOn: 2}
				}
			})
		}
		if report, err := pass(); err != nil && (report != nil || len(touched) > 0) {
			t.Fatalf("a pass that failed with %v had findings, or deleted", err)
		}
		if impostor >= 0 {
			w.heal()
		}
	}

	time.Sleep(time.Hour) // Until a wrong answer that a lease is live has been forgotten.
	during, outcomes, r.Apply = nil, nil, true
	w.heal()
	for _, o := range w.cluster.All() {
		o.Labels = w.owner[o.String()].Labels()
		w.cluster.Put(o)
	}
	for range ids {
		if report, err := pass(); err != nil || report.Err() != nil {
			t.Fatalf("a pass failed on a healthy node: %v, %+v", err, report)
		}
	}
	for _, o := range w.cluster.All() {
		if owner := w.owner[o.String()]; w.reapable(owner) && o.Deleting.IsZero() {
			t.Fatalf("%v of the closed lease %v is left", o, owner)
		}
	}
}
