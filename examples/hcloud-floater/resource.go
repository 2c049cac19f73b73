package main

import (
	"context"
	"errors"
	"net/netip"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/requeue/informer"
)

const (
	pageSize     = 100 // so many whole objects fit the memory limit
	probeTimeout = 10 * time.Second
)

// A resource is objects of type In, of which the cache keeps digests of type Out.
type resource[L runtime.Object, In, Out informer.Object] struct {
	client   informer.Client[L]
	selector string
	example  In
	digest   func(In) Out
}

func newResource[L runtime.Object, In, Out informer.Object](client informer.Client[L], selector string, example In, digest func(In) Out) resource[L, In, Out] {
	return resource[L, In, Out]{client, selector, example, digest}
}

// probe returns nil if the resource exists, and may be listed and watched.
func (r resource[L, In, Out]) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	// No object has this name, so neither request reads more than an index.
	opts := metav1.ListOptions{FieldSelector: "metadata.name=-", ResourceVersion: "0"}
	if _, err := r.client.List(ctx, opts); err != nil {
		return err
	}
	w, err := r.client.Watch(ctx, opts)
	if err == nil {
		w.Stop()
	}
	return err
}

// A watcher is a view, and the informers that fill it.
type watcher struct {
	view      *view
	informers []cache.SharedIndexInformer
	sources   []informer.Source[netip.Prefix]
	lost      func() // is told when a resource may no longer be readable
}

// join adds an informer for the resource to w, and sets store to its cache.
func (r resource[L, In, Out]) join(w *watcher, store *cache.Indexer, keys func(Out) []netip.Prefix) error {
	i, source := informer.NewWithTransform(r.example, r.client, r.digest, keys, func(opts *metav1.ListOptions) {
		opts.LabelSelector, opts.Limit = r.selector, pageSize
	})
	*store, w.informers, w.sources = i.GetIndexer(), append(w.informers, i), append(w.sources, source)
	return errors.Join(i.AddIndexers(w.view.indexers()), i.SetWatchErrorHandlerWithContext(func(ctx context.Context, reflector *cache.Reflector, err error) {
		if w.lost(); !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) { // The next probe explains those.
			cache.DefaultWatchErrorHandler(ctx, reflector, err)
		}
	}))
}
