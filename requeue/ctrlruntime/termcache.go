package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keelson/keelson/internal/cachesync"
)

type newInformerFunc = func(toolscache.ListerWatcher, runtime.Object, time.Duration, toolscache.Indexers) toolscache.SharedIndexInformer

// informers are all those of the manager's cache, also the ones that only a
// client's Get has started, each with the list that fills it.
type informers struct {
	mu  sync.Mutex
	all []trackedInformer
}

type trackedInformer struct {
	toolscache.SharedIndexInformer
	client  toolscache.ListerWatcherWithContext
	kind    string
	skipped *atomic.Bool // it cannot be listed, so nothing waits for it
}

func (s *informers) track(next newInformerFunc) newInformerFunc {
	if next == nil {
		next = toolscache.NewSharedIndexInformer
	}
	return func(lw toolscache.ListerWatcher, obj runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		source := toolscache.ToListerWatcherWithContext(lw)
		informer := next(&toolscache.ListWatch{
			WatchFuncWithContext: source.WatchWithContext,
			ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
				if opts.ResourceVersion == "0" { // An informer that starts during a term must not start stale.
					opts.ResourceVersion = ""
				}
				return source.ListWithContext(ctx, opts)
			},
		}, obj, resync, indexers)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.all = append(s.all, trackedInformer{informer, source, fmt.Sprintf("%T", obj), new(atomic.Bool)})
		return informer
	}
}

func (s *informers) running() []trackedInformer {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = slices.DeleteFunc(s.all, trackedInformer.IsStopped)
	return slices.Clone(s.all)
}

func (s *informers) catchUp(ctx context.Context) error {
	g, ctx := errgroup.WithContext(ctx)
	for _, informer := range s.running() {
		g.Go(func() error {
			err := cachesync.Wait(ctx, informer, informer.client)
			// A type that has been removed, or could never be read, will not catch up.
			informer.skipped.Store(apierrors.IsNotFound(err) || apierrors.IsForbidden(err) && !informer.HasSynced())
			if err == nil || informer.skipped.Load() {
				return nil
			}
			return fmt.Errorf("%s: %w", informer.kind, err)
		})
	}
	return g.Wait()
}

// indexes are those that Setup has added. An informer refuses one a second time.
type indexes struct{ added sync.Map }

type indexKey struct {
	goType reflect.Type
	kind   schema.GroupVersionKind // tells unstructured types apart
	field  string
}

// A termCache removes the event handlers added through it when its term ends.
// Controller-runtime never removes one, so each term would leak them all.
type termCache struct {
	cache.Cache
	indexes   *indexes
	informers *informers

	mu       sync.Mutex
	removals []func()
	closed   bool
}

// WaitForCacheSync leaves out the informers that cannot sync. Every source calls
// it, so one optional Get that was forbidden would stop all later terms.
func (c *termCache) WaitForCacheSync(ctx context.Context) bool {
	var synced []toolscache.InformerSynced
	for _, informer := range c.informers.running() {
		synced = append(synced, func() bool { return informer.skipped.Load() || informer.HasSynced() || informer.IsStopped() })
	}
	return toolscache.WaitForCacheSync(ctx.Done(), synced...)
}

func (c *termCache) IndexField(ctx context.Context, obj client.Object, field string, extract client.IndexerFunc) error {
	key := indexKey{reflect.TypeOf(obj), obj.GetObjectKind().GroupVersionKind(), field}
	if _, added := c.indexes.added.Load(key); added {
		return nil
	}
	if err := c.Cache.IndexField(ctx, obj, field, extract); err != nil {
		return err
	}
	c.indexes.added.Store(key, true)
	return nil
}

func (c *termCache) GetInformer(ctx context.Context, obj client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	return c.wrap(c.Cache.GetInformer(ctx, obj, opts...))
}

func (c *termCache) GetInformerForKind(ctx context.Context, kind schema.GroupVersionKind, opts ...cache.InformerGetOption) (cache.Informer, error) {
	return c.wrap(c.Cache.GetInformerForKind(ctx, kind, opts...))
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
	handler      = toolscache.ResourceEventHandler
	registration = toolscache.ResourceEventHandlerRegistration
)

type termInformer struct {
	cache.Informer
	cache *termCache
}

func (i termInformer) AddEventHandler(h handler) (registration, error) {
	return i.keep(i.Informer.AddEventHandler(h))
}

func (i termInformer) AddEventHandlerWithResyncPeriod(h handler, period time.Duration) (registration, error) {
	return i.keep(i.Informer.AddEventHandlerWithResyncPeriod(h, period))
}

func (i termInformer) AddEventHandlerWithOptions(h handler, options toolscache.HandlerOptions) (registration, error) {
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
