package ctrlruntime

import (
	"context"
	"net/http"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keelson/keelson/internal/cachesync"
)

// A gatedCache is the manager's cache, which its client reads. During a term it lets
// nothing of the leader's see a type before that type is current.
type gatedCache struct {
	cache.Cache
	informers *informers
}

// everyReplicaKey marks the contexts of Runnables that need no election.
type everyReplicaKey struct{}

// gateFor returns the gate that applies to a caller, or nil. Leader work may well use
// context.TODO, so a caller passes only if it is known to be something else.
func (c *gatedCache) gateFor(ctx context.Context) *gate {
	g := c.informers.currentGate()
	if g == nil || runnableOf(ctx) == nil && (ctx.Value(everyReplicaKey{}) != nil || ctx.Value(http.ServerContextKey) != nil) {
		return nil
	}
	return g
}

func (c *gatedCache) Get(ctx context.Context, name client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	return c.read(ctx, obj, func(ctx context.Context) error { return c.Cache.Get(ctx, name, obj, opts...) })
}

func (c *gatedCache) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	return c.read(ctx, list, func(ctx context.Context) error { return c.Cache.List(ctx, list, opts...) })
}

func (c *gatedCache) read(ctx context.Context, obj runtime.Object, get func(context.Context) error) error {
	if g := c.gateFor(ctx); g != nil {
		return g.read(ctx, c.informers.keyOf(obj), get)
	}
	return get(ctx)
}

func (c *gatedCache) GetInformer(ctx context.Context, obj client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	return c.informer(ctx, c.informers.keyOf(obj), opts, func(ctx context.Context, opts ...cache.InformerGetOption) (cache.Informer, error) {
		return c.Cache.GetInformer(ctx, obj, opts...)
	})
}

func (c *gatedCache) GetInformerForKind(ctx context.Context, kind schema.GroupVersionKind, opts ...cache.InformerGetOption) (cache.Informer, error) {
	return c.informer(ctx, typeKey{kind, typed}, opts, func(ctx context.Context, opts ...cache.InformerGetOption) (cache.Informer, error) {
		return c.Cache.GetInformerForKind(ctx, kind, opts...)
	})
}

func (c *gatedCache) informer(
	ctx context.Context, key typeKey, opts []cache.InformerGetOption, get func(context.Context, ...cache.InformerGetOption) (cache.Informer, error),
) (cache.Informer, error) {
	g := c.gateFor(ctx)
	if runnableOf(ctx) == nil && ctx.Value(everyReplicaKey{}) == nil {
		c.informers.handedOut.Store(key, true)
	}
	if g == nil {
		return get(ctx, opts...)
	}
	informer, err := get(ctx, withoutBlocking(opts)...)
	if err != nil {
		if r := sourceOf(ctx); r != nil && key != (typeKey{}) && !runtime.IsNotRegisteredError(err) {
			g.setBlocked(r, key, err) // Its CRD is missing, or discovery is down.
			g.lapse(r, key)
		}
		return nil, err
	}
	followers := g.followersOf(key)
	if err := g.watch(ctx, key, blocks(opts)); err != nil {
		return nil, err
	}
	if len(followers) == 0 { // A custom cache has made it in its own way.
		return get(ctx, opts...)
	}
	if !slices.ContainsFunc(followers, follower.pending) {
		return informer, nil
	}
	if shared, ok := informer.(toolscache.SharedIndexInformer); ok { // Callers assert that.
		return pendingSharedInformer{shared, followers}, nil
	}
	return pendingInformer{informer, followers}, nil
}

func withoutBlocking(opts []cache.InformerGetOption) []cache.InformerGetOption {
	return append(slices.Clip(opts), cache.BlockUntilSynced(false))
}

func blocks(opts []cache.InformerGetOption) bool {
	var options cache.InformerGetOptions
	for _, apply := range opts {
		apply(&options)
	}
	return options.BlockUntilSynced == nil || *options.BlockUntilSynced
}

// A pendingInformer was handed out before its cache was current.
type pendingInformer struct {
	cache.Informer
	followers []follower
}

func (i pendingInformer) HasSynced() bool {
	return i.Informer.HasSynced() && !slices.ContainsFunc(i.followers, follower.pending)
}

type pendingSharedInformer struct {
	toolscache.SharedIndexInformer
	followers []follower
}

func (i pendingSharedInformer) HasSynced() bool {
	return pendingInformer{i.SharedIndexInformer, i.followers}.HasSynced()
}

func (f follower) pending() bool { return !f.Usable() && f.ctx.Err() == nil }

// WaitForCacheSync leaves out, in a term, the types that cannot be listed.
func (c *gatedCache) WaitForCacheSync(ctx context.Context) bool {
	g := c.gateFor(ctx)
	if g == nil {
		return c.Cache.WaitForCacheSync(ctx)
	}
	// Each of a controller's sources calls it, having just waited for its own type.
	if r := runnableOf(ctx); r == nil || !r.controller {
		for _, f := range g.all() {
			_ = await(ctx, []follower{f}, (*cachesync.Follower).WaitWhileListable) // Reads of that type still wait.
		}
	}
	return ctx.Err() == nil && g.ctx.Err() == nil
}

// A startupCache is the cache as the inner manager sees it. A type that cannot be listed
// does not keep that from starting, since the leader's work may be the cure.
type startupCache struct{ *gatedCache }

func (c startupCache) WaitForCacheSync(ctx context.Context) (synced bool) {
	unlistable := c.informers.whileListable(ctx, typeKey{}, func(ctx context.Context) { synced = c.Cache.WaitForCacheSync(ctx) })
	return synced || unlistable
}
