package cachesync

import (
	"context"
	"errors"
	"fmt"
	"maps"
)

// smallType is the most objects that are compared with a list. That takes tens of
// milliseconds, where the bookmark that spares a list comes after a second or two.
const smallType = 1250

var errRestored = errors.New("storage was restored")

func (c *Cache) size() int { return len(c.informer.GetStore().ListKeys()) }

// probe returns a target that is no older than this call. The progress must be from
// before it. With byEquality, it trusts no version that the cache has.
func (c *Cache) probe(ctx context.Context, p progress, byEquality bool) (target, version, error) {
	ctx, cancel := context.WithCancel(ctx)
	size, limit := c.size(), 1
	recent := make(chan history, 1)
	if size <= c.small {
		limit = c.small
		go func() {
			defer close(recent)
			recent <- c.replayMissed(ctx, p, true, func(history) bool { return false })
		}()
	} else {
		close(recent)
	}
	defer func() {
		cancel()
		<-recent
	}()

	l, err := c.list(ctx, limit)
	if err == nil {
		err = c.checkNotAhead(ctx, p, l)
	}
	if err != nil {
		return nil, "", err
	}
	if byEquality || l.unordered || !l.version.reached(p.received) {
		err := l.finish(ctx, size)
		return newEqualTarget(c, l.objects), l.version, err
	}

	t := &versionTarget{version: l.version, unseen: map[string]state{}}
	missed := <-recent
	if size > c.small || l.next != "" {
		if p.resume == t.version {
			t.lastEvent = t.version
			return t, t.version, nil
		}
		// A bookmark, or any event from the list's version on, ends what the cache missed.
		missed = c.replayMissed(ctx, p, false, func(h history) bool { return h.end.reached(t.version) })
		//mutant:true A replay counts only if it reached the server's version.
		if missed.end.reached(t.version) {
			t.add(missed)
			return t, t.version, nil
		}
	}
	err = l.finish(ctx, size)
	t.add(missed)
	t.all = l.objects
	maps.Copy(t.unseen, l.objects)
	return t, t.version, err
}

// A sample is what the server says of a cache that has been quiet for a while.
type sample struct {
	target   target // nil if the server has nothing newer
	err      error
	watchErr error // why a second watch failed, if it did
	listed   bool  // the whole type was listed
}

// sample makes two requests, unless it has to list a large type. It does that if its own
// watch fails too, or is inconclusive and thorough is set.
func (c *Cache) sample(ctx context.Context, p progress, thorough bool, lists *pace) sample {
	h := c.replay(ctx, p.received, false, func(h history) bool { return h.end != "" })
	if len(h.events) > 0 {
		t := &versionTarget{version: h.end, unseen: map[string]state{}}
		t.add(h)
		return sample{target: t}
	}
	limit := c.small
	// From a server that sends bookmarks, a watch without one has delivered nothing at all.
	if h.bookmark || h.answered && !thorough && !c.bookmarks.Load() && c.size() > c.small {
		limit = 1 // Only to see that the type can be listed, and its version has not fallen.
	}
	//mutant:skip A late watch does not bring two lists closer together.
	lists.wait(ctx)
	t, err := c.listTarget(ctx, p, limit)
	return sample{target: t, err: err, watchErr: h.err, listed: t != nil}
}

func (c *Cache) listTarget(ctx context.Context, p progress, limit int) (target, error) {
	l, err := c.list(ctx, limit)
	if err == nil {
		err = c.checkNotAhead(ctx, p, l)
	}
	if err != nil || limit == 1 {
		return nil, err
	}
	if err := l.finish(ctx, c.size()); err != nil {
		return nil, err
	}
	if l.unordered || !l.version.reached(p.received) {
		return newEqualTarget(c, l.objects), nil
	}
	return &versionTarget{version: l.version, all: l.objects, unseen: maps.Clone(l.objects)}, nil
}

func (c *Cache) checkNotAhead(ctx context.Context, p progress, l *listing) error {
	//mutant:false A cache that is ahead of the server is stale.
	if p.received.passed(l.version) && !l.unordered && (c.feed != nil || c.confirmAhead(ctx, p.received)) {
		return fmt.Errorf("%w: its version is %s, and the server's only %s", errRestored, p.received, l.version)
	}
	return nil
}
