package e2e

import (
	"context"
	"io"
	"net/http"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/cachesync"
)

// sooner makes the checks of caches act five times as soon. Their times are tested in
// internal/cachesync.
func sooner(f func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error { return f(cachesync.WithSpeedup(ctx, 5)) }
}

// traffic measures and disturbs a client's lists and watches of one resource.
type traffic struct {
	unavailable atomic.Bool  // new requests get a 503
	late        atomic.Int64 // how long every watch's data is held back
	bytes       atomic.Int64 // in all replies
}

func newTraffic(cfg *rest.Config, resource string) (*rest.Config, *traffic) {
	t := &traffic{}
	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			if req.Method != http.MethodGet || path.Base(req.URL.Path) != resource {
				return next.RoundTrip(req)
			}
			if t.unavailable.Load() {
				return &http.Response{StatusCode: http.StatusServiceUnavailable, Request: req, Body: io.NopCloser(strings.NewReader("down"))}, nil
			}
			resp, err := next.RoundTrip(req)
			if err == nil {
				resp.Body = t.relay(req, resp.Body)
			}
			return resp, err
		})
	})
	return cfg, t
}

func (t *traffic) relay(req *http.Request, body io.ReadCloser) io.ReadCloser {
	type piece struct {
		data []byte
		due  time.Time
		err  error
	}
	pieces := make(chan piece, 10_000)
	go func() {
		defer close(pieces)
		for buffer := make([]byte, 64<<10); ; {
			n, err := body.Read(buffer)
			t.bytes.Add(int64(n))
			p := piece{data: append([]byte(nil), buffer[:n]...), err: err}
			if req.URL.Query().Has("watch") {
				p.due = time.Now().Add(time.Duration(t.late.Load()))
			}
			if pieces <- p; err != nil {
				return
			}
		}
	}()
	reader, writer := io.Pipe()
	go func() {
		for p := range pieces {
			if wait := time.Until(p.due); wait > 0 {
				alarm.Sleep(req.Context(), wait)
			}
			if _, err := writer.Write(p.data); err != nil {
				_ = body.Close()
			}
			if p.err != nil {
				writer.CloseWithError(p.err)
			}
		}
	}()
	return relayedBody{reader, body}
}

type relayedBody struct {
	*io.PipeReader
	source io.Closer
}

func (b relayedBody) Close() error {
	_ = b.PipeReader.Close()
	return b.source.Close()
}
