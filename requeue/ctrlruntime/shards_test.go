package ctrlruntime

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/keelson/keelson/internal/cachesync"
	"github.com/keelson/keelson/internal/slots"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/internal/testing/testleader"
	"github.com/keelson/keelson/leader/leadertest"
)

func TestGainedSlotStartsOnceTheCacheHasItsLastMembersWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := leadertest.NewServer()
		api := server.Client()
		leases := api.Leases("ns")
		informer, owned := cachesync.Own("leases", &toolscache.ListWatch{
			ListWithContextFunc:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return leases.List(ctx, o) },
			WatchFuncWithContext: leases.Watch,
		}, false, func(lw toolscache.ListerWatcher) toolscache.SharedIndexInformer {
			return toolscache.NewSharedIndexInformer(lw, &coordinationv1.Lease{}, time.Hour, nil)
		})
		testenv.Go(t, func(ctx context.Context) error { informer.RunWithContext(ctx); return nil })
		sharders := make(chan *sharder, 1)
		_, table := testleader.Member(t, func(ctx context.Context) error {
			g := newGate(ctx, time.Minute, testenv.Quiet, &sync.Map{}, false)
			s := newSharder(slots.From(ctx), &informers{byType: map[typeKey][]*cachesync.Cache{{}: {owned}}})
			sharders <- s
			s.run(g)
			return g.close()
		})
		time.Sleep(time.Second)

		api.LagWatches(2 * time.Second)
		_, err := server.Client().Leases("ns").Create(t.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "new"}}, metav1.CreateOptions{})
		must(t, err)
		table.Gain(slots.Where(func(uint8) bool { return true }), 1)
		if !(<-sharders).awaitSynced(t.Context()) || len(informer.GetStore().List()) == 0 {
			t.Error("the slot started on a cache that lacks the write")
		}
	})
}

func TestRequestsForDeletedObjectsAreForgotten(t *testing.T) {
	informer := toolscache.NewSharedInformer(&toolscache.ListWatch{}, &corev1.Pod{}, 0)
	tracked, err := cachesync.Track("pods", informer, nil)
	if err == nil {
		err = informer.GetStore().Add(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "recreated"}})
	}
	if err != nil {
		t.Fatal(err)
	}
	c := &shardedController{}
	s := newSharder(nil, &informers{byType: map[typeKey][]*cachesync.Cache{{}: {tracked}}})
	s.controllers = []*shardedController{c}
	request := func(name string) reconcile.Request {
		return reconcile.Request{NamespacedName: types.NamespacedName{Namespace: "ns", Name: name}}
	}
	known := func(name string) bool {
		_, ok := c.known[slots.Of("ns/"+name)][request(name)]
		return ok
	}
	for _, name := range []string{"deleted", "recreated", "never-an-object"} {
		s.remember(c, slots.Of("ns/"+name), request(name))
	}
	s.noteDeleted(request("deleted").NamespacedName)
	s.noteDeleted(request("recreated").NamespacedName)

	if s.forgetDeleted(); !known("deleted") {
		t.Error("it was forgotten before a whole period had passed")
	}
	if s.forgetDeleted(); known("deleted") || !known("recreated") || !known("never-an-object") || len(s.deleted[1]) > 0 {
		t.Errorf("it knows %v", c.known)
	}
}
