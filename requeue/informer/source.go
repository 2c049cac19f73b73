// Package informer feeds a [requeue.Queue] from client-go's shared informers.
//
// Informers run on every replica, so that a standby is warm. But a warm cache can
// be behind: HasSynced stays true through a partition, and the old leader's last
// writes may not have arrived. A queue made here therefore starts each Run by
// waiting until every cache has caught up with the API server.
package informer

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/internal/cachesync"
	"github.com/keelson/keelson/requeue"
)

// A Client lists and watches one type. Typed, dynamic and metadata clients all fit.
type Client[L runtime.Object] interface {
	// List returns the objects that the options select.
	List(context.Context, metav1.ListOptions) (L, error)
	// Watch reports changes to the objects that the options select.
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// A Source is one informer that a queue depends on. [Watch] makes one.
type Source[K comparable] struct {
	informer cache.SharedInformer
	client   cache.ListerWatcherWithContext
	kind     reflect.Type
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
	filtered := func(opts metav1.ListOptions) metav1.ListOptions {
		var tweaked metav1.ListOptions
		for _, filter := range filters {
			filter(&tweaked)
		}
		// Only the selectors: a tweak may also ask for a stale list.
		opts.LabelSelector, opts.FieldSelector = tweaked.LabelSelector, tweaked.FieldSelector
		return opts
	}
	return Source[K]{
		informer: informer, kind: reflect.TypeFor[L](),
		client: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
				return client.List(ctx, filtered(opts))
			},
			WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
				return client.Watch(ctx, filtered(opts))
			},
		},
		keys: func(obj any) ([]K, error) {
			if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
				obj = tombstone.Obj
			}
			typed, ok := obj.(T)
			if !ok {
				return nil, fmt.Errorf("the informer holds %T, and its keys need %v", obj, reflect.TypeFor[T]())
			}
			return keys(typed), nil
		},
	}
}

// Self maps an object to its own name.
func Self(obj metav1.Object) []cache.ObjectName {
	return []cache.ObjectName{cache.MetaObjectToName(obj)}
}

// NewQueue is [requeue.New] with the sources attached. The caller runs the
// informers, on every replica.
//
// The queue's Resync lists the keys of all cached objects. The first in each Run
// lists every source on the server, and waits for its cache to match, deletions
// included. If cfg.Resync is set it is called next, and its keys are added: use
// it for what exists outside Kubernetes.
func NewQueue[K comparable](cfg requeue.Config[K], sources ...Source[K]) (*requeue.Queue[K], error) {
	if len(sources) == 0 {
		return nil, errors.New("informer: NewQueue needs a source")
	}
	for i, s := range sources {
		if s.informer == nil {
			return nil, fmt.Errorf("informer: source %d needs an informer, a client and a function for its keys", i)
		}
	}
	f := &feed[K]{sources: sources, more: cfg.Resync}
	cfg.Resync = f.resync
	var err error
	if f.queue, err = requeue.New(cfg); err != nil {
		return nil, err
	}
	for _, s := range sources {
		if _, err := s.informer.AddEventHandler(f.handler(s)); err != nil {
			return nil, fmt.Errorf("informer: source of %v: %w", s.kind, err)
		}
	}
	return f.queue, nil
}

// A feed connects one queue with its sources.
type feed[K comparable] struct {
	queue   *requeue.Queue[K]
	sources []Source[K]
	more    func(context.Context) ([]K, error)
}

func (f *feed[K]) handler(s Source[K]) cache.ResourceEventHandler {
	add := func(obj any) {
		keys, _ := s.keys(obj) // Resync reports a wrong type.
		for _, key := range keys {
			f.queue.Add(key)
		}
	}
	return cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(obj any, initial bool) {
			if !initial { // Resync lists those, in the slower lane.
				add(obj)
			}
		},
		UpdateFunc: func(before, after any) {
			if !unchanged(before, after) {
				add(before)
				add(after)
			}
		},
		DeleteFunc: add,
	}
}

// unchanged recognises an informer's own resync or relist.
func unchanged(before, after any) bool {
	x, okX := before.(metav1.Object)
	y, okY := after.(metav1.Object)
	return okX && okY && x.GetResourceVersion() != "" && x.GetResourceVersion() == y.GetResourceVersion()
}

func (f *feed[K]) resync(ctx context.Context) (keys []K, err error) {
	if f.queue.Status().Synced.IsZero() {
		g, ctx := errgroup.WithContext(ctx)
		for _, s := range f.sources {
			g.Go(func() error { return s.name(cachesync.Wait(ctx, s.informer, s.client)) })
		}
		if err := g.Wait(); err != nil {
			return nil, err
		}
	}
	for _, s := range f.sources {
		for _, obj := range s.informer.GetStore().List() {
			mapped, err := s.keys(obj)
			if err != nil {
				return nil, s.name(err)
			}
			keys = append(keys, mapped...)
		}
	}
	if f.more == nil {
		return keys, nil
	}
	more, err := f.more(ctx)
	return append(keys, more...), err
}

func (s Source[K]) name(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("source of %v: %w", s.kind, err)
}
