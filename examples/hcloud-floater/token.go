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

// tokenRecheck is the time between probes of a token that is not known to have write access.
const tokenRecheck = time.Minute

// writeAccess is what is known of the token's right to write.
type writeAccess struct {
	mu      sync.Mutex
	granted bool
	refusal error
	due     time.Time // of the next probe
}

func (a *writeAccess) refused(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.granted, a.due = false, time.Now().Add(tokenRecheck)
	a.refusal = fmt.Errorf("the token may not write, so no address can be moved; give one with the permission Read & Write: %w", err)
}

// checkToken fails once Hetzner has refused a write. Until one has passed, it asks with a
// write that changes nothing, so that the first failover is not the first to tell.
func (c *cloud) checkToken(ctx context.Context) error {
	a := &c.access
	a.mu.Lock()
	due := !a.granted && !time.Now().Before(a.due)
	a.mu.Unlock()
	if due {
		switch err := c.provider.CheckWrite(context.WithValue(ctx, probeKey{}, true)); {
		case errors.Is(err, fipalloc.ErrForbidden):
			a.refused(err)
		default: // An outage tells nothing, and another check reports it.
			a.mu.Lock()
			if a.granted, a.due = err == nil, time.Now().Add(tokenRecheck); a.granted {
				a.refusal = nil
			}
			a.mu.Unlock()
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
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
