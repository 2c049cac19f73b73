package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/keelson/keelson/internal/alarm"
)

type warmer interface {
	Warmup(context.Context) error
}

// addedWork takes the place of Config.Setup in a manager that has none. It keeps the
// leader-only Runnables that are added, until there is a term to give them to.
type addedWork struct {
	mu      sync.Mutex
	waiting []manager.Runnable
	term    manager.Manager // nil before it

	warmUp  func(manager.Runnable) // nil before the manager has started
	cancel  context.CancelFunc
	stopped bool
	warming sync.WaitGroup
}

func (a *addedWork) add(r manager.Runnable) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stopped {
		return errors.New("ctrlruntime: the manager is stopping, and takes no more Runnables")
	}
	honourErrorClasses(r) // Before Warmup, which makes a controller's queue.
	if a.warmUp != nil {
		a.warmUp(r)
	}
	if a.term != nil {
		return a.term.Add(r)
	}
	a.waiting = append(a.waiting, r)
	return nil
}

func (a *addedWork) runnables() []manager.Runnable {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.waiting)
}

func (a *addedWork) handTo(term manager.Manager) (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, r := range a.waiting {
		err = errors.Join(err, term.Add(r))
	}
	a.term, a.waiting = term, nil
	return err
}

// startWarmups calls each Runnable's Warmup, on every replica, as a stock manager does.
func (a *addedWork) startWarmups(ctx context.Context, fail func(error)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	ctx, a.cancel = context.WithCancel(ctx)
	a.warmUp = func(r manager.Runnable) {
		if w, ok := r.(warmer); ok {
			a.warming.Go(func() {
				if err := w.Warmup(ctx); err != nil && ctx.Err() == nil {
					fail(fmt.Errorf("the Warmup of %s: %w", describe(r), err))
				}
			})
		}
	}
	for _, r := range a.waiting {
		a.warmUp(r)
	}
}

func (a *addedWork) stopWarmups() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stopped = true
	a.cancel()
}

// awaitWarmups gives up quietly at the limit: a Warmup is no leader's work, and the
// process is about to exit.
func (a *addedWork) awaitWarmups(timeout time.Duration) {
	a.stopWarmups()
	limit := alarm.Limit(timeout)
	defer limit.Stop()
	select {
	case <-inBackground(func() error { a.warming.Wait(); return nil }):
	case <-limit.C:
	}
}
