package cachesync

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/termcheck"
)

// thoroughEvery is how many samples apart a large type is listed, on a server that
// sends no bookmarks. Nothing else can show there that every watch has gone silent.
const thoroughEvery = 20

// monitor looks for signs that a current cache has stopped. It returns when ctx ends,
// or the cache has to catch up again. A cache that keeps moving costs no request.
func (f *Follower) monitor(ctx context.Context) {
	o := f.cache.observe()
	sampled, unlisted := time.Now(), 0
	lists := &pace{interval: f.timing.period - f.timing.tick} // Shorter, so that a delay wears off.
	for alarm.Sleep(ctx, f.timing.tick) {
		moved := o.moved
		if o.look(); o.moved != moved {
			f.endWait()
			unlisted = 0
		}
		if f.overdue() {
			return
		}
		if time.Since(o.moved) < f.timing.suspect || time.Since(sampled) < f.timing.period {
			continue
		}

		sampled = time.Now()
		s := f.sample(ctx, o.progress, unlisted >= thoroughEvery, lists)
		if unlisted++; s.listed {
			unlisted = 0
		}
		if s.err != nil {
			if f.report(ctx, s.err); errors.Is(s.err, errRestored) {
				return
			}
			continue
		}
		if s.target != nil && !f.awaitMove(ctx, o, s) {
			return
		}
		f.endWait()
	}
}

// sample begins a wait if the server is slow to answer, since its requests may hang.
func (f *Follower) sample(ctx context.Context, p progress, thorough bool, lists *pace) sample {
	result := make(chan sample, 1)
	go func() { result <- f.cache.sample(ctx, p, thorough, lists) }()
	slow := alarm.New(2 * replayTimeout)
	defer slow.Stop()
	select {
	case s := <-result:
		return s
	case <-slow.C:
		f.explain(ctx, listError{errNoAnswer})
		return <-result
	}
}

func (f *Follower) overdue() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.wait != nil && f.wait.overdue && !f.wait.excused
}

// awaitMove reports whether the cache reaches the sample's target, or at least moves. If
// not, its watch is silent, and the leader gives way.
func (f *Follower) awaitMove(ctx context.Context, o *observer, s sample) bool {
	began, moved, limit := time.Now(), o.moved, f.timing.late
	r := f.newReviver(f.timing.report)
	if f.cache.feed != nil {
		limit += 2 * f.timing.report // The new watch may be late too.
	}
	for {
		missing := s.target.missing(f.cache, o.look())
		if missing == "" || o.moved != moved {
			return true
		}
		silent := fmt.Errorf("its watch is silent, and it still lacks %s", missing)
		if s.watchErr != nil { // Not wrapped, since it says nothing of whether the type is excused.
			silent = fmt.Errorf("it still lacks %s, and a new watch failed: %s", missing, s.watchErr.Error())
		}
		f.explain(ctx, silent)
		//mutant:false A silent watch is acted on.
		if time.Since(began) >= limit {
			if !f.mayBeBackingOff(ctx, s) {
				f.giveWay(ctx, silent)
			}
			if f.cache.feed != nil {
				f.cache.feed.relist(time.Now())
			}
			return false
		}
		if r.revive(); !alarm.Sleep(ctx, pollInterval(time.Since(began))) {
			return false
		}
	}
}

// mayBeBackingOff reports whether a silent informer may only be waiting to try again, and
// so gets the whole limit. A watch fails after the server has restarted, for example.
func (f *Follower) mayBeBackingOff(ctx context.Context, s sample) bool {
	feed := f.cache.feed
	if s.watchErr != nil {
		return true
	}
	// Otherwise a leader steps down, which costs little. An exit costs more.
	return termcheck.From(ctx) == nil && (f.followsOutage(ctx) || feed != nil && feed.watches.Load() == 0)
}
