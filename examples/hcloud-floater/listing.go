package main

import (
	"context"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

// A listing is the latest list of one kind of thing at Hetzner. All addresses
// share it, so that their number does not change the number of requests.
type listing[K comparable, V any] struct {
	fetch  func(context.Context) (map[K]V, error)
	limit  time.Duration // the longest wait between lists for something that is missing
	flight singleflight.Group

	mu     sync.Mutex
	items  map[K]V
	listed time.Time // when that list was asked for
	misses map[K]miss
	wrong  bool // an item of that list has proved to be gone
}

// A miss spans the look-ups of something that is not listed.
type miss struct{ first, last time.Time }

// A finding is the result of a look-up.
type finding[V any] struct {
	value  V
	found  bool
	listed time.Time
	retry  time.Duration // if not found, when looking again may find it
}

func (l *listing[K, V]) refresh(ctx context.Context) error {
	started := time.Now()
	items, err := l.fetch(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil && !started.Before(l.listed) {
		l.items, l.listed, l.wrong = items, started, false
		maps.DeleteFunc(l.misses, func(key K, m miss) bool {
			_, found := items[key]
			return found || started.Sub(m.last) > l.limit+10*maxBackoff
		})
	}
	return err
}

// find makes no request for something that is listed. For something that is not,
// it lists again, and less often the longer that has been so.
func (l *listing[K, V]) find(ctx context.Context, key K) (finding[V], error) {
	f, stale := l.look(key)
	if !stale {
		return f, nil
	}
	err := l.share(ctx)
	f, _ = l.look(key)
	return f, err
}

// since looks something up in a list that was asked for at t or later.
func (l *listing[K, V]) since(ctx context.Context, key K, t time.Time) (value V, found bool, err error) {
	for err == nil {
		l.mu.Lock()
		item, listed := l.items[key]
		fresh := !l.listed.Before(t)
		l.mu.Unlock()
		if fresh {
			return item, listed, nil
		}
		err = l.share(ctx) // The list that it joins may have begun too early.
	}
	return value, false, err
}

// share is refresh, but joins one that is under way.
func (l *listing[K, V]) share(ctx context.Context) error {
	select {
	case result := <-l.flight.DoChan("", func() (any, error) { return nil, l.refresh(ctx) }):
		return result.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *listing[K, V]) look(key K) (f finding[V], stale bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f.listed = l.listed
	if f.value, f.found = l.items[key]; f.found {
		return f, false
	}
	now := time.Now()
	m, known := l.misses[key]
	if m.last = now; !known {
		m.first = now
	}
	if l.misses == nil {
		l.misses = map[K]miss{}
	}
	l.misses[key] = m
	missing := now.Sub(m.first)
	f.retry = min(max(missing, time.Second), l.limit)
	return f, l.wrong || now.Sub(l.listed) >= min(max(missing/2, time.Second), l.limit)
}

// drop forgets something that has proved to be gone, unless a newer list has replaced it. Only the
// next list can say that nothing has.
func (l *listing[K, V]) drop(key K, isGone func(V) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if item, listed := l.items[key]; listed && isGone(item) {
		delete(l.items, key)
		l.wrong = true
	}
}

// pages is how many requests the next list is likely to take.
func (l *listing[K, V]) pages() int {
	const perPage = 50
	l.mu.Lock()
	defer l.mu.Unlock()
	return 1 + max(len(l.items)-1, 0)/perPage
}

// age reports false if nothing has been listed yet.
func (l *listing[K, V]) age() (time.Duration, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(l.listed), !l.listed.IsZero()
}
