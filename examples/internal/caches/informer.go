// Package caches runs the applications' informers, and gives their contents types.
package caches

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// NewInformer returns an informer that stops as soon as its context ends.
func NewInformer(source *cache.ListWatch, example runtime.Object, indexes cache.Indexers) cache.SharedIndexInformer {
	return cache.NewSharedIndexInformer(plainListWatch{source}, example, 0, indexes)
}

// plainListWatch turns off streaming lists. Their backoff ignores the context, and
// after an outage lasts for up to a minute, which a barrier takes for stuck work.
type plainListWatch struct{ *cache.ListWatch }

func (plainListWatch) IsWatchListSemanticsUnSupported() bool { return true }

// Start runs informers until ctx ends or stop is called, which waits for them.
func Start(ctx context.Context, informers ...cache.SharedIndexInformer) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, i := range informers {
		running.Go(func() { i.RunWithContext(ctx) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}
