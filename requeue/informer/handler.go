package informer

import (
	"context"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/task"
	"github.com/keelson/keelson/requeue"
)

// A handler turns one source's events into keys. Its informer calls it from one goroutine.
type handler[K comparable] struct {
	Source[K]
	queue     *requeue.Queue[K]
	calls     atomic.Uint64 // odd during a call of keys
	goroutine atomic.Uint64
}

func (h *handler[K]) OnAdd(obj any, initial bool) {
	if !initial { // Resync lists those, in the slower lane.
		h.add(obj)
	}
}

func (h *handler[K]) OnUpdate(before, after any) {
	if !unchanged(before, after) {
		h.add(before)
		h.add(after)
	}
}

func (h *handler[K]) OnDelete(obj any) { h.add(obj) }

func (h *handler[K]) add(obj any) {
	if h.calls.Add(1) == 1 {
		h.goroutine.Store(task.Goroutine())
	}
	defer h.calls.Add(1)
	keys, _ := h.keys(obj) // Resync reports a wrong type.
	for _, key := range keys {
		h.queue.Add(key)
	}
}

// unchanged recognises an informer's own resync or relist.
func unchanged(before, after any) bool {
	x, okX := before.(metav1.Object)
	y, okY := after.(metav1.Object)
	return okX && okY && x.GetResourceVersion() != "" && x.GetResourceVersion() == y.GetResourceVersion()
}

// watchForStuck returns an ErrStuck if one call of keys lasts for limit, since no later
// event reaches the queue. It counts looks, not time, so that a pause does not count.
func (h *handler[K]) watchForStuck(ctx context.Context, limit time.Duration) error {
	const looks = 6
	var last uint64
	for same := 0; limit > 0 && alarm.Sleep(ctx, max(limit/looks, 100*time.Millisecond)); {
		if call := h.calls.Load(); call != last || call%2 == 0 {
			last, same = call, 0
		} else if same++; same == looks {
			return task.Stuck(h.goroutine.Load(), "the function for the keys of %s has not returned after %v", h.name, limit)
		}
	}
	return nil
}
