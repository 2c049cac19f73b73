package leader

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"reflect"
	"slices"
	"sync/atomic"
	"syscall"

	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// client-go's transports for exec, attach and port-forward keep an upgraded
// connection to themselves, where no context and no response body can end it. This
// file finds that connection, so that a fence can close it.

// asksToUpgrade also recognises client-go's WebSocket request, which gets its
// Upgrade header only below every wrapper.
func asksToUpgrade(req *http.Request) bool {
	_, webSocket := req.Header["Sec-Websocket-Protocol"] // It may list none.
	return webSocket || req.Header.Get("Upgrade") != "" || req.Header.Get("X-Stream-Protocol-Version") != ""
}

// upgrade sends a request to upgrade the connection. client-go's transports wait for
// the reply whatever the context says, so it leaves them behind if the term ends.
func (f *fence) upgrade(p permit, req *http.Request) (*http.Response, error) {
	pooled := req.Header.Get("Upgrade") != "" // by net/http, which honours the context
	var dialed atomic.Pointer[net.Conn]
	req = req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		GotConn: func(got httptrace.GotConnInfo) { dialed.Store(&got.Conn) },
	}))

	var resp *http.Response
	replied := make(chan error)
	go func() {
		var err error
		resp, err = f.next.RoundTrip(req) //nolint:bodyclose // The caller does, or the lines below.
		if err == nil && resp.StatusCode == http.StatusSwitchingProtocols {
			if _, inBody := resp.Body.(io.Writer); !inBody {
				f.closeStream(p, valueOf(dialed.Load()))
			}
		}
		// The reply and the term's end may cross. A stream is closed in the background,
		// so one that came too late must not reach the caller.
		if p.check() == nil {
			select {
			case replied <- err:
				return
			case <-p.ctx.Done():
			}
		}
		if err == nil && resp.Body != nil {
			_ = resp.Body.Close()
		}
	}()

	select {
	case err := <-replied:
		return resp, err
	case <-p.ctx.Done():
		if conn := dialed.Load(); conn != nil && !pooled {
			p.term.closeAfter(p.ctx, *conn)
		}
		return nil, context.Cause(p.ctx)
	}
}

// closeStream arranges to close a connection that the transport has upgraded and kept.
func (f *fence) closeStream(p permit, dialed net.Conn) {
	if dialed == nil {
		dialed = spdyConn(f.next)
	}
	if dialed == nil {
		f.elector.logger.Warn("the fence cannot reach this stream's connection, so only its context will end it",
			"transport", fmt.Sprintf("%T", f.next))
		return
	}
	p.term.closeAfter(p.ctx, dialed)
}

// spdyConn returns the connection of client-go's SPDY transport, if that is what
// rt is or wraps. It has no accessor, and reports to no httptrace.
func spdyConn(rt http.RoundTripper) net.Conn {
	for {
		wrapper, ok := rt.(utilnet.RoundTripperWrapper)
		if !ok {
			break
		}
		rt = wrapper.WrappedRoundTripper()
	}
	for v := reflect.ValueOf(rt); v.Kind() == reflect.Pointer && !v.IsNil() && v.Elem().Type().Name() == "SpdyRoundTripper"; {
		if conn := v.Elem().FieldByName("conn"); conn.IsValid() && conn.Type() == reflect.TypeFor[net.Conn]() {
			return *(*net.Conn)(conn.Addr().UnsafePointer())
		}
		v = v.Elem().FieldByName("delegate")
	}
	return nil
}

// A stream is an upgraded connection that is due to be closed.
type stream struct {
	conn net.Conn
	stop func() bool
}

// closeAfter closes conn when ctx ends. Nothing says when its user has closed it, so
// each call lets go of the earlier ones that are closed by now.
func (t *term) closeAfter(ctx context.Context, conn net.Conn) {
	// Closing TLS would first wait to send an alert, perhaps to a peer that is cut off.
	for {
		wrapper, ok := conn.(interface{ NetConn() net.Conn })
		if !ok {
			break
		}
		conn = wrapper.NetConn()
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	t.mu.Lock()
	defer t.mu.Unlock()
	t.streams = append(slices.DeleteFunc(t.streams, func(s stream) bool { return isClosed(s.conn) && s.stop() }), stream{conn, stop})
}

func isClosed(conn net.Conn) bool {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	return err != nil || raw.Control(func(uintptr) {}) != nil
}
