package task

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/alarm"
)

// A Scope links a running call to the calls nested inside it.
//
// Nested calls are cancelled together and usually share a StopTimeout, so any
// of them may be the first to give up. Only the innermost knows what is stuck,
// and the scope lets an outer one ask it.
type Scope struct {
	parent   *Scope
	describe func(waited time.Duration) error

	finishing func() bool   // see EnterLayer; nil for other scopes
	left      chan struct{} // closed by Leave, if finishing is set

	mu        sync.Mutex
	children  map[*Scope]struct{}
	abandoned error
}

type scopeKey struct{}

// Enter opens a scope inside the one that ctx carries, if any. The describe
// function returns an ErrStuck for what is still running, or nil if nothing is.
func Enter(ctx context.Context, describe func(waited time.Duration) error) (context.Context, *Scope) {
	return enter(ctx, &Scope{describe: describe})
}

// EnterLayer is Enter for a call, such as an elector's Run, that has steps of its own
// to take after the caller's work has returned. The finishing function reports
// whether only those are left. They must have a limit, since an outer scope does not
// count them against its StopTimeout.
func EnterLayer(ctx context.Context, describe func(waited time.Duration) error, finishing func() bool) (context.Context, *Scope) {
	return enter(ctx, &Scope{describe: describe, finishing: finishing, left: make(chan struct{})})
}

func enter(ctx context.Context, s *Scope) (context.Context, *Scope) {
	s.children = map[*Scope]struct{}{}
	if parent, ok := ctx.Value(scopeKey{}).(*Scope); ok {
		s.parent = parent
		parent.mu.Lock()
		parent.children[s] = struct{}{}
		parent.mu.Unlock()
	}
	return context.WithValue(ctx, scopeKey{}, s), s
}

// Leave closes the scope with the result of its call.
func (s *Scope) Leave(result error) {
	if s.left != nil {
		defer close(s.left)
	}
	if s.parent == nil {
		return
	}
	stuck := errors.Is(result, ErrStuck)
	s.parent.mu.Lock()
	defer s.parent.mu.Unlock()
	delete(s.parent.children, s)
	if stuck && s.parent.abandoned == nil {
		s.parent.abandoned = result
	}
}

// Abandoned returns the first ErrStuck with which a nested scope was left.
func (s *Scope) Abandoned() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.abandoned
}

// returnGrace is how long a call has to return after a layer inside it has finished.
const returnGrace = time.Second

// AwaitFinishing is called when the scope's StopTimeout is up. It waits for the
// layers inside it whose work stopped in time, or until done is closed.
func (s *Scope) AwaitFinishing(done <-chan struct{}) {
	// Only today's layers: stuck work could go on entering new ones.
	for layers := s.layers(); ; {
		i := slices.IndexFunc(layers, func(layer *Scope) bool { return layer.finishing() })
		if i < 0 {
			return
		}
		select {
		case <-done:
			return
		case <-layers[i].left:
		}
		layers = slices.Delete(layers, i, i+1)
		grace := alarm.New(returnGrace)
		select {
		case <-done:
		case <-grace.C:
		}
		grace.Stop()
	}
}

func (s *Scope) layers() (layers []*Scope) {
	s.mu.Lock()
	children := slices.Collect(maps.Keys(s.children))
	s.mu.Unlock()
	for _, child := range children {
		if layers = append(layers, child.layers()...); child.finishing != nil {
			layers = append(layers, child)
		}
	}
	return layers
}

// Report describes the innermost work that is still running, if there is any.
func (s *Scope) Report(waited time.Duration) error {
	s.mu.Lock()
	reports := []error{s.abandoned}
	children := slices.Collect(maps.Keys(s.children))
	s.mu.Unlock()

	for _, child := range children {
		reports = append(reports, child.Report(waited))
	}
	if report := errors.Join(reports...); report != nil {
		return report
	}
	return s.describe(waited)
}
