package main

import (
	"cmp"
	"context"
	"net/netip"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/examples/internal/caches"
	"github.com/keelson/keelson/requeue/informer"
)

const (
	pageSize     = 100
	listTimeout  = time.Minute
	probeTimeout = 10 * time.Second
)

type object interface {
	metav1.Object
	runtime.Object
}

// A resource lists and watches objects of type In, and keeps digests of type Out.
type resource[In, Out object] struct {
	list     func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch    func(context.Context, metav1.ListOptions) (watch.Interface, error)
	example  In
	selector string
	digest   func(In) Out
}

func newResource[L runtime.Object, In, Out object](client informer.Client[L], selector string, example In, digest func(In) Out) *resource[In, Out] {
	return &resource[In, Out]{
		list: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			return client.List(ctx, opts)
		},
		watch: client.Watch, example: example, selector: selector, digest: digest,
	}
}

// A page is a list of digests. Its parameter names them in errors.
type page[Out object] struct{ internalversion.List }

// List returns one page. The queue's check of the cache gives each call a deadline,
// which a large cluster's whole list would never meet.
func (r *resource[In, Out]) List(ctx context.Context, opts metav1.ListOptions) (*page[Out], error) {
	p := &page[Out]{}
	if err := r.extend(ctx, p, opts); err != nil {
		return nil, err
	}
	return p, nil
}

// listAll returns everything, whatever was asked for, and reads it in small pages.
// An informer would otherwise get every whole object in one reply. A list that
// expires half-way is an error.
func (r *resource[In, Out]) listAll(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	p := &page[Out]{}
	for more := true; more; more = p.Continue != "" {
		if err := r.extend(ctx, p, metav1.ListOptions{Continue: p.Continue}); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// extend adds the page that opts asks for, of at most pageSize objects.
func (r *resource[In, Out]) extend(ctx context.Context, p *page[Out], opts metav1.ListOptions) error {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	opts.LabelSelector, opts.Limit = r.selector, min(cmp.Or(opts.Limit, pageSize), pageSize)
	list, err := r.list(ctx, opts)
	if err != nil {
		return err
	}
	position, err := meta.ListAccessor(list)
	if err != nil {
		return err
	}
	p.ResourceVersion, p.Continue = position.GetResourceVersion(), position.GetContinue()
	return meta.EachListItem(list, func(item runtime.Object) error {
		if whole, ok := item.(In); ok {
			p.Items = append(p.Items, r.digest(whole))
		}
		return nil
	})
}

func (r *resource[In, Out]) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	opts.LabelSelector = r.selector
	return r.watch(ctx, opts)
}

// probe returns nil if the resource exists, and may be listed and watched.
func (r *resource[In, Out]) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	// No object has this name, so neither request reads more than an index.
	opts := metav1.ListOptions{FieldSelector: "metadata.name=-", ResourceVersion: "0"}
	if _, err := r.list(ctx, opts); err != nil {
		return err
	}
	w, err := r.watch(ctx, opts)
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
func (r *resource[In, Out]) join(w *watcher, store *cache.Indexer, keys func(Out) []netip.Prefix) error {
	i := caches.NewInformer(&cache.ListWatch{ListWithContextFunc: r.listAll, WatchFuncWithContext: r.Watch}, r.example, w.view.indexers())
	*store = i.GetIndexer()
	w.informers, w.sources = append(w.informers, i), append(w.sources, informer.Watch(i, r, keys))

	if err := i.SetTransform(func(obj any) (any, error) {
		if whole, ok := obj.(In); ok {
			return r.digest(whole), nil
		}
		return obj, nil
	}); err != nil {
		return err
	}
	return i.SetWatchErrorHandlerWithContext(func(ctx context.Context, reflector *cache.Reflector, err error) {
		if w.lost(); !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) { // The next probe explains those.
			cache.DefaultWatchErrorHandler(ctx, reflector, err)
		}
	})
}
