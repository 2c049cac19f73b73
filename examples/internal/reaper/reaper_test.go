package reaper_test

import (
	"context"
	"net/url"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/chain"
	"github.com/keelson/keelson/examples/internal/reaper"
	"github.com/keelson/keelson/examples/internal/reaper/reapertest"
	"github.com/keelson/keelson/internal/testing/fakechain"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// closedLeases returns a reaper of that many closed leases, numbered from 1, oldest first.
func closedLeases(n int) (*reaper.Reaper, *fakechain.Node, *reapertest.Cluster) {
	node, cluster := fakechain.New("v1beta5"), &reapertest.Cluster{}
	for i := range n {
		id := akash.LeaseID{Owner: tenant, DSeq: uint64(i + 1), GSeq: 1, OSeq: 1, Provider: provider}
		node.Put(fakechain.ID(id), fakechain.Lease{State: "closed", CreatedAt: 1, ClosedOn: int64(i + 2)})
		cluster.Put(reapertest.Objects(id)...)
	}
	return &reaper.Reaper{
		Provider: provider, Cluster: cluster, Apply: true, MaxDeletions: 20, Log: testenv.Quiet,
		Node: connect(node, 0),
	}, node, cluster
}

func connect(node *fakechain.Node, rate float64) *chain.Client {
	return chain.New(chain.Config{URL: &url.URL{Scheme: "http", Host: "in-memory"}, ChainID: fakechain.ChainID, Rate: rate, Transport: node})
}

func expect(ctx context.Context, t *testing.T, r *reaper.Reaper, want map[reaper.Verdict]int) *reaper.Report {
	t.Helper()
	report, err := r.Pass(ctx)
	if err != nil {
		t.Fatal(err)
	}
	for _, verdict := range reaper.Verdicts {
		if got := report.Count(verdict); got != want[verdict] {
			t.Errorf("%d are %s, want %d", got, verdict, want[verdict])
		}
	}
	return report
}

func TestARefusedLeaseDoesNotUseUpTheLimit(t *testing.T) {
	r, _, cluster := closedLeases(4)
	r.MaxDeletions = 1
	cluster.Intercept = func(o reaper.Object, land func() error) error {
		if o.Spec.DSeq == 1 || o.Spec.DSeq == 2 {
			return reaper.ErrRefused
		}
		return land()
	}
	expect(t.Context(), t, r, map[reaper.Verdict]int{reaper.Failed: 2, reaper.Removed: 1, reaper.Deferred: 1})
}

func TestLeasesThatHangDoNotHoldBackTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, node, _ := closedLeases(20)
		node.Change(func(s *fakechain.State) {
			for id := range s.Leases {
				if id.DSeq <= 15 { // Enough to open the breaker.
					s.Leases[id] = fakechain.Lease{Fault: fakechain.Hang}
				}
			}
		})
		expect(t.Context(), t, r, map[reaper.Verdict]int{reaper.Failed: 15, reaper.Removed: 5})
	})
}

func TestALeaseThatWasLiveAfterItsSupposedCloseIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, node, _ := closedLeases(2)
		show := func(dseq uint64, lease fakechain.Lease) {
			node.Put(fakechain.ID{Owner: tenant, DSeq: dseq, GSeq: 1, OSeq: 1, Provider: provider}, lease)
		}
		show(1, fakechain.Lease{State: "active", CreatedAt: 1})
		show(2, fakechain.Lease{State: "active", CreatedAt: 1})
		expect(t.Context(), t, r, map[reaper.Verdict]int{reaper.Live: 2})
		show(1, fakechain.Lease{State: "closed", CreatedAt: 1, ClosedOn: 2}) // Another backend takes over.
		expect(t.Context(), t, r, map[reaper.Verdict]int{reaper.Doubt: 1, reaper.Live: 1})

		show(2, fakechain.Lease{State: "closed", CreatedAt: 1, ClosedOn: fakechain.Height + 1})
		node.Change(func(s *fakechain.State) { s.Height += 10 })
		expect(t.Context(), t, r, map[reaper.Verdict]int{reaper.Doubt: 1, reaper.Removed: 1})
		time.Sleep(time.Hour)
		expect(t.Context(), t, r, map[reaper.Verdict]int{reaper.Removed: 1})
	})
}

func TestAWitnessThatTellsOfAnotherClosingRemovesNothing(t *testing.T) {
	r, _, cluster := closedLeases(1)
	other, witness, _ := closedLeases(1)
	r.Witness = other.Node
	witness.Change(func(s *fakechain.State) {
		for id, lease := range s.Leases {
			lease.ClosedOn--
			s.Leases[id] = lease
		}
	})
	before := len(cluster.All())
	if expect(t.Context(), t, r, map[reaper.Verdict]int{reaper.Doubt: 1}); len(cluster.All()) != before {
		t.Errorf("left %v", cluster.All())
	}
}

func TestAWitnessThatHangsBoundsThePassAndHoldsBackNoOtherForever(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _, _ := closedLeases(15)
		other, witness, _ := closedLeases(15)
		r.Witness = other.Node
		witness.Change(func(s *fakechain.State) {
			for id := range s.Leases {
				if id.DSeq <= 10 {
					s.Leases[id] = fakechain.Lease{Fault: fakechain.Hang}
				}
			}
		})
		expect(t.Context(), t, r, map[reaper.Verdict]int{reaper.Failed: 15})
		expect(t.Context(), t, r, map[reaper.Verdict]int{reaper.Failed: 10, reaper.Removed: 5})
	})
}

func TestAnInterruptStopsBetweenDeletions(t *testing.T) {
	r, _, cluster := closedLeases(2)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cluster.Intercept = func(_ reaper.Object, land func() error) error { cancel(); return land() }
	if report := expect(ctx, t, r, map[reaper.Verdict]int{reaper.Failed: 2}); report.Deletions != 1 || len(cluster.All()) != 7 {
		t.Errorf("%d deletions were reported, and %d of 8 objects are left", report.Deletions, len(cluster.All()))
	}
}

func TestAnObjectOfNoKnownLeaseIsReported(t *testing.T) {
	r, _, cluster := closedLeases(1)
	cluster.Put(reaper.Object{Kind: reaper.Host, Name: "stray.example.com"}, reaper.Object{Kind: reaper.Namespace, Name: "kube-system"})
	report := expect(t.Context(), t, r, map[reaper.Verdict]int{reaper.Doubt: 1, reaper.Removed: 1})
	if name := report.Findings[0].Name(); name != "ProviderHost stray.example.com" || len(cluster.All()) != 2 {
		t.Errorf("it reported %s, and left %v", name, cluster.All())
	}
}

func TestSlowAnswersOverlap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, node, _ := closedLeases(320)
		node.Change(func(s *fakechain.State) { s.Latency = 50 * time.Millisecond })
		var asked int
		r.Progress = func(step string, done, _ int) {
			if step == "asking the chain" {
				asked = done
			}
		}
		start := time.Now()
		expect(t.Context(), t, r, map[reaper.Verdict]int{reaper.Removed: 20, reaper.Deferred: 300})
		if took := time.Since(start); took > 4*time.Second || asked != 320 {
			t.Errorf("it asked about %d leases in %v; one at a time would take 16s", asked, took)
		}
	})
}

func TestARateLimitAlsoLimitsTheQueriesInFlight(t *testing.T) {
	for rate, want := range map[float64]int{20: 16, 0: 32} {
		synctest.Test(t, func(t *testing.T) {
			r, node, _ := closedLeases(100)
			r.Node = connect(node, rate)
			var asked atomic.Int32
			node.Change(func(s *fakechain.State) {
				s.Asked = func(fakechain.ID) { asked.Add(1); time.Sleep(5 * time.Second) }
			})
			var first atomic.Int32
			time.AfterFunc(4*time.Second, func() { first.Store(asked.Load()) })
			expect(t.Context(), t, r, map[reaper.Verdict]int{reaper.Removed: 20, reaper.Deferred: 80})
			if got := int(first.Load()); got != want {
				t.Errorf("at the rate %v, %d queries were in flight, want %d", rate, got, want)
			}
		})
	}
}
