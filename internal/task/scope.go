package task

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"
)

// A Scope links a running call to the calls nested inside it.
//
// Nested calls are cancelled together and usually share a StopTimeout, so any
// of them may be the first to give up. Only the innermost knows what is stuck,
// and the scope lets an outer one ask it.
type Scope struct {
	parent   *Scope
	describe func(waited time.Duration) error

	mu        sync.Mutex
	children  map[*Scope]struct{}
	abandoned error
}

type scopeKey struct{}

// Enter opens a scope inside the one that ctx carries, if any. The describe
// function returns an ErrStuck for what is still running, or nil if nothing is.
func Enter(ctx context.Context, describe func(waited time.Duration) error) (context.Context, *Scope) {
	s := &Scope{describe: describe, children: map[*Scope]struct{}{}}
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
