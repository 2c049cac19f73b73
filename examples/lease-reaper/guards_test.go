package main

import (
	"fmt"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/reaper"
	"github.com/keelson/keelson/internal/testing/fakechain"
	"github.com/keelson/keelson/internal/testing/process"
)

// Each test here is a way in which a paying tenant's workload could be deleted.

func TestAnUnhealthyNodeIsNotBelieved(t *testing.T) {
	overTransports(t, func(r *rig) {
		id := r.lease(1, closed)
		for want, spoil := range map[string]func(*fakechain.State){
			"still syncing":            func(s *fakechain.State) { s.Syncing = true },
			"latest block is 1h":       func(s *fakechain.State) { s.BlockAge = time.Hour + time.Minute },
			"in the future":            func(s *fakechain.State) { s.BlockAge = -time.Hour },
			`on the chain "sandbox-2"`: func(s *fakechain.State) { s.ChainID = "sandbox-2" },
			"HTTP 503":                 func(s *fakechain.State) { s.Down = true },
			"serves no market version": func(s *fakechain.State) { s.Version = "v2beta1" },
		} {
			var healthy fakechain.State
			r.node.Change(func(s *fakechain.State) { healthy = *s; spoil(s) })
			r.apply(1).says(want)
			r.node.Change(func(s *fakechain.State) { *s = healthy })
		}
		r.intact(id)
		r.apply(0).rules(reaper.Removed, id)
	})
}

func TestANodeThatStallsDuringAPassIsNotBelieved(t *testing.T) {
	overTransports(t, func(r *rig) {
		a, b := r.lease(1, closed), r.lease(2, closed)
		r.node.Change(func(s *fakechain.State) {
			s.Asked = func(fakechain.ID) { r.node.Change(func(s *fakechain.State) { s.BlockAge = time.Hour }) }
		})
		r.apply(1).rules(reaper.Failed, a, b)
		r.intact(a, b)
	})
}

// The fake node is always pruned, and shows an empty escrow for every lease.
func TestOnlyACleanFinalAnswerDeletes(t *testing.T) {
	t.Parallel()
	r := newRig(t, "", "v1beta5")
	var spoiled []akash.LeaseID
	for i, fault := range fakechain.Faults {
		if fault != fakechain.Hang {
			spoiled = append(spoiled, r.lease(100+i, fakechain.Lease{State: "active", CreatedAt: 100, Fault: fault}))
		}
	}
	live := []akash.LeaseID{r.lease(1, active), r.lease(2, fakechain.Lease{State: "reclaiming", CreatedAt: 100})}
	odd := []akash.LeaseID{
		r.lease(3, fakechain.Lease{State: "invalid", CreatedAt: 100, ClosedOn: 200}),
		r.lease(4, fakechain.Lease{State: "closed_soon", CreatedAt: 100, ClosedOn: 200}),
		r.lease(5, fakechain.Lease{State: "closed", CreatedAt: 100}),
		r.lease(6, fakechain.Lease{State: "closed", CreatedAt: 300, ClosedOn: 200}),
	}
	unknown := r.deploy(r.id(7))

	dseq := 1000
	for _, version := range fakechain.Versions {
		for _, r.transport = range []string{"node", "rest"} {
			t.Log(version, r.transport)
			r.node.Change(func(s *fakechain.State) { s.Version = version })
			dseq++
			leftover := r.lease(dseq, closed)
			r.apply(1, "--skip-live-list").rules(reaper.Failed, spoiled...).rules(reaper.Live, live...).rules(reaper.Doubt, odd...).
				rules(reaper.Unknown, unknown).rules(reaper.Removed, leftover)
		}
	}
	r.intact(append(append(append(spoiled, live...), odd...), unknown)...)
}

func TestATimeoutKeepsTheLease(t *testing.T) {
	overTransports(t, func(r *rig) {
		id := r.lease(1, fakechain.Lease{State: "active", CreatedAt: 100, Fault: fakechain.Hang})
		r.apply(1, "--node-timeout=1s", "--skip-live-list").says("Timeout")
		r.intact(id)
	})
}

func TestAResetChainDeletesNothing(t *testing.T) {
	overTransports(t, func(r *rig) {
		forgotten, recurring := r.deploy(r.id(1)), r.lease(2, fakechain.Lease{State: "closed", CreatedAt: 5000, ClosedOn: 6000})
		for _, noHeight := range []bool{false, true} {
			r.node.Change(func(s *fakechain.State) { s.Height, s.NoHeight = 500, noHeight })
			r.apply(1, "--grace=0").rules(reaper.Unknown, forgotten).rules(reaper.Failed, recurring).says("was the chain reset?")
		}
		r.intact(forgotten, recurring)
	})
}

func TestAllFivePartsOfTheIDCount(t *testing.T) {
	overTransports(t, func(r *rig) {
		leftover := r.lease(1, closed)
		siblings := []akash.LeaseID{leftover, leftover, leftover, leftover, leftover}
		siblings[0].Owner, siblings[1].DSeq, siblings[2].GSeq, siblings[3].OSeq, siblings[4].Provider = newAddress(), 10, 2, 2, newAddress()
		for _, id := range siblings {
			r.node.Put(fakechain.ID(r.deploy(id)), active)
		}
		r.node.Put(fakechain.ID(siblings[4]), closed) // Closed, but another provider's.

		r.apply(0).rules(reaper.Removed, leftover).rules(reaper.Live, siblings[:4]...).rules("", siblings[4])
		r.gone(leftover)
		r.intact(siblings...)
	})
}

func TestWhatChangesAfterItWasListedIsKept(t *testing.T) {
	t.Parallel()
	r := newRig(t, "node", "v1beta5")
	live := r.lease(1, active)
	for i, kind := range reaper.Kinds {
		id := r.lease(10+i, closed)
		change := sync.OnceFunc(func() {
			if kind == reaper.Host || kind == reaper.LeasedIP {
				r.migrate(kind, id, live)
			} else {
				r.patch(kind, id.Namespace(), fields{"metadata": fields{"annotations": fields{"touched": "yes"}}})
			}
		})
		r.node.Change(func(s *fakechain.State) { s.Asked = func(fakechain.ID) { change() } })
		r.apply(0).rules(reaper.Doubt, id).says("has changed since it was read")
		r.holds(id, reaper.Kinds[i:]...)

		if r.apply(0).rules(reaper.Removed, id); kind == reaper.Host || kind == reaper.LeasedIP {
			r.holds(id, kind) // It is the live lease's now.
		} else {
			r.gone(id)
		}
	}
	r.intact(live)
}

func TestObjectsThatDisagreeKeepTheirLease(t *testing.T) {
	t.Parallel()
	r := newRig(t, "node", "v1beta5")
	label := func(key string, value any) fields { return fields{"metadata": fields{"labels": fields{key: value}}} }
	live, bystander := r.lease(1, active), r.lease(2, closed)
	r.patch(reaper.Namespace, r.namespace, label(akash.LabelManaged, "true"))

	var doubted []akash.LeaseID
	for i, edit := range []struct {
		kind  reaper.Kind
		patch fields
	}{
		{reaper.Namespace, label(akash.LabelDSeq, "999")},
		{reaper.Namespace, label(akash.LabelManaged, nil)},
		{reaper.Namespace, label(akash.LabelNamespace, "kube-system")},
		{reaper.Namespace, fields{"metadata": fields{"labels": nil}}},
		{reaper.Manifest, label(akash.LabelOwner, "nobody")},
		{reaper.Manifest, fields{"spec": nil}},
		{reaper.Host, fields{"spec": specOf(r.id(998), reaper.Host)}},
		{reaper.LeasedIP, label(akash.LabelProvider, newAddress())},
	} {
		doubted = append(doubted, r.lease(10+i, closed))
		r.patch(edit.kind, nameOf(doubted[i], edit.kind), edit.patch)
	}
	// A live lease's namespace, and then the manifest namespace, labelled as a closed lease's.
	victim := r.lease(3, active)
	for i, name := range []string{victim.Namespace(), r.namespace} {
		id := r.lease(20+i, closed)
		r.patch(reaper.Namespace, name, fields{"metadata": fields{"labels": id.Labels()}})
		doubted = append(doubted, id)
	}

	r.apply(0).rules(reaper.Doubt, append(doubted, victim)...).rules(reaper.Live, live).rules(reaper.Removed, bystander)
	if r.intact(append(doubted, live, victim)...); r.writes.Load() != 4 {
		t.Errorf("%d writes, want the bystander's 4", r.writes.Load())
	}
}

func TestTheProvidersOwnTeardownIsNotRaced(t *testing.T) {
	overTransports(t, func(r *rig) {
		closedAgo := func(blocks int64) fakechain.Lease {
			return fakechain.Lease{State: "closed", CreatedAt: 100, ClosedOn: fakechain.Height - blocks}
		}
		recent, due, begun := r.lease(1, closedAgo(119)), r.lease(2, closedAgo(120)), r.lease(3, closed)
		for _, kind := range []reaper.Kind{reaper.Host, reaper.Namespace} {
			r.patch(kind, nameOf(begun, kind), fields{"metadata": fields{"finalizers": []string{"example.com/slow"}}})
			r.must(r.resource(kind).Delete(r.Context(), nameOf(begun, kind), metav1.DeleteOptions{}))
		}

		r.apply(0).rules(reaper.Waiting, recent).rules(reaper.Removed, due, begun)
		if r.intact(recent); r.writes.Load() != 4+2 {
			r.Errorf("%d writes, want 6: none for what is terminating", r.writes.Load())
		}
		r.apply(0, "--grace=9m").rules(reaper.Removed, recent).rules(reaper.Terminating, begun)
	})
}

func TestALyingNodeIsLimited(t *testing.T) {
	overTransports(t, func(r *rig) {
		var ids []akash.LeaseID
		for i := range 5 {
			ids = append(ids, r.lease(i+1, fakechain.Lease{State: "closed", CreatedAt: 100, ClosedOn: int64(200 + i)}))
		}
		witness := fakechain.New("v1beta4")
		witness.Put(fakechain.ID(ids[0]), active)
		witness.Put(fakechain.ID(ids[1]), fakechain.Lease{State: "closed", CreatedAt: 100, ClosedOn: 5000})
		witness.Put(fakechain.ID(ids[4]), fakechain.Lease{State: "closed", CreatedAt: 100, ClosedOn: 204})
		flag := fmt.Sprintf("--witness-%s=%s", r.transport, serve(r, witness))

		witness.Change(func(s *fakechain.State) { s.Down = true })
		r.apply(1, flag).rules(reaper.Failed, ids...)
		witness.Change(func(s *fakechain.State) { s.Down = false })
		r.apply(0, flag, "--max-deletions=1").rules(reaper.Doubt, ids[:4]...).rules(reaper.Removed, ids[4]).says(" witness=127.0.0.1:")
		r.intact(ids[:4]...)

		process.Run(r, r.command("--once", "--max-deletions=1"), 0).Says("--max-deletions leaves 3 closed leases", "to remove 1 lease.")
		r.apply(0, "--max-deletions=1").rules(reaper.Removed, ids[0]).rules(reaper.Deferred, ids[1:4]...)
		r.intact(ids[1:4]...)
	})
}
