// Package cachesync makes sure that a leader's informers are current, and gives up the
// term if they are not.
//
// HasSynced stays true through a partition, a silent watch and a restore of storage.
// So at the start of a term a [Follower] asks the server for a target, and waits for
// the cache to reach it (catchup.go). After that it looks for signs that the cache has
// fallen silent (monitor.go).
package cachesync

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// A Cache is one informer, and a way to ask the server what it should hold. It lasts
// as long as the informer does, through any number of terms.
type Cache struct {
	name      string
	informer  cache.SharedInformer
	client    cache.ListerWatcherWithContext
	feed      *feed // nil if the informer is the caller's
	synced    func() bool
	listener  cache.ResourceEventHandlerRegistration
	small     int         // smallType, except in tests
	bookmarks atomic.Bool // the server has been seen to end a short watch with one

	mu      sync.Mutex
	handled version   // the latest of the events that the store has applied
	events  uint64    // how many there have been
	checked version   // the latest target that the cache reached, or list that filled it
	trusted time.Time // no restore from before this time is left in the cache
}

// Track returns the Cache of an informer that the caller made, and that therefore cannot
// be made to list or watch again. The client must select the same objects as the
// informer's. The name appears in errors and logs.
func Track(name string, informer cache.SharedInformer, client cache.ListerWatcherWithContext) (*Cache, error) {
	c := &Cache{name: name, informer: informer, client: client, small: smallType}
	return c, c.listen()
}

// Own calls build to make an informer on client, and returns it with a Cache that can
// restart its watch and make it list again. With streaming, client-go may get a list
// through a watch.
func Own(
	name string, client cache.ListerWatcherWithContext, streaming bool, build func(cache.ListerWatcher) cache.SharedIndexInformer,
) (cache.SharedIndexInformer, *Cache) {
	c := &Cache{name: name, client: client, small: smallType}
	c.feed = newFeed(client, streaming, c.listed)
	informer := build(c.feed)
	c.informer = informer
	_ = c.listen() // Only an informer that has stopped refuses a handler.
	return informer, c
}

// NameOf names the type of an informer's example object.
func NameOf(example runtime.Object) string {
	if kind := example.GetObjectKind().GroupVersionKind(); kind.Kind != "" {
		return kind.GroupKind().String()
	}
	return fmt.Sprintf("%T", example)
}

// listen adds a handler. An informer calls one only after it has changed the store,
// whereas its LastSyncResourceVersion can be ahead of that.
func (c *Cache) listen() error {
	registration, err := c.informer.AddEventHandlerWithResyncPeriod(cache.ResourceEventHandlerFuncs{
		AddFunc: c.handle, UpdateFunc: func(_, obj any) { c.handle(obj) }, DeleteFunc: c.handle,
	}, 0)
	c.synced = c.informer.HasSynced
	if err == nil {
		c.synced, c.listener = registration.HasSynced, registration
	}
	return err
}

// Untrack removes the handler that [Track] added. The Cache is of no use afterwards.
func (c *Cache) Untrack() error { return c.informer.RemoveEventHandler(c.listener) }

func (c *Cache) handle(obj any) {
	v, received := versionOf(obj), c.received() // A deletion that a list revealed has no version.
	c.mu.Lock()
	defer c.mu.Unlock()
	c.events++
	if c.handled.passed(received) { // Perhaps the informer has listed restored storage.
		c.handled = ""
	}
	c.handled = latest(c.handled, v)
}

// listed notes that a list, which began at the given time, is about to fill the cache.
func (c *Cache) listed(began time.Time, v version) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.handled, c.checked, c.trusted = "", v, began
}

func (c *Cache) received() version { return version(c.informer.LastSyncResourceVersion()) }

// cached returns what the store holds for a key.
func (c *Cache) cached(key string) state {
	obj, exists, _ := c.informer.GetStore().GetByKey(key) // An informer's store has no errors.
	if !exists {
		return state{}
	}
	return state{exists: true, version: versionOf(obj)}
}

// Holds reports whether the store has an object with that key.
func (c *Cache) Holds(key string) bool { return c.cached(key).exists }

// Stopped reports whether the informer has been stopped.
func (c *Cache) Stopped() bool { return c.informer.IsStopped() }

// Synced reports whether the informer has had its first list.
func (c *Cache) Synced() bool { return c.informer.HasSynced() }

// Unlistable reports whether the informer is ours, and its latest list failed.
func (c *Cache) Unlistable() bool { return c.feed != nil && c.feed.status().err != nil }

// Restored makes an informer that is ours list again, unless it has since the
// restore that was seen at the given time.
func (c *Cache) Restored(seen time.Time) {
	if c.feed != nil && c.predates(seen) {
		c.feed.relist(seen)
	}
}

// predates reports whether the cache may hold what a restore, seen at that time, erased.
func (c *Cache) predates(restore time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return restore.After(c.trusted)
}
