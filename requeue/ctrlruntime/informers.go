package ctrlruntime

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/cachesync"
)

// A typeKey names what controller-runtime keeps one informer for, in each namespace.
type typeKey struct {
	schema.GroupVersionKind
	form form
}

type form int

const (
	typed form = iota
	unstructuredForm
	metadataOnly
)

// informers are all those of the manager's cache, also the ones that only a client's
// Get has started.
type informers struct {
	scheme *runtime.Scheme // set with the cache, before there is an informer

	// The typeKeys of informers that the program may keep from term to term, and read
	// without passing the gate.
	handedOut sync.Map

	sharded bool
	sharder atomic.Pointer[sharder] // of the term in progress, or nil

	mu     sync.RWMutex
	byType map[typeKey][]*cachesync.Cache
	gate   *gate // of the term in progress, or nil
}

// keyOf returns the key of an object, or of a list's items. For a type that the scheme
// lacks it returns the zero key, and the cache then reports that itself.
func (s *informers) keyOf(obj runtime.Object) typeKey {
	kind, err := apiutil.GVKForObject(obj, s.scheme)
	if err != nil {
		return typeKey{}
	}
	if _, isObject := obj.(metav1.Object); !isObject && meta.IsListType(obj) {
		kind.Kind = strings.TrimSuffix(kind.Kind, "List")
	}
	switch obj.(type) {
	case runtime.Unstructured:
		return typeKey{kind, unstructuredForm}
	case *metav1.PartialObjectMetadata, *metav1.PartialObjectMetadataList:
		return typeKey{kind, metadataOnly}
	}
	return typeKey{kind, typed}
}

type newInformerFunc = func(toolscache.ListerWatcher, runtime.Object, time.Duration, toolscache.Indexers) toolscache.SharedIndexInformer

// track returns a cache.Options.NewInformer that calls next.
func (s *informers) track(next newInformerFunc) newInformerFunc {
	if next == nil {
		next = toolscache.NewSharedIndexInformer
	}
	return func(lw toolscache.ListerWatcher, obj runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		informer, owned := cachesync.Own(cachesync.NameOf(obj), toolscache.ToListerWatcherWithContext(lw), true,
			func(lw toolscache.ListerWatcher) toolscache.SharedIndexInformer {
				return next(lw, obj, resync, indexers)
			})
		if s.sharded {
			_, _ = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{DeleteFunc: s.noteDeleted}) // Only one that has stopped refuses.
		}
		key := s.keyOf(obj)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.byType[key] = append(s.byType[key], owned)
		if s.gate != nil && s.gate.ctx.Err() == nil { // In a drain, its own list is recent enough.
			s.gate.follow(key, owned)
		}
		return informer
	}
}

func (s *informers) noteDeleted(obj any) {
	name, err := toolscache.DeletionHandlingObjectToName(obj)
	if sharder := s.sharder.Load(); err == nil && sharder != nil {
		sharder.noteDeleted(name.AsNamespacedName())
	}
}

// holds reports whether any of the caches has an object of that name.
func holds(byType map[typeKey][]*cachesync.Cache, name types.NamespacedName) bool {
	key := toolscache.NamespacedNameAsObjectName(name).String()
	for _, caches := range byType {
		if slices.ContainsFunc(caches, func(c *cachesync.Cache) bool { return c.Holds(key) }) {
			return true
		}
	}
	return false
}

// running returns the informers that have not been removed.
func (s *informers) running() map[typeKey][]*cachesync.Cache {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, caches := range s.byType {
		if s.byType[key] = slices.DeleteFunc(slices.Clone(caches), (*cachesync.Cache).Stopped); len(s.byType[key]) == 0 {
			delete(s.byType, key)
		}
	}
	return maps.Clone(s.byType)
}

// setGate puts every informer, and those to come, behind g. Nil removes the gate.
func (s *informers) setGate(g *gate) {
	s.running()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gate = g; g == nil {
		return
	}
	for key, caches := range s.byType {
		for _, c := range caches {
			g.follow(key, c)
		}
	}
}

func (s *informers) currentGate() *gate {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.gate
}

// whileListable calls wait, and cancels it once all that is left to wait for are
// informers whose lists fail. It reports whether it did. With the zero key, every type counts.
func (s *informers) whileListable(ctx context.Context, key typeKey, wait func(context.Context)) (unlistable bool) {
	ctx, cancel := context.WithCancel(ctx)
	var looking sync.WaitGroup
	looking.Go(func() {
		defer cancel()
		for !unlistable && alarm.Sleep(ctx, 100*time.Millisecond) {
			unlistable = s.onlyUnlistable(key)
		}
	})
	wait(ctx)
	cancel()
	looking.Wait()
	return unlistable
}

func (s *informers) onlyUnlistable(only typeKey) (some bool) {
	for key, caches := range s.running() {
		for _, c := range caches {
			switch {
			case only != typeKey{} && key != only, c.Synced():
			case c.Unlistable():
				some = true
			default:
				return false
			}
		}
	}
	return some
}

// relistAfterRestores keeps a standby's cache, which webhooks read, from staying ahead
// of restored storage. It lasts as long as ctx.
func (s *informers) relistAfterRestores(ctx context.Context, lastRestore func() time.Time) {
	var last time.Time
	for alarm.Sleep(ctx, time.Second) {
		restored := lastRestore()
		if restored.Equal(last) {
			continue
		}
		last = restored
		for _, caches := range s.running() {
			for _, c := range caches {
				c.Restored(restored)
			}
		}
	}
}
