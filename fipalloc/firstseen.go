package fipalloc

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// firstSeen remembers when each address of each key was first seen. Losing that
// costs only another wait for Settle, and another call of a hook.
type firstSeen struct {
	mu    sync.Mutex
	byKey map[string]map[string]time.Time
}

// observe returns when the address was first seen, and whether that is now.
func (s *firstSeen) observe(key, id string) (first time.Time, isNew bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if first, ok := s.byKey[key][id]; ok {
		return first, false
	}
	if s.byKey[key] == nil {
		s.byKey[key] = map[string]time.Time{}
	}
	first = time.Now()
	s.byKey[key][id] = first
	return first, true
}

// keepOnly forgets the key's addresses other than id.
func (s *firstSeen) keepOnly(key, id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.byKey[key], func(other string, _ time.Time) bool { return other != id })
	if len(s.byKey[key]) == 0 {
		delete(s.byKey, key)
	}
}

// keepKeys forgets all keys but the given ones, which are sorted.
func (s *firstSeen) keepKeys(keys []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.byKey, func(key string, _ map[string]time.Time) bool {
		_, found := slices.BinarySearch(keys, key)
		return !found
	})
}
