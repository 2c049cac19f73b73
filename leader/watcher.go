package leader

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/backoff"
)

const (
	watchLifetime  = 10 * time.Minute
	forbiddenRetry = time.Minute // how soon a newly granted watch verb is noticed
)

// A watcher keeps a watch open on the Lease. It only makes things faster:
// nothing depends on an event arriving.
type watcher struct {
	e    *Elector
	news chan record // the latest event not yet received
	open atomic.Bool

	mu        sync.Mutex
	reopen    context.CancelFunc // ends the current watch
	delivered uint64             // the version of the last event
	owed      uint64             // a version known to exist, and since when
	owedSince time.Time
}

func newWatcher(e *Elector) *watcher {
	return &watcher{e: e, news: make(chan record, 1), reopen: func() {}}
}

func (w *watcher) run(ctx context.Context) {
	period := w.e.cfg.RetryPeriod
	for {
		started := time.Now()
		err := w.stream(ctx)
		wait := backoff.Jitter(period) - time.Since(started)
		if apierrors.IsForbidden(err) {
			wait = max(period, forbiddenRetry)
			if w.e.watchForbidden.CompareAndSwap(false, true) {
				w.e.log.Warn("polling the Lease, so handovers are slower", "err", err)
			}
		} else if err != nil && ctx.Err() == nil {
			w.e.log.Debug("the watch on the Lease failed", "err", err)
		}
		if !alarm.Sleep(ctx, wait) {
			return
		}
	}
}

// stream follows one watch to its end.
func (w *watcher) stream(ctx context.Context) error {
	timeout := w.e.cfg.requestTimeout()
	ctx, cancel := context.WithTimeout(ctx, watchLifetime+timeout)
	defer cancel()
	w.mu.Lock()
	w.reopen, w.delivered, w.owed = cancel, 0, 0
	w.mu.Unlock()

	opening := time.AfterFunc(timeout, cancel)
	events, err := w.e.client.watch(ctx, watchLifetime)
	opening.Stop()
	if err != nil {
		return err
	}
	defer events.Stop()
	w.e.watchForbidden.Store(false)
	w.open.Store(true)
	defer w.open.Store(false)

	for {
		select {
		case <-ctx.Done():
			return nil
		case event, ok := <-events.ResultChan():
			if !ok {
				return nil
			}
			if event.Type == watch.Error {
				return apierrors.FromObject(event.Object)
			}
			w.deliver(event)
		}
	}
}

func (w *watcher) deliver(event watch.Event) {
	lease, ok := event.Object.(*coordinationv1.Lease)
	if !ok || lease.Name != w.e.cfg.Name || event.Type == watch.Bookmark {
		return
	}
	r := recordOf(lease)
	if event.Type == watch.Deleted {
		r.lease = nil
	}
	w.mu.Lock()
	w.delivered = r.version
	w.mu.Unlock()

	// Post first: a term that begins after the check below looks here.
	select {
	case <-w.news:
	default:
	}
	w.news <- r
	// The campaign may be waiting for a reply, and a lost term must not.
	if t := w.e.term.Load(); t != nil && r.version > t.token {
		t.confront(r)
	}
}

// audit is told each version that a request has shown. A watch that has had
// time to deliver an earlier one, and has not, is silent and gets replaced.
func (w *watcher) audit(version uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.owed <= w.delivered:
		w.owed, w.owedSince = version, time.Now()
	case time.Since(w.owedSince) >= w.e.cfg.RetryPeriod/2 && w.open.Load():
		w.reopen()
	}
}
