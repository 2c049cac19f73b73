package cachesync

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/internal/alarm"
)

// This file has the two ways to ask the server what a cache should hold.

const (
	minPage        = 250
	maxPages       = 20 // so that a client's rate limit cannot make a list take minutes
	requestTimeout = 30 * time.Second

	// The server sends a bookmark 2s before a watch times out, and none on a shorter one.
	replaySeconds = 3
	replayTimeout = (replaySeconds + 1) * time.Second
)

// A listError is the server's refusal, or failure, to list a type.
type listError struct{ error }

func (e listError) Error() string { return "it cannot be listed: " + e.error.Error() }
func (e listError) Unwrap() error { return e.error }

// Terminal hides a terminal cause: a later list may succeed.
func (listError) Terminal() bool { return false }

func isListError(err error) bool {
	return errors.As(err, new(listError))
}

// A listing is a list in progress. It keeps only keys and versions.
type listing struct {
	client    cache.ListerWithContext
	version   version
	objects   map[string]state
	unordered bool // some version is not a number
	next      string
}

// list reads up to limit objects, in as many pages as the server cuts them into.
// Without a resourceVersion, they are of its latest state.
func (c *Cache) list(ctx context.Context, limit int) (*listing, error) {
	l := &listing{client: c.client, objects: map[string]state{}}
	err := l.read(ctx, limit)
	for err == nil && l.next != "" && limit > 1 && len(l.objects) < limit {
		err = l.read(ctx, limit-len(l.objects))
	}
	return l, err
}

// listAll reads every page.
func (c *Cache) listAll(ctx context.Context) (*listing, error) {
	l, err := c.list(ctx, c.small)
	if err != nil {
		return nil, err
	}
	return l, l.finish(ctx, c.size())
}

// finish reads the pages that are left, of about size objects in all.
func (l *listing) finish(ctx context.Context, size int) error {
	for l.next != "" {
		if err := l.read(ctx, max(minPage, size/maxPages)); err != nil {
			return err
		}
	}
	return nil
}

func (l *listing) read(ctx context.Context, limit int) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	page, err := l.client.ListWithContext(ctx, metav1.ListOptions{Limit: int64(limit), Continue: l.next})
	if err != nil {
		return listError{err}
	}
	header, err := meta.ListAccessor(page)
	if err != nil {
		return listError{err}
	}
	l.version, l.next = version(header.GetResourceVersion()), header.GetContinue()
	l.unordered = l.unordered || !l.version.isNumber()
	return meta.EachListItem(page, func(item runtime.Object) error {
		key, err := cache.MetaNamespaceKeyFunc(item)
		v := versionOf(item)
		l.objects[key], l.unordered = state{exists: true, version: v}, l.unordered || !l.version.reached(v)
		return err
	})
}

// confirmAhead asks for a version that is later than the server's. A real server waits
// for it, and a fake whose versions have no order answers at once with an earlier one.
func (c *Cache) confirmAhead(ctx context.Context, v version) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	page, err := c.client.ListWithContext(ctx, metav1.ListOptions{
		Limit: 1, ResourceVersion: string(v), ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
	})
	if err != nil {
		return true
	}
	header, err := meta.ListAccessor(page)
	return err == nil && version(header.GetResourceVersion()).reached(v)
}

// A history is what a second watch showed.
type history struct {
	from     version
	events   []event
	end      version // of the last event or bookmark
	bookmark bool    // there was one
	err      error   // with which the server refused or ended the watch
	answered bool    // the server ended the watch in good order, so it left nothing out
}

type event struct {
	key string
	state
}

// replay watches from a version, until the server ends the watch or enough returns true.
// If brief is set it takes a silence for the end. There is always a list to fall back on,
// so an error only cuts the history short.
func (c *Cache) replay(ctx context.Context, from version, brief bool, enough func(history) bool) history {
	h := history{from: from}
	if !from.isNumber() {
		return h
	}
	ctx, cancel := context.WithTimeout(ctx, replayTimeout)
	defer cancel()
	seconds := int64(replaySeconds)
	w, err := c.client.WatchWithContext(ctx, metav1.ListOptions{
		Watch: true, ResourceVersion: string(from), AllowWatchBookmarks: true, TimeoutSeconds: &seconds,
	})
	if err != nil {
		if ctx.Err() == nil {
			h.err = err
		}
		return h
	}
	defer StopWatch(w, nil)

	// A busy type never falls silent, but then its cache soon passes the list's version.
	silence, opened := alarm.New(alarm.Never), time.Now()
	defer silence.Stop()
	for !enough(h) {
		if brief {
			silence.Set(min(quiet, 2*quiet-time.Since(opened)))
		}
		select {
		case e, open := <-w.ResultChan():
			if !open || e.Type == watch.Error {
				if h.answered = !open && ctx.Err() == nil; open && ctx.Err() == nil {
					h.err = apierrors.FromObject(e.Object)
				}
				return h
			}
			if h.add(e); h.bookmark {
				c.bookmarks.Store(true)
			}
			if brief && time.Since(opened) > 2*quiet {
				return h
			}
		case <-silence.C:
			return h
		case <-ctx.Done():
			return h
		}
	}
	return h
}

func (h *history) add(e watch.Event) {
	v := versionOf(e.Object)
	h.bookmark = h.bookmark || e.Type == watch.Bookmark
	if !v.passed(h.from) {
		if e.Type == watch.Bookmark {
			h.end = latest(h.end, v)
		}
		return
	}
	h.end = latest(h.end, v)
	if key, err := cache.MetaNamespaceKeyFunc(e.Object); err == nil && e.Type != watch.Bookmark {
		h.events = append(h.events, event{key, state{exists: e.Type != watch.Deleted, version: v}})
	}
}

// replayMissed replays what the store may lack. The version of its last event can be
// older than the server's history, where a bookmark's is not.
func (c *Cache) replayMissed(ctx context.Context, p progress, brief bool, enough func(history) bool) history {
	h := c.replay(ctx, p.resume, brief, enough)
	if isExpired(h.err) && p.resume != p.received {
		return c.replay(ctx, p.received, brief, enough)
	}
	return h
}

// StopWatch takes what is left of a watch, since watch.Filter's goroutine would otherwise
// wait for ever to send it. Not every watch closes its channel.
func StopWatch(w watch.Interface, abandon <-chan struct{}) {
	w.Stop()
	limit := alarm.New(quiet)
	defer limit.Stop()
	for open := true; open; {
		select {
		case _, open = <-w.ResultChan():
		case <-limit.C:
			return
		case <-abandon:
			return
		}
	}
}

func isExpired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }
