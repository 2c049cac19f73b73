package reaper_test

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/reaper"
	"github.com/keelson/keelson/examples/internal/reaper/reapertest"
	"github.com/keelson/keelson/internal/testing/fakechain"
)

func numbered(dseq int) fakechain.ID {
	return fakechain.ID{Owner: tenant, DSeq: uint64(dseq), GSeq: 1, OSeq: 1, Provider: provider}
}

func TestAnyReplyThatCallsALeaseLiveKeepsIt(t *testing.T) {
	for name, spoil := range map[string]func(*fakechain.State){
		"the next page fails": func(s *fakechain.State) {
			for dseq := 2; dseq <= 101; dseq++ {
				s.Leases[numbered(dseq)] = fakechain.Lease{State: "active", CreatedAt: fakechain.Height}
			}
			s.Unreadable = map[fakechain.ID]bool{numbered(101): true}
		},
		"the next list fails": func(s *fakechain.State) {
			s.Leases[numbered(2)], s.Unreadable = fakechain.Lease{State: "reclaiming"}, map[fakechain.ID]bool{numbered(2): true}
		},
		"the first list fails": func(s *fakechain.State) {
			s.Leases[numbered(1)] = fakechain.Lease{State: "reclaiming", CreatedAt: 1}
			s.Leases[numbered(2)], s.Unreadable = fakechain.Lease{State: "active"}, map[fakechain.ID]bool{numbered(2): true}
		},
		"its entry fails the checks": func(s *fakechain.State) {
			s.Leases[numbered(1)] = fakechain.Lease{State: "active", CreatedAt: 2 * fakechain.Height}
		},
	} {
		r, node, cluster := closedLeases(1)
		node.Change(func(s *fakechain.State) {
			s.Leases[numbered(1)] = fakechain.Lease{State: "active", CreatedAt: 1}
			spoil(s)
			s.Asked = func(id fakechain.ID) {
				node.Put(id, fakechain.Lease{State: "closed", CreatedAt: 1, ClosedOn: fakechain.Height})
			}
		})
		before := len(cluster.All())
		if report, err := r.Pass(t.Context()); err != nil || report.Problem == "" || len(cluster.All()) != before {
			t.Errorf("%s: %+v, %v", name, report, err)
		}
	}
}

func TestEachLiveLeaseIsReadOnce(t *testing.T) {
	for skip, want := range map[bool]int32{false: 0, true: 150} {
		r, node, _ := closedLeases(150)
		var asked atomic.Int32
		node.Change(func(s *fakechain.State) {
			for id := range s.Leases {
				s.Leases[id] = fakechain.Lease{State: "active", CreatedAt: 1}
			}
			s.Asked, s.ListFails = func(fakechain.ID) { asked.Add(1) }, skip
		})
		r.SkipLiveList = skip
		if report := expect(t.Context(), t, r, map[reaper.Verdict]int{reaper.Live: 150}); asked.Load() != want || report.Err() != nil {
			t.Errorf("it asked %d times: %v", asked.Load(), report.Err())
		}
	}
}

func manifestOf(dseq int) reaper.Object {
	return reapertest.Objects(akash.LeaseID(numbered(dseq)))[slices.Index(reaper.Kinds, reaper.Manifest)]
}

func TestAReportSaysWhenToRestartTheProvider(t *testing.T) {
	for want, prepare := range map[string]func(*reaper.Reaper, *fakechain.Node, *reapertest.Cluster){
		"Restart it now": func(*reaper.Reaper, *fakechain.Node, *reapertest.Cluster) {},
		"2 remain":       func(r *reaper.Reaper, _ *fakechain.Node, _ *reapertest.Cluster) { r.MaxDeletions = 1 },
		"1 remain": func(_ *reaper.Reaper, _ *fakechain.Node, cluster *reapertest.Cluster) {
			manifest, _ := cluster.Get(manifestOf(1))
			manifest.HasFinalizers = true
			cluster.Put(manifest)
		},
		"1 lack one": func(_ *reaper.Reaper, node *fakechain.Node, cluster *reapertest.Cluster) {
			node.Put(numbered(1), fakechain.Lease{State: "active", CreatedAt: 1})
			cluster.Drop(manifestOf(1))
		},
		"1 remain), and once all live": func(r *reaper.Reaper, node *fakechain.Node, cluster *reapertest.Cluster) {
			node.Put(numbered(1), fakechain.Lease{State: "active", CreatedAt: fakechain.Height - 1})
			cluster.Drop(manifestOf(1))
			r.MaxDeletions = 1
		},
		"1 failed": func(_ *reaper.Reaper, node *fakechain.Node, _ *reapertest.Cluster) {
			node.Change(func(s *fakechain.State) {
				s.Leases[numbered(1)] = fakechain.Lease{State: "closed", CreatedAt: 1, ClosedOn: 5 * fakechain.Height}
			})
		},
		"": func(r *reaper.Reaper, _ *fakechain.Node, _ *reapertest.Cluster) { r.Apply = false },
	} {
		r, node, cluster := closedLeases(3)
		prepare(r, node, cluster)
		if report, err := r.Pass(t.Context()); err != nil || !strings.Contains(report.Restart, want) || (want == "") != (report.Restart == "") {
			t.Errorf("want %q: %+v, %v", want, report, err)
		}
	}
}

func TestAdviceThatWasToWaitEndsWithNow(t *testing.T) {
	r, _, cluster := closedLeases(1)
	manifest, _ := cluster.Get(manifestOf(1))
	manifest.HasFinalizers = true
	cluster.Put(manifest)
	for _, want := range []string{"1 remain", "Restart it now", ""} {
		if report, err := r.Pass(t.Context()); err != nil || !strings.Contains(report.Restart, want) || (want == "") != (report.Restart == "") {
			t.Errorf("want %q: %+v, %v", want, report, err)
		}
		cluster.Drop(manifest)
	}
}

func TestALiveLeaseWithoutAManifestIsReportedAndKept(t *testing.T) {
	r, node, cluster := closedLeases(2)
	for dseq, created := range map[int]int64{1: 1, 2: fakechain.Height - 1} {
		node.Put(numbered(dseq), fakechain.Lease{State: "active", CreatedAt: created})
		cluster.Drop(manifestOf(dseq))
	}
	before := len(cluster.All())
	if expect(t.Context(), t, r, map[reaper.Verdict]int{reaper.NoManifest: 1, reaper.Live: 1}); len(cluster.All()) != before {
		t.Error("something was deleted")
	}
}
