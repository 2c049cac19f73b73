package requeue

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/keelson/keelson/internal/task"
)

// An adapter is the work that package informer attaches to a run, to follow its caches.
type adapter[K comparable] struct {
	*worker[K]
	once   sync.Once // starts the work, or says that there is none
	reason atomic.Pointer[func() error]
}

// Attach implements queuerun.Run.
func (r *run[K]) Attach(work func(context.Context) error, reason func() error) {
	a := &r.adapter
	a.once.Do(func() {
		a.reason.Store(&reason)
		go func() {
			defer a.stop()
			a.goroutine.Store(task.Goroutine())
			if err := work(a.ctx); err != nil {
				r.end(err)
			}
		}()
	})
}

// waiting returns what the adapter is waiting for, if anything.
func (a *adapter[K]) waiting() error {
	if reason := a.reason.Load(); reason != nil {
		return (*reason)()
	}
	return nil
}
