package informer

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/internal/cachesync"
)

// A Client lists and watches one type. Typed, dynamic and metadata clients all fit.
type Client[L runtime.Object] interface {
	// List returns the objects that the options select.
	List(context.Context, metav1.ListOptions) (L, error)
	// Watch reports changes to the objects that the options select.
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// A Source is one informer that a queue depends on. [New], [NewWithTransform] and [Watch]
// make one. Copies of a Source are the same source.
type Source[K comparable] struct {
	name     string
	informer cache.SharedInformer
	client   cache.ListerWatcherWithContext
	cache    *cachesync.Cache // nil for the caller's informer, until it is given to a queue
	holds    reflect.Type     // what the informer holds, as far as we know
	keys     func(obj any) ([]K, error)
	wakes    func(before, after any) bool      // nil lets every update pass
	asCached func(metav1.Object) metav1.Object // nil without a transform of ours
	handlers *handlers[K]
	err      error // why NewQueue must refuse it
}

// Watch returns a source whose every object, when added, changed or deleted,
// queues the keys that it maps to. An update queues those of both its versions.
// For a cache that reconciles only read, return none. Keys must not block.
//
// The client and the filters must select the same objects as the informer: the
// same namespace, and the same functions as were given to WithTweakListOptions.
// A transform on the informer must keep the resourceVersion.
func Watch[T metav1.Object, L runtime.Object, K comparable](
	informer cache.SharedInformer, client Client[L], keys func(T) []K, filters ...func(*metav1.ListOptions),
) Source[K] {
	if informer == nil || client == nil || keys == nil {
		return Source[K]{}
	}
	return Source[K]{
		name: reflect.TypeFor[L]().String(), informer: informer, client: filtered(client, filters),
		holds: reflect.TypeFor[T](), keys: untyped(keys), handlers: &handlers[K]{},
	}
}

// New is [Watch] with an informer of its own, for objects of the example's type. Keelson
// can restart that informer's watch, and make it list again. So a silent watch or a
// restore of etcd, which would otherwise need a restart, is cured in place.
//
// The caller runs the informer on every replica, as with [Start]. It has the namespace
// index, and takes further ones and handlers as any other does. If an argument is nil,
// so is the informer, and [NewQueue] refuses the source.
func New[T metav1.Object, L runtime.Object, K comparable](
	example runtime.Object, client Client[L], keys func(T) []K, filters ...func(*metav1.ListOptions),
) (cache.SharedIndexInformer, Source[K]) {
	if example == nil || client == nil || keys == nil {
		return nil, Source[K]{}
	}
	informer, s := own(cachesync.NameOf(example), example, filtered(client, filters), keys)
	s.holds = reflect.TypeFor[T]() // The caller may yet set a transform.
	return informer, s
}

// noResync is not 0, with which client-go v0.34 waits on a global channel, and so stops
// the clock of a testing/synctest bubble.
const noResync = 100 * 365 * 24 * time.Hour

// own makes an informer that accepts objects of the example's type, or with nil of any.
func own[T metav1.Object, K comparable](name string, example runtime.Object, client cache.ListerWatcherWithContext, keys func(T) []K) (cache.SharedIndexInformer, Source[K]) {
	// Streamed lists are off: their retries ignore the context, and fakes do not serve them.
	informer, owned := cachesync.Own(name, client, false, func(lw cache.ListerWatcher) cache.SharedIndexInformer {
		return cache.NewSharedIndexInformerWithOptions(lw, example, cache.SharedIndexInformerOptions{
			ObjectDescription: name, ResyncPeriod: noResync, Indexers: cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc},
		})
	})
	return informer, Source[K]{name: name, informer: informer, cache: owned, keys: untyped(keys), handlers: &handlers[K]{}}
}

// Start runs informers until ctx ends or stop is called. Stop waits for them.
func Start(ctx context.Context, informers ...cache.SharedIndexInformer) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, informer := range informers {
		running.Go(func() { informer.RunWithContext(ctx) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// Self maps an object to its own name.
func Self(obj metav1.Object) []cache.ObjectName {
	return []cache.ObjectName{cache.MetaObjectToName(obj)}
}

func filtered[L runtime.Object](client Client[L], filters []func(*metav1.ListOptions)) cache.ListerWatcherWithContext {
	selected := func(opts metav1.ListOptions) metav1.ListOptions {
		tweaked := apply(filters)
		// Only the selectors: a tweak may also ask for a stale list.
		opts.LabelSelector, opts.FieldSelector = tweaked.LabelSelector, tweaked.FieldSelector
		return opts
	}
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			return client.List(ctx, selected(opts))
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			return client.Watch(ctx, selected(opts))
		},
	}
}

func apply(filters []func(*metav1.ListOptions)) (opts metav1.ListOptions) {
	for _, filter := range filters {
		filter(&opts)
	}
	return opts
}

func untyped[T metav1.Object, K comparable](keys func(T) []K) func(obj any) ([]K, error) {
	return func(obj any) ([]K, error) {
		if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
			obj = tombstone.Obj
		}
		typed, ok := obj.(T)
		if !ok {
			return nil, fmt.Errorf("the informer holds %T, and its keys need %v", obj, reflect.TypeFor[T]())
		}
		return keys(typed), nil
	}
}
