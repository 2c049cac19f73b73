package main

import (
	"fmt"
	"slices"
	"sync"
	"time"
)

// A reconcile is one recorded call of Sync.
type reconcile struct {
	replica    string
	token      uint64
	key        string
	start, end time.Duration
	completed  bool
}

// A history is the evidence for the verdict on two replicas.
type history struct {
	mu         sync.Mutex
	reconciles []reconcile
}

func (h *history) record(r reconcile) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reconciles = append(h.reconciles, r)
}

// completed returns the keys that a term has finished.
func (h *history) completed(token uint64) map[string]bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	keys := map[string]bool{}
	for _, r := range h.reconciles {
		if r.token == token && r.completed {
			keys[r.key] = true
		}
	}
	return keys
}

// finishedSince returns the keys that a replica has begun and finished after a time.
func (h *history) finishedSince(since time.Duration, replica string) map[string]bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	keys := map[string]bool{}
	for _, r := range h.reconciles {
		if r.replica == replica && r.start >= since && r.completed {
			keys[r.key] = true
		}
	}
	return keys
}

func (h *history) neverTwoWorkers() finding {
	return h.neverTogether("never two workers", "another replica's", func(a, b reconcile) bool { return a.replica != b.replica || a.key == b.key })
}

func (h *history) neverOneKeyTwice() finding {
	return h.neverTogether("never one key on two replicas", "another of its key", func(a, b reconcile) bool { return a.key == b.key })
}

func (h *history) neverTogether(claim, rival string, conflict func(a, b reconcile) bool) finding {
	for i, a := range h.reconciles {
		for _, b := range h.reconciles[:i] {
			if conflict(a, b) && a.start < b.end && b.start < a.end {
				return finding{false, claim, fmt.Sprintf("%s on %s overlaps %s on %s", a.replica, a.key, b.replica, b.key)}
			}
		}
	}
	return finding{len(h.reconciles) > 0, claim, fmt.Sprintf("%d reconciles, none beside %s", len(h.reconciles), rival)}
}

func (h *history) noKeyLost(keys []string) finding {
	const claim = "no key lost"
	var tokens []uint64
	for _, r := range h.reconciles {
		if !slices.Contains(tokens, r.token) {
			tokens = append(tokens, r.token)
		}
	}
	for _, token := range tokens {
		completed := h.completed(token)
		for _, key := range keys {
			if !completed[key] {
				return finding{false, claim, fmt.Sprintf("the term with token %d never finished %s", token, key)}
			}
		}
	}
	return finding{len(tokens) > 0, claim, fmt.Sprintf("each of %d terms finished all %d keys", len(tokens), len(keys))}
}

func (h *history) standbyFinished(leader, standby string, keys []string) finding {
	const claim = "the standby finishes the work"
	completed := func(replica, key string) bool {
		return slices.ContainsFunc(h.reconciles, func(r reconcile) bool { return r.replica == replica && r.key == key && r.completed })
	}
	left := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return completed(leader, key) })
	for _, key := range left {
		if !completed(standby, key) {
			return finding{false, claim, "nobody finished " + key}
		}
	}
	return finding{len(left) > 0, claim, fmt.Sprintf("%s left %d of %d keys undone, and %s did them", leader, len(left), len(keys), standby)}
}
