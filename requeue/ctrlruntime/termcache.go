package ctrlruntime

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A termCache removes the event handlers added through it when its term ends.
// Controller-runtime never removes one, so each term would leak them all.
type termCache struct {
	*gatedCache
	warming bool // it belongs to a call of Setup at start-up, which has no gate

	mu       sync.Mutex
	removals []func()
	closed   bool
}

func (c *termCache) WaitForCacheSync(ctx context.Context) bool {
	if c.warming {
		return startupCache{c.gatedCache}.WaitForCacheSync(ctx)
	}
	return c.gatedCache.WaitForCacheSync(ctx)
}

// IndexField accepts an index that an earlier call of Setup added. It asks the informer
// each time, because that may have been removed since.
func (c *termCache) IndexField(ctx context.Context, obj client.Object, field string, extract client.IndexerFunc) error {
	err := c.gatedCache.IndexField(ctx, obj, field, extract)
	if err != nil && strings.Contains(err.Error(), "indexer conflict") { // client-go gives it no type.
		return nil
	}
	return err
}

func (c *termCache) GetInformer(ctx context.Context, obj client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	if c.warming {
		c.informers.whileListable(ctx, c.informers.keyOf(obj), func(ctx context.Context) { _, _ = c.Cache.GetInformer(ctx, obj, opts...) })
		opts = withoutBlocking(opts)
	}
	return c.wrap(c.gatedCache.GetInformer(ctx, obj, opts...))
}

func (c *termCache) GetInformerForKind(ctx context.Context, kind schema.GroupVersionKind, opts ...cache.InformerGetOption) (cache.Informer, error) {
	if c.warming {
		c.informers.whileListable(ctx, typeKey{kind, typed}, func(ctx context.Context) { _, _ = c.Cache.GetInformerForKind(ctx, kind, opts...) })
		opts = withoutBlocking(opts)
	}
	return c.wrap(c.gatedCache.GetInformerForKind(ctx, kind, opts...))
}

func (c *termCache) wrap(informer cache.Informer, err error) (cache.Informer, error) {
	if err != nil {
		return nil, err
	}
	return termInformer{informer, c}, nil
}

func (c *termCache) close() {
	c.mu.Lock()
	removals := c.removals
	c.removals, c.closed = nil, true
	c.mu.Unlock()
	for _, remove := range removals {
		remove()
	}
}

type (
	eventHandler = toolscache.ResourceEventHandler
	registration = toolscache.ResourceEventHandlerRegistration
)

type termInformer struct {
	cache.Informer
	cache *termCache
}

func (i termInformer) AddEventHandler(h eventHandler) (registration, error) {
	return i.keep(i.Informer.AddEventHandler(h))
}

func (i termInformer) AddEventHandlerWithResyncPeriod(h eventHandler, period time.Duration) (registration, error) {
	return i.keep(i.Informer.AddEventHandlerWithResyncPeriod(h, period))
}

func (i termInformer) AddEventHandlerWithOptions(h eventHandler, options toolscache.HandlerOptions) (registration, error) {
	return i.keep(i.Informer.AddEventHandlerWithOptions(h, options))
}

func (i termInformer) keep(r registration, err error) (registration, error) {
	if err != nil {
		return nil, err
	}
	remove := func() { _ = i.RemoveEventHandler(r) } // It fails only for a registration that is not its own.
	i.cache.mu.Lock()
	closed := i.cache.closed
	if !closed {
		i.cache.removals = append(i.cache.removals, remove)
	}
	i.cache.mu.Unlock()
	if closed {
		remove()
		return nil, errors.New("ctrlruntime: this cache's term is over")
	}
	return r, nil
}
