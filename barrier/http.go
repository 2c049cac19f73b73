package barrier

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"
)

// Middleware lets requests through to next while the barrier is open. Otherwise
// it answers 503 at once, with a Retry-After of one Interval and, if a check is
// at fault, its name in the header Keelson-Check.
//
// The body is empty. That keeps the cause from callers who should not see it,
// and frees the connection of a client that never closes bodies.
func (b *Barrier) Middleware(next http.Handler) http.Handler {
	retryAfter := strconv.FormatInt(int64((b.cfg.Interval-1)/time.Second+1), 10)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s := b.state.Load()
		for s.opening != nil && !s.opening.enter() {
			s = b.state.Load()
		}
		if s.opening != nil {
			defer s.opening.leave()
			next.ServeHTTP(w, r)
			return
		}
		if s.err.check != "" {
			w.Header().Set("Keelson-Check", s.err.check)
		}
		w.Header().Set("Retry-After", retryAfter)
		w.Header().Set("Content-Length", "0")
		w.WriteHeader(http.StatusServiceUnavailable)
	})
}

// Drain waits for the requests that were inside [Barrier.Middleware] when the
// barrier last closed, or at any earlier closing. It does not wait for those
// let in since. If ctx ends first, it returns ctx.Err(). A handler that calls it
// would wait for itself.
func (b *Barrier) Drain(ctx context.Context) error {
	b.mu.Lock()
	draining := slices.Clone(b.draining)
	b.mu.Unlock()
	for _, o := range draining {
		select {
		case <-o.drained:
		case <-ctx.Done():
			if o.holds.Load() > 0 {
				return ctx.Err()
			}
		}
	}
	return nil
}

// Ready is [Barrier.Err] in the shape of a readiness probe, such as
// controller-runtime's healthz.Checker. The request may be nil.
func (b *Barrier) Ready(*http.Request) error { return b.Err() }

// Live is a liveness probe that fails once the barrier has been closed for longer
// than Config.MaxClosed, if that is set. The barrier needs no restart; this is a
// last resort against a check that has wedged itself. The request may be nil.
func (b *Barrier) Live(*http.Request) error {
	if s := b.state.Load(); s.err != nil && b.cfg.MaxClosed > 0 && time.Since(s.since) > b.cfg.MaxClosed {
		return fmt.Errorf("closed for over %v: %w", b.cfg.MaxClosed, s.err)
	}
	return nil
}
