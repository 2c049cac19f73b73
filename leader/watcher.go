package leader

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/backoff"
	"github.com/keelson/keelson/internal/errclass"
)

const (
	watchLifetime  = 10 * time.Minute
	forbiddenRetry = time.Minute // how soon a newly granted watch verb is noticed
)

// rewatchDelay is the wait before the next watch, after one that lasted so long and ended with err.
func (c *Config) rewatchDelay(lasted time.Duration, err error) time.Duration {
	if apierrors.IsForbidden(err) {
		return max(c.RetryPeriod, forbiddenRetry)
	}
	asked, _ := errclass.RetryAfter(err)
	return max(backoff.Jitter(c.RetryPeriod)-lasted, min(asked, c.LeaseDuration))
}

// A watcher keeps a watch open on the Lease. It only makes things faster:
// nothing depends on an event arriving.
type watcher struct {
	e      *Elector
	log    *slog.Logger
	stuck  func(error) // reports a request that has not returned
	latest chan record // the latest event not yet received
	open   atomic.Bool
	erased atomic.Uint64 // the last version that we saw before a restore

	mu            sync.Mutex
	reopen        context.CancelFunc // ends the current watch
	delivered     uint64             // the version of the last event
	expected      uint64             // a version known to exist, and since when
	expectedSince time.Time
}

func newWatcher(e *Elector, log *slog.Logger, stuck func(error)) *watcher {
	return &watcher{e: e, log: log, stuck: stuck, latest: make(chan record, 1), reopen: func() {}}
}

func (w *watcher) run(ctx context.Context) {
	for {
		started := time.Now()
		err := w.stream(ctx)
		if errors.Is(err, ErrStuck) {
			w.stuck(err)
			return
		}
		if apierrors.IsForbidden(err) {
			if w.e.watchForbidden.CompareAndSwap(false, true) {
				w.log.Warn("polling the Lease, so handovers are slower", "err", err)
			}
		} else if err != nil && ctx.Err() == nil {
			w.log.Debug("the watch on the Lease failed", "err", err)
		}
		if !alarm.Sleep(ctx, w.e.cfg.rewatchDelay(time.Since(started), err)) {
			return
		}
	}
}

// stream follows one watch to its end.
func (w *watcher) stream(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, watchLifetime+w.e.cfg.requestTimeout())
	defer cancel()
	w.mu.Lock()
	w.reopen, w.delivered, w.expected = cancel, 0, 0
	w.mu.Unlock()

	events, err := w.e.client.watch(ctx, cancel)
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
	if event.Type == watch.Added && r.version == w.erased.Load() {
		return // An API server that was not restarted after a restore still has it cached.
	}

	// A term may begin just after the check below has found none. It then looks in
	// latest, so the event must be there first; see campaign.begin.
	select {
	case <-w.latest:
	default:
	}
	w.latest <- r
	// The campaign may be blocked in a request, so a lost term is ended from here.
	// An event from before the term began has a version below its token.
	if t := w.e.term.Load(); t != nil && r.version > t.token {
		//mutant:skip An event ends the term while a request hangs.
		t.endIfContradicted(r)
	}
}

// forget discards what the watch has shown of the history that a restore erased.
func (w *watcher) forget(lastVersion uint64) {
	w.erased.Store(lastVersion)
	select {
	case <-w.latest:
	default:
	}
}

// checkDelivery is given each version that a reply has shown. If the watch has had
// time to deliver an earlier one and has not, it is silent, and is replaced.
func (w *watcher) checkDelivery(version uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.expected <= w.delivered:
		w.expected, w.expectedSince = version, time.Now()
	case time.Since(w.expectedSince) >= w.e.cfg.RetryPeriod/2 && w.open.Load():
		//mutant:skip A silent watch is replaced.
		w.reopen()
	}
}
