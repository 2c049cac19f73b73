package main

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/requeue"
)

type delayer interface {
	error
	RetryAfter() time.Duration
}

// errSuperseded names its own delay, so the breaker does not take it for an outage.
var errSuperseded = requeue.RetryAfter(errors.New("the move is no longer wanted"), minBackoff)

// An attachFailure is the latest failure to attach an address. It has its own
// backoff, because any change to a pod or a node cuts the queue's short.
type attachFailure struct {
	server    string
	err       error
	delay     time.Duration
	notBefore time.Time
}

// move is write, unless that has just failed for the same server.
func (r *round) move(ctx context.Context, id, server, nodeName string) error {
	if r.failed.server != server {
		r.failed = attachFailure{server: server}
	}
	if left := time.Until(r.failed.notBefore); left > 0 {
		return requeue.RetryAfter(r.failed.err, left)
	}
	err := r.write(ctx, id, server, nodeName)
	if err == nil || errors.Is(err, errSuperseded) {
		r.failed = attachFailure{}
		return err
	}
	r.failed.err = err
	var later delayer
	if errors.As(err, &later) {
		r.failed.notBefore = time.Now().Add(later.RetryAfter())
		return err
	}
	r.failed.delay = min(max(2*r.failed.delay, minBackoff), maxBackoff)
	r.failed.notBefore = time.Now().Add(r.failed.delay * 3 / 4) // The queue's jitter takes up to a quarter.
	r.queue.AddAfter(r.key, r.failed.delay)                     // Its own count includes the rounds that sent nothing.
	return err
}

// requestsNeeded counts a read, the assign and four polls of its action, and the lists that
// come first.
func (r *round) requestsNeeded() int {
	n := 6
	if r.unsure {
		n++
	}
	if r.floating.text != "" {
		n += r.cloud.ips.pages()
	}
	return n
}

func (r *round) write(ctx context.Context, id, server, nodeName string) error {
	ctx, release, err := r.cloud.provider.Reserve(ctx, r.requestsNeeded())
	if err != nil {
		return err
	}
	defer release()

	// An action in flight, ours or an earlier leader's, can move the address after we
	// read it as correct. So that read counts only if no action was running before it.
	var pending error
	if r.unsure {
		pending = r.cloud.settled(ctx, id, r.attached, max(r.failed.delay/2, time.Second))
	}
	if errors.Is(pending, errRunning) {
		return pending
	}
	if r.floating.text != "" { // Its labels may have changed since the sync.
		ip, selected, err := r.cloud.ips.since(ctx, r.key, time.Now().Add(-time.Second))
		switch {
		case err != nil:
			return err
		case !selected || ip.ID != id:
			return errSuperseded
		}
	}

	ctx = context.WithValue(ctx, wantedKey{}, func() bool {
		holders := r.view.holders(r.key)
		return len(holders) > 0 && r.view.without(r.serverless).place(holders, r.followed, time.Now()).node == nodeName
	})
	err = cmp.Or(r.cloud.allocator.Attach(ctx, id, server), pending)
	r.server, r.attached, r.unsure = server, time.Now(), err != nil
	switch {
	case errors.Is(err, fipalloc.ErrNotFound):
		r.cloud.ips.drop(r.key, func(ip fipalloc.IP) bool { return ip.ID == id })
	case errors.Is(err, fipalloc.ErrTargetNotFound):
		r.cloud.servers.drop(nodeName, func(id string) bool { return id == server }) // It may have been created again, with another id.
		r.cloud.gone.Store(server, true)
	case errors.Is(err, fipalloc.ErrForbidden):
		r.cloud.access.doubt()
	}
	return err
}

// wantedKey finds, in a context, the func() bool that says whether to write.
type wantedKey struct{}

// lastCheck stops a write that is no longer wanted. It is a transport because locks
// and the budget can hold a request back for seconds after the decision.
type lastCheck struct{ next http.RoundTripper }

func (c lastCheck) RoundTrip(req *http.Request) (*http.Response, error) {
	if wanted, ok := req.Context().Value(wantedKey{}).(func() bool); ok && req.Method != http.MethodGet && !wanted() {
		if req.Body != nil {
			_ = req.Body.Close() // It is in memory.
		}
		return nil, errSuperseded
	}
	return c.next.RoundTrip(req)
}
