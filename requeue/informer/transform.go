package informer

import (
	"cmp"
	"context"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/internal/cachesync"
)

// An Object is what an informer can hold.
type Object interface {
	metav1.Object
	runtime.Object
}

const defaultPageSize = 500 // client-go's

// NewWithTransform is [New] for an informer that keeps only what transform makes of each
// object, which is also what keys is given. Transform may change and return its argument. It
// must not return nil, and may be called concurrently. Its result gets the original's
// namespace, name, UID and resourceVersion.
//
// Lists are transformed page by page, so they never hold more than 500 whole objects. A
// filter may set Limit to another number.
func NewWithTransform[In, Out Object, T metav1.Object, L runtime.Object, K comparable](
	example In, client Client[L], transform func(In) Out, keys func(T) []K, filters ...func(*metav1.ListOptions),
) (cache.SharedIndexInformer, Source[K]) {
	if isNil(example) || client == nil || transform == nil || keys == nil {
		return nil, Source[K]{}
	}
	t := transformer[In, Out]{client: filtered(client, filters), transform: transform, pageSize: cmp.Or(max(apply(filters).Limit, 0), defaultPageSize)}
	// No example, since bookmarks keep the server's type.
	informer, s := own(cachesync.NameOf(example), nil, t, keys)
	s.holds = reflect.TypeFor[Out]()
	s.err = checkType[T](s.holds, "the function for its keys")
	s.asCached = func(obj metav1.Object) metav1.Object {
		if whole, ok := obj.(In); ok {
			if copied, ok := whole.DeepCopyObject().(In); ok {
				return t.apply(copied)
			}
		}
		return obj
	}
	return informer, s
}

// A transformer is a client whose objects have been transformed. With an informer's own
// transform, the whole list would be in memory first.
type transformer[In, Out Object] struct {
	client    cache.ListerWatcherWithContext
	transform func(In) Out
	pageSize  int64
}

func (t transformer[In, Out]) apply(whole In) Out {
	namespace, name, uid, version := whole.GetNamespace(), whole.GetName(), whole.GetUID(), whole.GetResourceVersion()
	kept := t.transform(whole)
	kept.SetNamespace(namespace)
	kept.SetName(name)
	kept.SetUID(uid)
	kept.SetResourceVersion(version)
	return kept
}

// ListWithContext returns one page, or everything if opts has no limit.
func (t transformer[In, Out]) ListWithContext(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	everything := opts.Limit == 0
	opts.Limit = min(cmp.Or(opts.Limit, t.pageSize), t.pageSize)
	list := &internalversion.List{}
	for {
		if err := t.extend(ctx, list, opts); err != nil {
			return nil, err
		}
		if !everything || list.Continue == "" {
			return list, nil
		}
		opts.Continue, opts.ResourceVersion, opts.ResourceVersionMatch = list.Continue, "", ""
	}
}

func (t transformer[In, Out]) extend(ctx context.Context, list *internalversion.List, opts metav1.ListOptions) error {
	page, err := t.client.ListWithContext(ctx, opts)
	if err != nil {
		return err
	}
	header, err := meta.ListAccessor(page)
	if err != nil {
		return err
	}
	list.ResourceVersion, list.Continue, list.RemainingItemCount = header.GetResourceVersion(), header.GetContinue(), header.GetRemainingItemCount()
	// Each is copied out of the page, which one object that is kept would otherwise pin.
	return meta.EachListItemWithAlloc(page, func(item runtime.Object) error {
		whole, ok := item.(In)
		if !ok {
			return fmt.Errorf("the client lists %T, and the transform needs %v", item, reflect.TypeFor[In]())
		}
		list.Items = append(list.Items, t.apply(whole))
		return nil
	})
}

func (t transformer[In, Out]) WatchWithContext(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	upstream, err := t.client.WatchWithContext(ctx, opts)
	if err != nil {
		return nil, err
	}
	// Not watch.Filter, whose goroutine stays for ever if it is stopped while it has an event.
	events := make(chan watch.Event)
	proxy := watch.NewProxyWatcher(events)
	go func() {
		defer close(events)
		defer cachesync.StopWatch(upstream, nil)
		for {
			select {
			case <-proxy.StopChan():
				return
			case e, open := <-upstream.ResultChan():
				if !open {
					return
				}
				if whole, ok := e.Object.(In); ok && e.Type != watch.Bookmark {
					e.Object = t.apply(whole)
				}
				select {
				case events <- e:
				case <-proxy.StopChan():
				}
			}
		}
	}()
	return proxy, nil
}

// isNil also recognises a nil pointer, which is what some clients return with an error.
func isNil(obj metav1.Object) bool {
	v := reflect.ValueOf(obj)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}
