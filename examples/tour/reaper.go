package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"time"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/chain"
	"github.com/keelson/keelson/examples/internal/reaper"
	"github.com/keelson/keelson/examples/internal/reaper/reapertest"
	"github.com/keelson/keelson/internal/testing/fakechain"
)

func playClosedLease(ctx context.Context, s *stage) ([]finding, error) {
	const (
		who      = "reaper"
		tenant   = "akash1eedv523xngwrx7sy7dznmslp9c75qe928477et"
		provider = "akash143ypn84kuf379tv9wvcxsmamhj83d5pg2rfc8v"
	)
	node, cluster := fakechain.New("v1beta5"), &reapertest.Cluster{}
	deploy := func(dseq uint64) akash.LeaseID {
		id := akash.LeaseID{Owner: tenant, DSeq: dseq, GSeq: 1, OSeq: 1, Provider: provider}
		cluster.Put(reapertest.Objects(id)...)
		return id
	}
	held := func(id akash.LeaseID) int {
		return len(slices.DeleteFunc(cluster.All(), func(o reaper.Object) bool { return o.Labels[akash.LabelDSeq] != fmt.Sprint(id.DSeq) }))
	}
	closed, live, misreported, unknown := deploy(1), deploy(2), deploy(3), deploy(4)
	node.Put(fakechain.ID(closed), fakechain.Lease{State: "closed", CreatedAt: 100, ClosedOn: fakechain.Height - 720})
	node.Put(fakechain.ID(live), fakechain.Lease{State: "active", CreatedAt: 100})
	node.Put(fakechain.ID(misreported), fakechain.Lease{State: "active", CreatedAt: 100, Fault: fakechain.Stale})

	r := &reaper.Reaper{
		Provider: provider, Cluster: cluster, Apply: true, Grace: 10 * time.Minute, MaxDeletions: 20, Log: slog.New(slog.DiscardHandler),
		Node: chain.New(chain.Config{URL: &url.URL{Scheme: "http", Host: "in-memory"}, ChainID: fakechain.ChainID, Transport: node}),
	}
	pass := func() {
		report, err := r.Pass(ctx)
		if err != nil {
			s.say(who, "deletes nothing: %v", err)
			return
		}
		for _, f := range report.Findings {
			s.say(who, "lease %d, %s: %s", f.Lease.DSeq, f.Verdict, f.Reason)
		}
	}

	s.say(tourActor, "close lease 1 of 4, leave its objects behind, and stall the chain's node")
	node.Change(func(state *fakechain.State) { state.BlockAge = time.Hour })
	pass()
	whileStalled := len(cluster.All())

	s.say(tourActor, "the node catches up, but calls lease 3 closed in a stale reply, and has not heard of 4")
	node.Change(func(state *fakechain.State) { state.BlockAge = 0 })
	pass()
	s.say(tourActor, "end of scene")

	kinds, kept := len(reaper.Kinds), held(live)+held(misreported)+held(unknown)
	return []finding{
		{whileStalled == 4*kinds, "a stalled node is not believed", fmt.Sprintf("%d of %d objects were kept while it was stalled", whileStalled, 4*kinds)},
		{held(closed) == 0, "a closed lease is removed", fmt.Sprintf("%d of its %d objects are left", held(closed), kinds)},
		{kept == 3*kinds, "doubt deletes nothing", fmt.Sprintf("the live, the misreported and the unknown lease keep %d of %d objects", kept, 3*kinds)},
	}, ctx.Err()
}
