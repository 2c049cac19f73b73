// Package cachesync waits until an informer's cache has caught up with the server.
//
// HasSynced stays true through a partition, and a quiet type's cache learns the
// server's version only from a bookmark, about once a minute. So the cache is
// compared with a list instead.
package cachesync

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/internal/alarm"
)

const (
	pageSize       = 250 // keeps the list from doubling the process's memory
	requestTimeout = 30 * time.Second
	timeout        = 10 * time.Second      // then say what is missing, and start again
	replayQuiet    = 50 * time.Millisecond // the silence that ends a replay of history
)

// Wait returns nil once the informer's cache is no older than this call. The
// client must select the same objects as the informer's.
func Wait(ctx context.Context, informer cache.SharedInformer, client cache.ListerWatcherWithContext) error {
	var (
		store  = informer.GetStore()
		listed snapshot
		missed []uint64
	)
	g, groupCtx := errgroup.WithContext(ctx)
	g.Go(func() (err error) {
		listed, err = list(groupCtx, client)
		return err
	})
	g.Go(func() error {
		missed = replay(groupCtx, client, store.LastStoreSyncResourceVersion())
		return nil
	})
	if err := g.Wait(); err != nil {
		return err
	}
	for _, version := range missed {
		if version <= listed.version {
			listed.lastEvent = max(listed.lastEvent, version)
		}
	}

	for start := time.Now(); ; {
		missing := "its first list"
		if informer.HasSynced() {
			missing = listed.firstMissing(store)
		}
		waited := time.Since(start)
		switch {
		case missing == "":
			return nil
		case waited >= timeout:
			return fmt.Errorf("after %v the cache still lacks %s: its watch is behind, it is not running, or its filter differs", timeout, missing)
		}
		if !alarm.Sleep(ctx, max(waited/10, 2*time.Millisecond)) {
			return ctx.Err()
		}
	}
}

// A snapshot is the server's state at one version.
type snapshot struct {
	version   uint64
	objects   map[string]uint64 // each one's version, by its key in a store
	unseen    map[string]uint64 // those that the cache has yet to be seen to reach
	lastEvent uint64            // the last one up to version that the cache had missed
}

func list(ctx context.Context, client cache.ListerWithContext) (snapshot, error) {
	s := snapshot{objects: map[string]uint64{}}
	// Without a resourceVersion, the server answers from its latest state.
	for opts := (metav1.ListOptions{Limit: pageSize}); ; {
		pageCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		page, err := client.ListWithContext(pageCtx, opts)
		cancel()
		if err != nil {
			return s, fmt.Errorf("list, to see whether the cache is current: %w", err)
		}
		header, err := meta.ListAccessor(page)
		if err != nil {
			return s, err
		}
		if err := meta.EachListItem(page, func(item runtime.Object) error {
			key, err := cache.MetaNamespaceKeyFunc(item)
			s.objects[key] = versionOf(item)
			return err
		}); err != nil {
			return s, err
		}
		if opts.Continue = header.GetContinue(); opts.Continue == "" {
			s.version, s.unseen = parse(header.GetResourceVersion()), maps.Clone(s.objects)
			return s, nil
		}
	}
}

// replay returns the versions of the events that followed since. An object that
// came and went in that time is in neither the list nor the cache, yet a cache
// that is behind is about to show it.
//
// Nothing marks the end of the history, so this takes a silence for it. It only
// adds to the comparison with the list, and so an error is no reason to stop.
func replay(ctx context.Context, client cache.WatcherWithContext, since string) (versions []uint64) {
	if parse(since) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	w, err := client.WatchWithContext(ctx, metav1.ListOptions{Watch: true, ResourceVersion: since})
	if err != nil {
		return nil
	}
	defer w.Stop()

	// A busy type never falls silent, but then its cache soon passes the list's version.
	limit, quiet := alarm.New(2*replayQuiet), alarm.New(replayQuiet)
	defer limit.Stop()
	defer quiet.Stop()
	for {
		select {
		case event, open := <-w.ResultChan():
			if !open || event.Type == watch.Error {
				return versions
			}
			if event.Type != watch.Bookmark {
				versions = append(versions, versionOf(event.Object))
			}
			quiet.Set(replayQuiet)
		case <-quiet.C:
			return versions
		case <-limit.C:
			return versions
		}
	}
}

// firstMissing names something that shows the store to be older than the snapshot.
func (s *snapshot) firstMissing(store cache.Store) string {
	reached := parse(store.LastStoreSyncResourceVersion())
	if reached != 0 && reached >= s.version {
		return ""
	}
	cached := func(key string) (version uint64, exists bool) {
		obj, exists, _ := store.GetByKey(key) // An informer's store has no errors.
		if object, ok := obj.(runtime.Object); ok {
			version = versionOf(object)
		}
		return version, exists
	}
	for key, want := range s.unseen {
		// Events arrive in order, so one that the store has passed has been applied.
		if have, exists := cached(key); (!exists || have < want) && (reached == 0 || reached < want) {
			return fmt.Sprintf("version %d of %q", want, key)
		}
		delete(s.unseen, key)
	}
	for _, key := range store.ListKeys() {
		if _, listed := s.objects[key]; listed {
			continue
		}
		if have, exists := cached(key); exists && have <= s.version {
			return fmt.Sprintf("the deletion of %q", key)
		}
	}
	if reached < s.lastEvent {
		return fmt.Sprintf("the events up to version %d", s.lastEvent)
	}
	return ""
}

func versionOf(obj runtime.Object) uint64 {
	accessor, err := meta.Accessor(obj)
	if err != nil {
		return 0
	}
	return parse(accessor.GetResourceVersion())
}

// parse gives 0 for what is not a number, as with a fake clientset. Then only the
// presence of objects is compared.
func parse(version string) uint64 {
	n, _ := strconv.ParseUint(version, 10, 64)
	return n
}
