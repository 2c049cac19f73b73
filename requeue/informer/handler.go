package informer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/cachesync"
	"github.com/keelson/keelson/internal/queuerun"
	"github.com/keelson/keelson/internal/task"
	"github.com/keelson/keelson/requeue"
)

// A handler turns one source's events into keys of one queue. Its informer calls it from
// one goroutine.
type handler[K comparable] struct {
	Source[K]
	feed      *feed[K]
	removals  []func() error
	closed    chan struct{}
	wrote     atomic.Bool   // the queue may be waiting for an event
	calls     atomic.Uint64 // odd during a call of the user's functions
	goroutine atomic.Uint64
}

// handlers are those that a source has been given.
type handlers[K comparable] struct {
	mu  sync.Mutex
	all []*handler[K] // never changed in place
}

func (s Source[K]) newHandler(f *feed[K]) (*handler[K], error) {
	h := &handler[K]{Source: s, feed: f, closed: make(chan struct{})}
	if h.cache == nil {
		var err error
		if h.cache, err = cachesync.Track(s.name, s.informer, s.client); err != nil {
			return nil, err
		}
		h.removals = append(h.removals, h.cache.Untrack)
	}
	registration, err := s.informer.AddEventHandler(h)
	if err != nil {
		return nil, errors.Join(err, h.close())
	}
	h.removals = append(h.removals, func() error { return s.informer.RemoveEventHandler(registration) })
	return h, nil
}

func (h *handler[K]) close() (err error) {
	close(h.closed)
	for _, remove := range h.removals {
		err = errors.Join(err, remove())
	}
	return err
}

// Close removes the event handlers that [NewQueue] has added for this source, so that an
// informer can outlive its queues. The informer goes on, and the source may be given to a
// new queue. Run of the old ones returns a terminal error, since they would miss events.
func (s Source[K]) Close() (err error) {
	if s.handlers == nil {
		return nil
	}
	s.handlers.mu.Lock()
	all := s.handlers.all
	s.handlers.all = nil
	s.handlers.mu.Unlock()
	for _, h := range all {
		err = errors.Join(err, h.close())
	}
	return err
}

func (h *handler[K]) errClosed() error {
	return requeue.Terminal(fmt.Errorf("informer: the source of %s has been closed", h.name))
}

func (h *handler[K]) OnAdd(obj any, initial bool) {
	h.enter()
	defer h.calls.Add(1)
	if initial { // Resync lists those, in the slower lane.
		h.cached(obj)
	} else {
		h.add(h.eventOf(obj), obj)
	}
}

func (h *handler[K]) OnUpdate(before, after any) {
	if unchanged(before, after) {
		return
	}
	h.enter()
	defer h.calls.Add(1)
	if h.wakes != nil && !h.wakes(before, after) {
		h.cached(after)
		return
	}
	h.add(h.eventOf(after), before, after)
}

func (h *handler[K]) OnDelete(obj any) {
	h.enter()
	defer h.calls.Add(1)
	h.add(h.eventOf(obj), obj)
}

func (h *handler[K]) enter() {
	if h.calls.Add(1) == 1 {
		h.goroutine.Store(task.Goroutine())
	}
}

// add reports an event once for each key of the objects. A second report could reach a reconcile that
// the first had started, which would then run again, whatever backoff it asked for.
func (h *handler[K]) add(event queuerun.Event, objects ...any) {
	reported := map[K]bool{}
	for _, obj := range objects {
		keys, _ := h.keys(obj) // Resync reports a wrong type.
		events := h.feed.events.Load()
		for _, key := range keys {
			//mutant:false One event gives a key one run.
			if reported[key] {
				continue
			}
			reported[key] = true
			if events == nil || event.Version == "" || !(*events).Changed(key, event) {
				h.feed.queue.Add(key)
			}
		}
	}
}

// unchanged recognises an informer's own resync or relist.
func unchanged(before, after any) bool {
	x, okX := before.(metav1.Object)
	y, okY := after.(metav1.Object)
	return okX && okY && x.GetResourceVersion() != "" && x.GetResourceVersion() == y.GetResourceVersion()
}

// watchForStuck returns an ErrStuck if one event takes limit, since no later one
// reaches the queue. It counts looks, not time, so that a pause does not count.
func (h *handler[K]) watchForStuck(ctx context.Context, limit time.Duration) error {
	const looks = 6
	var last uint64
	for same := 0; limit > 0 && alarm.Sleep(ctx, max(limit/looks, 100*time.Millisecond)); {
		if call := h.calls.Load(); call != last || call%2 == 0 {
			last, same = call, 0
		} else if same++; same == looks {
			return task.Stuck(h.goroutine.Load(), "the function for the keys of %s, or its predicate, has not returned after %v", h.name, limit)
		}
	}
	return nil
}
