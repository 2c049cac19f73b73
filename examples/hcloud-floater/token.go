package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/keelson/keelson/fipalloc"
)

// tokenRecheck is the longest time between probes of a token that is not known to have write access.
const tokenRecheck = time.Minute

// writeAccess is what is known of the token's right to write.
type writeAccess struct {
	mu      sync.Mutex
	granted bool
	refusal error
	delay   time.Duration // between the last probe and the next
	due     time.Time
}

// doubt asks for a probe at once. A write was forbidden, which may be about its address alone.
func (a *writeAccess) doubt() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.granted {
		a.granted, a.delay, a.due = false, 0, time.Time{}
	}
}

// checkToken fails while the token may not write. It asks with a write that changes nothing, so
// that the first failover is not the first to tell.
func (c *cloud) checkToken(ctx context.Context) error {
	a := &c.access
	a.mu.Lock()
	due := !a.granted && !time.Now().Before(a.due)
	a.mu.Unlock()
	var err error
	if due {
		err = c.provider.CheckWrite(context.WithValue(ctx, probeKey{}, true))
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case !due:
		return a.refusal
	case err == nil:
		a.granted, a.refusal = true, nil
	case errors.Is(err, fipalloc.ErrForbidden):
		a.delay = tokenRecheck
		a.refusal = fmt.Errorf("the token may not write, so no address can be moved; give one with the permission Read & Write: %w", err)
	default: // An outage tells nothing, and another check reports it.
		a.delay = min(max(2*a.delay, 2*time.Second), tokenRecheck)
	}
	a.due = time.Now().Add(a.delay)
	return a.refusal
}

type probeKey struct{}

// exceptProbes lets the probe of the token pass the fence, since a standby sends it too.
type exceptProbes struct{ fenced, next http.RoundTripper }

func (t exceptProbes) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Context().Value(probeKey{}) != nil {
		return t.next.RoundTrip(req)
	}
	return t.fenced.RoundTrip(req)
}
