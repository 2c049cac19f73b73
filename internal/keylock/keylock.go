// Package keylock makes operations on one key take turns.
package keylock

import (
	"context"
	"sync"
)

// A Set holds state only for the keys in use. Its zero value is ready.
type Set struct {
	mu    sync.Mutex
	locks map[string]*lock
}

type lock struct {
	turn  chan struct{}
	users int
}

// TryLock takes the key's turn only if it is free.
func (s *Set) TryLock(key string) (unlock func(), ok bool) {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	unlock, err := s.Lock(ended, key)
	return unlock, err == nil
}

// Lock waits for the key's turn, or until ctx ends.
func (s *Set) Lock(ctx context.Context, key string) (unlock func(), err error) {
	s.mu.Lock()
	l := s.locks[key]
	if l == nil {
		if s.locks == nil {
			s.locks = map[string]*lock{}
		}
		l = &lock{turn: make(chan struct{}, 1)}
		s.locks[key] = l
	}
	l.users++
	s.mu.Unlock()

	leave := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if l.users--; l.users == 0 {
			delete(s.locks, key)
		}
	}
	unlock = func() { <-l.turn; leave() }
	select {
	case l.turn <- struct{}{}:
		return unlock, nil
	default:
	}
	select {
	case l.turn <- struct{}{}:
		return unlock, nil
	case <-ctx.Done():
		leave()
		return nil, ctx.Err()
	}
}
