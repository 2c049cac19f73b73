package main

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
)

// A perKey holds a list for each key, from one of its reconciles to the next.
// The queue never runs a key twice at once.
type perKey[T any] struct {
	mu    sync.Mutex
	lists map[string][]T
}

func (m *perKey[T]) get(key string) []T {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.lists[key]
}

func (m *perKey[T]) set(key string, list []T) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.lists == nil {
		m.lists = map[string][]T{}
	}
	if m.lists[key] = list; len(list) == 0 {
		delete(m.lists, key)
	}
}

func (m *perKey[T]) clear() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lists = nil
}

// A write was sent to a Service, and may have happened.
type write struct {
	service cache.ObjectName
	version string // the result, if it is known and is no deletion
}

func (r *reconciler) sent(key string, s *corev1.Service, version string) {
	r.unseen.set(key, append(r.unseen.get(key), write{cache.MetaObjectToName(s), version}))
}

// catchUp returns errStale until the cache shows the key's earlier writes. Before
// that, it could show a Service that is deleted, or hide one that has the address.
func (r *reconciler) catchUp(ctx context.Context, key string) error {
	for _, w := range r.unseen.get(key) {
		cached := versionOf(r.service(w.service))
		if cached != "" && cached == w.version {
			continue
		}
		if live, err := r.cluster.version(ctx, w.service); err != nil {
			return err
		} else if live != cached {
			return errStale
		}
	}
	r.unseen.set(key, nil)
	return nil
}

// report records each failure once, however often it is retried.
func (r *reconciler) report(ctx context.Context, key string, failures []*claimError) {
	var messages []string
	for _, failure := range failures {
		if messages = append(messages, failure.Error()); !slices.Contains(r.reported.get(key), failure.Error()) {
			r.cluster.record(ctx, failure.claim, corev1.EventTypeWarning, "ServiceFailed", failure.err.Error())
		}
	}
	r.reported.set(key, messages)
}
