package cachesync

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/termcheck"
)

// monitor looks for signs that a current cache has stopped. It returns when ctx ends,
// or the cache has to catch up again. A cache that keeps moving costs no request.
func (f *Follower) monitor(ctx context.Context) {
	o := f.cache.observe()
	sampled := time.Now()
	for alarm.Sleep(ctx, f.timing.tick) {
		moved := o.moved
		if o.look(); o.moved != moved && f.Reason() != nil {
			f.endWait()
		}
		if f.overdue() {
			return
		}
		if time.Since(o.moved) < f.timing.suspect || time.Since(sampled) < f.timing.period {
			continue
		}

		sampled = time.Now()
		t, err := f.cache.sample(ctx, o.progress)
		switch {
		case errors.Is(err, errAhead):
			f.report(ctx, err)
			return
		case err != nil:
			f.report(ctx, err)
		case t == nil || f.awaitMove(ctx, o, t):
			f.endWait()
		default:
			return
		}
	}
}

func (f *Follower) overdue() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.wait != nil && f.wait.overdue && !f.wait.excused
}

// awaitMove reports whether the cache reaches t, or at least moves. If not, its watch is
// silent, and the leader gives way.
func (f *Follower) awaitMove(ctx context.Context, o *observer, t target) bool {
	began, moved, limit := time.Now(), o.moved, f.timing.late
	r := f.newReviver(f.timing.report)
	if f.cache.feed != nil {
		limit += 2 * f.timing.report // The new watch may be late too.
	}
	for {
		missing := t.missing(f.cache, o.look())
		if missing == "" || o.moved != moved {
			return true
		}
		silent := fmt.Errorf("its watch is silent, and it still lacks %s", missing)
		f.explain(ctx, silent)
		//mutant:false A silent watch is acted on.
		if time.Since(began) >= limit {
			// Without an elector the next step is an exit, so give a backoff its time.
			if !f.followsOutage(ctx) || termcheck.From(ctx) != nil {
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
