package leadertest

import (
	"context"
	"fmt"
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/keelson/keelson/internal/alarm"
)

// historyLimit is how many changes back a watch can start.
const historyLimit = 256

// A change is one write. A create has no before, and a delete no after.
type change struct {
	version       uint64
	before, after *coordinationv1.Lease
}

func (s *Server) broadcast(c change) {
	if len(s.history) == historyLimit {
		s.compacted, s.history = s.history[0].version, s.history[1:]
	}
	s.history = append(s.history, c)
	for w := range s.watchers {
		w.offer(c)
	}
}

// A selector picks the Leases of a list or a watch.
type selector struct {
	pods      bool   // it picks Pods instead
	namespace string // empty for all
	labels    labels.Selector
	fields    fields.Selector
}

func newSelector(namespace string, opts metav1.ListOptions) (sel selector, err error) {
	sel.namespace = namespace
	if sel.labels, err = labels.Parse(opts.LabelSelector); err != nil {
		return sel, apierrors.NewBadRequest(err.Error())
	}
	if sel.fields, err = fields.ParseSelector(opts.FieldSelector); err != nil {
		return sel, apierrors.NewBadRequest(err.Error())
	}
	for _, r := range sel.fields.Requirements() {
		if r.Field != "metadata.name" && r.Field != "metadata.namespace" {
			return sel, apierrors.NewBadRequest(fmt.Sprintf("Leases cannot be selected by %q", r.Field))
		}
	}
	return sel, nil
}

func (sel selector) matches(lease *coordinationv1.Lease) bool {
	return lease != nil && !sel.pods && sel.selects(&lease.ObjectMeta)
}

func (sel selector) selects(object *metav1.ObjectMeta) bool {
	return (sel.namespace == "" || sel.namespace == object.Namespace) &&
		sel.labels.Matches(labels.Set(object.Labels)) &&
		sel.fields.Matches(fields.Set{"metadata.name": object.Name, "metadata.namespace": object.Namespace})
}

// A watcher is one watch. The server's lock guards pending and silent.
type watcher struct {
	client *Client
	sel    selector
	after  uint64 // changes up to this version are not reported
	events chan watch.Event
	stop   context.CancelFunc
	wake   chan struct{}

	pending []delivery
	silent  bool
}

type delivery struct {
	event watch.Event
	at    time.Time
}

func (w *watcher) ResultChan() <-chan watch.Event { return w.events }
func (w *watcher) Stop()                          { w.stop() }

// openWatch is called with the lock held.
func (c *Client) openWatch(ctx context.Context, namespace string, opts metav1.ListOptions) (*watcher, error) {
	sel, err := newSelector(namespace, opts)
	if err != nil {
		return nil, err
	}
	if opts.SendInitialEvents != nil {
		return nil, unsupported("sendInitialEvents") // An informer falls back to a list.
	}
	w := c.newWatcher(sel)
	if opts.ResourceVersion != "" {
		if w.after, err = strconv.ParseUint(opts.ResourceVersion, 10, 64); err != nil {
			return nil, apierrors.NewBadRequest(fmt.Sprintf("resourceVersion %q is not a number", opts.ResourceVersion))
		}
	}

	s := c.server
	switch {
	case w.after == 0:
		for _, lease := range s.list(sel).Items {
			w.queue(watch.Event{Type: watch.Added, Object: &lease})
		}
	case w.after < s.compacted:
		gone := apierrors.NewResourceExpired(fmt.Sprintf("resourceVersion %d is older than %d", w.after, s.compacted))
		w.queue(watch.Event{Type: watch.Error, Object: &gone.ErrStatus})
	default:
		for _, past := range s.history {
			w.offer(past)
		}
	}
	w.start(ctx, opts)
	return w, nil
}

func (c *Client) newWatcher(sel selector) *watcher {
	return &watcher{client: c, sel: sel, silent: c.faults.silent, events: make(chan watch.Event), wake: make(chan struct{}, 1)}
}

// start is called with the lock held.
func (w *watcher) start(ctx context.Context, opts metav1.ListOptions) {
	w.client.server.watchers[w] = struct{}{}
	if seconds := opts.TimeoutSeconds; seconds != nil && *seconds > 0 {
		ctx, w.stop = context.WithTimeout(ctx, time.Duration(*seconds)*time.Second)
	} else {
		ctx, w.stop = context.WithCancel(ctx)
	}
	go w.pump(ctx)
}

// offer reports a change as the selector sees it: a Lease that stops matching
// has been deleted, and one that starts to has been added.
func (w *watcher) offer(c change) {
	was, is := w.sel.matches(c.before), w.sel.matches(c.after)
	switch {
	case c.version <= w.after:
	case was && is:
		w.queue(watch.Event{Type: watch.Modified, Object: c.after.DeepCopy()})
	case is:
		w.queue(watch.Event{Type: watch.Added, Object: c.after.DeepCopy()})
	case was:
		last := c.before.DeepCopy()
		last.ResourceVersion = strconv.FormatUint(c.version, 10)
		w.queue(watch.Event{Type: watch.Deleted, Object: last})
	}
}

func (w *watcher) queue(event watch.Event) {
	if w.silent {
		return
	}
	w.pending = append(w.pending, delivery{event, time.Now().Add(w.client.faults.latency/2 + w.client.faults.lag)})
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// pump delivers events in order, so that a slow reader holds up no write.
func (w *watcher) pump(ctx context.Context) {
	s := w.client.server
	defer func() {
		w.stop()
		s.mu.Lock()
		delete(s.watchers, w)
		s.mu.Unlock()
		close(w.events)
	}()
	for {
		s.mu.Lock()
		batch := w.pending
		w.pending = nil
		s.mu.Unlock()

		for _, d := range batch {
			if !alarm.Sleep(ctx, time.Until(d.at)) {
				return
			}
			select {
			case <-ctx.Done():
				return
			case w.events <- d.event:
			}
			if d.event.Type == watch.Error {
				return
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-w.wake:
		}
	}
}
