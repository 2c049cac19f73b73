package informer

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/internal/cachesync"
	"github.com/keelson/keelson/internal/queuerun"
)

// Wrote announces the caller's own write to one of the source's objects. Give it the
// object that the server returned, before the reconcile returns. For the keys that the
// object maps to:
//
//   - The write's event, its echo, does not cut a backoff short. After a longer delay or a
//     terminal error of a reconcile that was running, it leads to a run within MaxBackoff,
//     since it may hold somebody else's change. Any other key runs as after any event.
//   - The next reconcile waits until the cache has the write, for at most 10s. No worker
//     is held up by that.
//
// The echo may come before this call, or never. Wrote does nothing outside the queue's
// Run, or for an object without a resourceVersion, as after a write that failed.
func (s Source[K]) Wrote(obj metav1.Object) {
	if s.handlers == nil || isNil(obj) || obj.GetResourceVersion() == "" {
		return
	}
	if s.asCached != nil {
		obj = s.asCached(obj)
	}
	s.handlers.mu.Lock()
	all := s.handlers.all
	s.handlers.mu.Unlock()
	for _, h := range all {
		h.announce(obj)
	}
}

func (h *handler[K]) announce(obj metav1.Object) {
	keys, err := h.keys(obj)
	if err != nil {
		h.feed.follow.Log.Error("Wrote was given an object of another type, and ignores it", "source", h.name, "err", err)
	}
	events := h.feed.events.Load()
	if events == nil {
		return
	}
	h.wrote.Store(true)
	write := h.eventOf(obj)
	for _, key := range keys {
		(*events).Wrote(key, write)
	}
	// Only now, so that an event cannot pass between the look and the announcement.
	if cached, exists, _ := h.informer.GetStore().GetByKey(cache.MetaObjectToName(obj).String()); exists {
		for _, key := range keys {
			(*events).Cached(key, h.eventOf(cached))
		}
	}
}

// cached reports an event that wakes no key, in case one is waiting for it.
func (h *handler[K]) cached(obj any) {
	if !h.wrote.Load() {
		return
	}
	keys, _ := h.keys(obj) // Resync reports a wrong type.
	for _, key := range keys {
		(*h.feed.events.Load()).Cached(key, h.eventOf(obj))
	}
}

// eventOf has no version for a deletion that only a list has revealed.
func (h *handler[K]) eventOf(obj any) queuerun.Event {
	o, ok := obj.(metav1.Object)
	if !ok {
		return queuerun.Event{Source: h}
	}
	return queuerun.Event{Source: h, Namespace: o.GetNamespace(), Name: o.GetName(), Version: o.GetResourceVersion()}
}

// Reached implements queuerun.Source.
func (*handler[K]) Reached(v, w string) bool { return cachesync.Reached(v, w) }
