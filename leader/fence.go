package leader

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/keelson/keelson/internal/termcheck"
)

// Fence wraps a transport so that only the leader can change anything through
// it, whatever context the caller uses. GET, HEAD, OPTIONS and TRACE pass,
// unless they ask to upgrade the connection. Other requests are refused outside a
// term, or if their context belongs to one that has ended, and are aborted when
// the term ends. The error matches [ErrNotLeader]. An aborted request may still
// take effect; see [Token]. An upgraded connection, as for exec, attach or
// port-forward, is closed when the term ends. client-go's executors may report that
// as success, so call [Check] after one has returned.
//
// Use it for clients that do leader work, as in restConfig.Wrap(elector.Fence),
// and not for those that serve health checks or authentication, which a standby
// needs too. Wrap after [New], or a copy: the elector cannot campaign through
// its own fence. A nil next means [http.DefaultTransport].
func (e *Elector) Fence(next http.RoundTripper) http.RoundTripper {
	return &fence{elector: e, next: orDefault(next)}
}

// FenceThroughDrain is like [Elector.Fence], but after a shutdown or a [StepDown] it
// lets the work write until it has returned, for as long as the Lease is still
// being renewed. A loss of the Lease stops writes at once.
//
// Use it where a cancelled reconcile records its progress. That last write needs a
// context that is not cancelled, such as one from [context.WithoutCancel].
func (e *Elector) FenceThroughDrain(next http.RoundTripper) http.RoundTripper {
	return &fence{elector: e, next: orDefault(next), throughDrain: true}
}

func orDefault(rt http.RoundTripper) http.RoundTripper {
	if rt == nil {
		return http.DefaultTransport
	}
	return rt
}

type fence struct {
	elector      *Elector
	next         http.RoundTripper
	throughDrain bool
}

// A permit is what lets a write pass: a context within a term.
type permit struct {
	term *term
	ctx  context.Context
}

func (p permit) check() error { return p.term.check(p.ctx) }

// permit picks one of the contexts of t, or of a part of it.
func (f *fence) permit(working, held context.Context, t *term) permit {
	if f.throughDrain {
		return permit{t, held}
	}
	return permit{t, working}
}

// WrappedRoundTripper lets client-go reach the transport underneath.
func (f *fence) WrappedRoundTripper() http.RoundTripper { return f.next }

// CloseIdleConnections lets http.Client reach the transport underneath.
func (f *fence) CloseIdleConnections() {
	(&http.Client{Transport: f.next}).CloseIdleConnections()
}

func (f *fence) RoundTrip(req *http.Request) (*http.Response, error) {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		if !asksToUpgrade(req) { // A WebSocket, as for pod exec, starts with a GET.
			return f.next.RoundTrip(req)
		}
	}

	p, err := f.admit(req.Context())
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close() // A RoundTripper must, even when it fails.
		}
		return nil, fmt.Errorf("%s refused: %w", req.Method, err)
	}

	ctx, cancel := context.WithCancelCause(req.Context())
	stop := context.AfterFunc(p.ctx, func() { cancel(p.check()) })
	finish := func() {
		stop()
		cancel(nil)
	}
	var resp *http.Response
	if req = req.WithContext(ctx); asksToUpgrade(req) {
		resp, err = f.upgrade(p, req)
	} else {
		resp, err = f.next.RoundTrip(req)
	}
	if err != nil {
		finish()
		if ended := p.check(); ended != nil {
			return nil, fmt.Errorf("%s aborted, and may have taken effect: %w", req.Method, ended)
		}
		return nil, err
	}

	// The request lasts until its body is closed.
	switch body := resp.Body.(type) {
	case nil:
		finish()
	case io.ReadWriteCloser: // An upgraded connection, which no context can end.
		stopClosing := context.AfterFunc(p.ctx, func() { _ = body.Close() })
		resp.Body = fencedConn{Writer: body, fencedBody: fencedBody{body, func() { stopClosing(); finish() }}}
	default:
		resp.Body = fencedBody{body, finish}
	}
	return resp, nil
}

// admit returns the permit under which a request with ctx may be sent.
func (f *fence) admit(ctx context.Context) (permit, error) {
	var err error
	switch own := termcheck.From(ctx).(type) {
	case nil:
	case *term:
		err = f.permit(own.ctx, own.held, own).check()
	case *part:
		p := f.permit(own.ctx, own.held, own.term)
		err = p.check()
		//mutant:false A write is aborted when its slot moves.
		if own.elector == f.elector {
			return p, err
		}
	default:
		err = own.Check()
	}
	if err != nil {
		return permit{}, err
	}
	t := f.elector.term.Load()
	if t == nil {
		return permit{}, ErrNotLeader
	}
	//mutant:false A member writes nothing during the hold.
	if t.group != nil && t.group.InHold() {
		return permit{}, fmt.Errorf("%w: the hold of a new Lease is not over", ErrNotLeader)
	}
	p := f.permit(t.ctx, t.held, t)
	return p, p.check()
}

type fencedBody struct {
	io.ReadCloser
	finish func()
}

func (b fencedBody) Close() error {
	defer b.finish()
	return b.ReadCloser.Close()
}

type fencedConn struct {
	io.Writer
	fencedBody
}
