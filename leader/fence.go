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
// take effect; see [Token].
//
// Use it for clients that do leader work, as in restConfig.Wrap(elector.Fence),
// and not for those that serve health checks or authentication, which a standby
// needs too. Wrap after [New], or a copy: the elector cannot campaign through
// its own fence. A nil next means [http.DefaultTransport].
func (e *Elector) Fence(next http.RoundTripper) http.RoundTripper {
	if next == nil {
		next = http.DefaultTransport
	}
	return &fence{elector: e, next: next}
}

type fence struct {
	elector *Elector
	next    http.RoundTripper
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
		if req.Header.Get("Upgrade") == "" { // A WebSocket, as for pod exec, starts with a GET.
			return f.next.RoundTrip(req)
		}
	}

	t, err := f.admit(req.Context())
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close() // A RoundTripper must, even when it fails.
		}
		return nil, fmt.Errorf("%s refused: %w", req.Method, err)
	}

	ctx, cancel := context.WithCancelCause(req.Context())
	stop := context.AfterFunc(t.ctx, func() { cancel(t.Check()) })
	finish := func() {
		stop()
		cancel(nil)
	}
	resp, err := f.next.RoundTrip(req.WithContext(ctx))
	if err != nil {
		finish()
		if ended := t.Check(); ended != nil {
			return nil, fmt.Errorf("%s aborted, and may have taken effect: %w", req.Method, ended)
		}
		return nil, err
	}

	// The request lasts until its body is closed.
	switch body := resp.Body.(type) {
	case nil:
		finish()
	case io.ReadWriteCloser: // An upgraded connection, which no context can end.
		stopClosing := context.AfterFunc(t.ctx, func() { _ = body.Close() })
		resp.Body = fencedConn{Writer: body, fencedBody: fencedBody{body, func() { stopClosing(); finish() }}}
	default:
		resp.Body = fencedBody{body, finish}
	}
	return resp, nil
}

// admit returns the term under which a request with ctx may be sent.
func (f *fence) admit(ctx context.Context) (*term, error) {
	if own := termcheck.From(ctx); own != nil {
		if err := own.Check(); err != nil {
			return nil, err
		}
	}
	t := f.elector.term.Load()
	if t == nil {
		return nil, ErrNotLeader
	}
	return t, t.Check()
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
