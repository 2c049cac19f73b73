package ctrlruntime

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/keelson/keelson/internal/cachesync"
	"github.com/keelson/keelson/internal/slots"
)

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
