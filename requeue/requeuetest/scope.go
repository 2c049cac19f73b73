package requeuetest

import (
	"context"
	"sync"
	"testing"
)

// A scope is a test whose cleanups and context end with one run. A subtest would not do: the
// clean runs must happen even when -run picks one fault, and rapid has no subtests.
type scope struct {
	testing.TB
	ctx    context.Context
	cancel context.CancelFunc

	mu       sync.Mutex
	cleanups []func()
}

func newScope(tb testing.TB) *scope {
	s := &scope{TB: tb}
	s.ctx, s.cancel = context.WithCancel(tb.Context())
	return s
}

func (s *scope) Context() context.Context { return s.ctx }

func (s *scope) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

// end runs the cleanups as package testing does: last first, and even after one has called Fatal.
func (s *scope) end() {
	s.cancel()
	s.mu.Lock()
	cleanups := s.cleanups
	s.cleanups = nil
	s.mu.Unlock()
	if len(cleanups) > 0 {
		defer s.end() // They may add more.
	}
	for _, f := range cleanups {
		defer f()
	}
}
