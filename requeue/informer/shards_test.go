package informer_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/internal/slots"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/internal/testing/testleader"
	"github.com/keelson/keelson/leader/leadertest"
	"github.com/keelson/keelson/requeue"
	"github.com/keelson/keelson/requeue/informer"
)

func TestGainedSlotWaitsForTheCacheAndOthersDoNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := leadertest.NewServer()
		admin, api := server.Client().Leases("ns"), server.Client()
		put(admin, "kept", "first")
		put(admin, "gained", "first")
		shared, source := informer.New(&coordinationv1.Lease{}, api.Leases("ns"), informer.Self)
		var mu sync.Mutex
		seen := map[string]string{}
		queue, err := informer.NewQueue(requeue.Config[cache.ObjectName]{
			ShardKey: func(name cache.ObjectName) string { return name.Name }, Logger: testenv.Quiet,
			Reconcile: func(_ context.Context, name cache.ObjectName) (requeue.Result, error) {
				obj, _, err := shared.GetStore().GetByKey(name.String())
				lease, _ := obj.(*coordinationv1.Lease)
				mu.Lock()
				defer mu.Unlock()
				seen[name.Name] += *lease.Spec.HolderIdentity + " "
				return requeue.Result{}, err
			},
		}, source)
		if err != nil {
			t.Fatal(err)
		}
		defer informer.Start(t.Context(), shared)()
		_, table := testleader.Member(t, queue.Run)
		gain := func(name string) { table.Gain(slots.Where(func(slot uint8) bool { return slot == slots.Of(name) }), 1) }
		expect := func(kept, gained string) {
			t.Helper()
			mu.Lock()
			defer mu.Unlock()
			if seen["kept"] != kept || seen["gained"] != gained {
				t.Fatalf("it has seen %q", seen)
			}
		}
		gain("kept")
		advance(time.Second)

		api.LagWatches(2 * time.Second)
		put(admin, "gained", "second") // The slot's last member does.
		gain("gained")
		queue.Add(cache.NewObjectName("ns", "kept"))
		advance(time.Second)
		expect("first first ", "")
		advance(2 * time.Second)
		expect("first first ", "second ")
	})
}
