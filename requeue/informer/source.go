package informer

import (
	"context"
	"fmt"
	"reflect"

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

// A Source is one informer that a queue depends on. [New] and [Watch] make one.
type Source[K comparable] struct {
	name     string
	informer cache.SharedInformer
	client   cache.ListerWatcherWithContext
	cache    *cachesync.Cache // nil for the caller's informer, until it is given to a queue
	keys     func(obj any) ([]K, error)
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
	return Source[K]{name: reflect.TypeFor[L]().String(), informer: informer, client: filtered(client, filters), keys: untyped(keys)}
}

// New is [Watch] with an informer of its own, for objects of the example's type. Keelson
// can restart that informer's watch, and make it list again. So a silent watch or a
// restore of etcd, which would otherwise need a restart, is cured in place.
//
// The caller runs the informer, on every replica. It has the namespace index, and takes
// further ones, handlers and a transform as any other does. If an argument is nil, so
// is the informer, and [NewQueue] refuses the source.
func New[T metav1.Object, L runtime.Object, K comparable](
	example runtime.Object, client Client[L], keys func(T) []K, filters ...func(*metav1.ListOptions),
) (cache.SharedIndexInformer, Source[K]) {
	if example == nil || client == nil || keys == nil {
		return nil, Source[K]{}
	}
	name := cachesync.NameOf(example)
	// Streamed lists are off: their retries ignore the context, and fakes do not serve them.
	informer, owned := cachesync.Own(name, filtered(client, filters), false, func(lw cache.ListerWatcher) cache.SharedIndexInformer {
		return cache.NewSharedIndexInformer(lw, example, 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	})
	return informer, Source[K]{name: name, informer: informer, cache: owned, keys: untyped(keys)}
}

// Self maps an object to its own name.
func Self(obj metav1.Object) []cache.ObjectName {
	return []cache.ObjectName{cache.MetaObjectToName(obj)}
}

func filtered[L runtime.Object](client Client[L], filters []func(*metav1.ListOptions)) cache.ListerWatcherWithContext {
	selected := func(opts metav1.ListOptions) metav1.ListOptions {
		var tweaked metav1.ListOptions
		for _, filter := range filters {
			filter(&tweaked)
		}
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
