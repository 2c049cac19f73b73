package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/keelson/keelson/internal/task"
)

// warmUp starts the informers that the controllers watch, but no source. It also
// shows a mistake in Setup at once, and not at a failover months later.
func (m *electedManager) warmUp(ctx context.Context) error {
	first, err := m.dryRun(ctx)
	if err == nil {
		err = m.checkRepeatable(ctx, first)
	}
	if ctx.Err() != nil && !errors.Is(err, task.ErrStuck) {
		return nil
	}
	if err != nil {
		return err
	}

	m.warmCache(ctx, m.typesOf(first))
	return nil
}

// A watchedType is one that a controller is going to watch.
type watchedType struct {
	example    client.Object
	controller string
}

func (m *electedManager) typesOf(runnables []manager.Runnable) (types []watchedType) {
	for _, r := range runnables {
		for _, example := range watchedTypes(r, m.GetCache()) {
			types = append(types, watchedType{example, describe(r)})
		}
	}
	return types
}

func (m *electedManager) warmCache(ctx context.Context, types []watchedType) {
	limited, cancel := context.WithTimeout(ctx, m.syncTimeout())
	defer cancel()
	var warming sync.WaitGroup
	for _, t := range types {
		warming.Go(func() {
			var err error
			key := m.informers.keyOf(t.example)
			m.informers.whileListable(limited, key, func(ctx context.Context) { _, err = m.cache.Cache.GetInformer(ctx, t.example) })
			// The controller reports it too, in its term, if it has not passed by then.
			if err != nil && ctx.Err() == nil {
				m.log.WarnContext(ctx, "cannot warm the cache", "for", t.controller, "type", key.GroupKind().String(), "err", err)
			}
		})
	}
	warming.Wait()
}

// dryRun calls Setup, and returns what it added without starting that.
func (m *electedManager) dryRun(ctx context.Context) ([]manager.Runnable, error) {
	limited, cancel := context.WithTimeout(ctx, m.syncTimeout()+setupGrace)
	defer cancel()
	defer time.AfterFunc(setupGrace, func() { m.log.WarnContext(ctx, "not campaigning yet", "cause", errSlowSetup) }).Stop()
	t, err := m.newTerm(limited, nil)
	if err != nil {
		return nil, err
	}
	t.close()
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.runnables), nil
}

// checkRepeatable calls Setup again, and compares what it adds with the first time.
func (m *electedManager) checkRepeatable(ctx context.Context, first []manager.Runnable) error {
	second, err := m.dryRun(ctx)
	if err != nil {
		return fmt.Errorf("%w (this was its second call: it must be repeatable, since each term calls it)", err)
	}
	if !m.canLose() {
		return nil // There is only ever one term.
	}
	const advice = "it is called for each term, and must build everything anew"
	if len(first) > 0 && len(second) == 0 {
		return fmt.Errorf("ctrlruntime: Config.Setup added nothing on its second call: %s", advice)
	}
	var used []uintptr
	for _, r := range first {
		used = append(used, singleUseSources(r)...)
	}
	for _, r := range second {
		shared := slices.ContainsFunc(first, func(earlier manager.Runnable) bool { return same(r, earlier) })
		switch {
		case shared && isController(r):
			return fmt.Errorf("ctrlruntime: Config.Setup added %s twice, and a controller starts only once: %s", describe(r), advice)
		case slices.ContainsFunc(singleUseSources(r), func(source uintptr) bool { return slices.Contains(used, source) }):
			return fmt.Errorf("ctrlruntime: Config.Setup gave %s the same source twice, and that works in one term only: %s", describe(r), advice)
		case shared: // Only starting it would show whether it can start twice.
			m.shared = append(m.shared, r)
			m.log.InfoContext(ctx, "Config.Setup adds the same value for every term, so that must be able to start again", "runnable", describe(r))
		}
	}
	return nil
}

func (m *electedManager) isShared(r manager.Runnable) bool {
	return slices.ContainsFunc(m.shared, func(shared manager.Runnable) bool { return same(r, shared) })
}

// same reports whether two Runnables are one pointer to something that has state.
func same(a, b manager.Runnable) bool {
	t := reflect.TypeOf(a)
	return t != nil && t.Kind() == reflect.Pointer && t.Elem().Size() > 0 && a == b
}
