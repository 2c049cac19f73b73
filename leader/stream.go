package leader

import (
	"context"
	"net"
	"net/http"
	"reflect"
	"slices"
	"syscall"

	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// client-go's transports for exec, attach and port-forward keep an upgraded
// connection to themselves, where no context and no response body can end it. This
// file finds that connection, so that a fence can close it.

// asksToUpgrade also recognises client-go's WebSocket request, which gets its
// Upgrade header only below every wrapper.
func asksToUpgrade(req *http.Request) bool {
	return req.Header.Get("Upgrade") != "" || req.Header.Get("Sec-Websocket-Protocol") != "" || req.Header.Get("X-Stream-Protocol-Version") != ""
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
