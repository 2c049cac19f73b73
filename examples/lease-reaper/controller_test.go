package main

import (
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/chain"
	"github.com/keelson/keelson/examples/internal/reaper"
	"github.com/keelson/keelson/examples/internal/reaper/reapertest"
	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/fakechain"
	"github.com/keelson/keelson/internal/testing/process"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// replica starts a controller, and returns a function that waits for one of its pages to say something.
func (r *rig) replica(args ...string) (p *process.TestProcess, await func(path, text string)) {
	address := apptest.Address(r)
	return r.start(append(args, "--apply", "--interval=1s", "--metrics-address="+address)...), func(path, text string) {
		r.Helper()
		testenv.Eventually(r, path+" says "+text, func() bool { return strings.Contains(apptest.Get(r, address+path).Body, text) })
	}
}

func TestControllerFollowsItsNode(t *testing.T) {
	overTransports(t, func(r *rig) {
		r.node.Change(func(s *fakechain.State) { s.Version, s.Syncing = "v1beta4", true })
		first, second, third := r.lease(1, closed), r.lease(2, active), r.lease(3, active)
		unknown := r.deploy(r.id(4))
		d, await := r.replica()
		await("/readyz", "still syncing")
		await("/healthz", "ok")
		r.intact(first)

		r.node.Change(func(s *fakechain.State) { s.Syncing = false })
		await("/metrics", "lease_reaper_removed_total 1")
		r.gone(first)

		r.node.Change(func(s *fakechain.State) {
			s.Version, s.Height = "v1beta5", s.Height+200
			s.Leases[fakechain.ID(second)] = fakechain.Lease{State: "closed", CreatedAt: 100, ClosedOn: fakechain.Height + 1}
		})
		await("/metrics", "lease_reaper_removed_total 2")
		await("/metrics", `lease_reaper_leases{verdict="unknown"} 1`)
		if n := d.Count("verdict=unknown"); n != 1 {
			r.Errorf("the unknown lease was logged %d times", n)
		}

		// After a reset the same ID is closed, at heights that look plausible.
		r.node.Change(func(s *fakechain.State) { s.Height, s.Leases[fakechain.ID(third)] = 5000, closed })
		await("/readyz", "height went back")
		d.Stop()
		r.gone(second)
		r.intact(third, unknown)
	})
}

func TestOnlyTheLeaderDeletes(t *testing.T) {
	t.Parallel()
	r := newRig(t, "node", "v1beta5")
	elect := []string{"--leader-elect", "--leader-elect-namespace=" + r.namespace}
	first, second := r.lease(1, closed), r.lease(2, active)

	leader, awaitLeader := r.replica(elect...)
	awaitLeader("/metrics", "lease_reaper_removed_total 1")
	standby, awaitStandby := r.replica(elect...)
	awaitStandby("/readyz", "ok")
	passes := leader.Count("pass finished")
	testenv.Eventually(t, "the leader has made more passes", func() bool { return leader.Count("pass finished") > passes+1 })
	if strings.Contains(standby.Output(), "pass finished") {
		t.Error("the standby made a pass")
	}

	if leader.Stop(); strings.Contains(leader.Output()+standby.Output(), "forbidden") {
		t.Error("a permission was missing")
	}
	r.node.Change(func(s *fakechain.State) {
		s.Height += 200
		s.Leases[fakechain.ID(second)] = fakechain.Lease{State: "closed", CreatedAt: 100, ClosedOn: fakechain.Height + 1}
	})
	awaitStandby("/metrics", "lease_reaper_removed_total 1")
	r.gone(first, second)
}

func TestANewTermGetsNoNewAllowance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node, cluster, provider := fakechain.New("v1beta5"), &reapertest.Cluster{}, newAddress()
		for dseq := range uint64(5) {
			id := akash.LeaseID{Owner: tenant, DSeq: dseq + 1, GSeq: 1, OSeq: 1, Provider: provider}
			node.Put(fakechain.ID(id), closed)
			cluster.Put(reapertest.Objects(id)...)
		}
		c := newController(&reaper.Reaper{
			Provider: provider, Cluster: cluster, Apply: true, MaxDeletions: 2, Log: testenv.Quiet,
			Node: chain.New(chain.Config{URL: &url.URL{Scheme: "http", Host: "in-memory"}, ChainID: fakechain.ChainID, Transport: node}),
		}, 5*time.Minute, nil)

		for minute, left := range []int{3, 3, 3, 3, 3, 1} {
			result, err := c.reconcile(t.Context(), "")
			if got := len(cluster.All()) / len(reaper.Kinds); err != nil || got != left || result.After != time.Duration(5-minute%5)*time.Minute {
				t.Errorf("minute %d: %d leases are left, want %d; %v, %v", minute, got, left, result, err)
			}
			time.Sleep(time.Minute)
		}
	})
}
