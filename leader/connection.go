package leader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	typedv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/keelson/keelson/internal/crash"
	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/task"
)

// dialTimeout is client-go's. A dial outlives the request that began it, and then
// serves the next.
const dialTimeout = 30 * time.Second

// A connection is one way to the API server, which shares no socket with another.
type connection struct {
	leases typedv1.LeaseInterface
	pods   crash.API // nil if Config.Client has none
	close  func()    // closes its sockets; the next request opens another
}

func newConnection(cfg *Config) (*connection, error) {
	if cfg.Client != nil {
		leases := cfg.Client.Leases(cfg.Namespace)
		pods, ok := leases.(crash.API)
		if !ok && cfg.Pod != "" {
			return nil, errors.New("Config.Pod needs Config.RESTConfig, or a Client from leadertest")
		}
		return &connection{leases: leases, pods: pods, close: func() {}}, nil
	}
	own := rest.CopyConfig(cfg.RESTConfig)
	own.Timeout = 0 // It would cut the watch short.
	own.RateLimiter, own.QPS, own.Burst = nil, 50, 100
	if own.Dial == nil {
		own.Dial = (&net.Dialer{Timeout: dialTimeout}).DialContext
	}
	// A dialer of our own also keeps client-go from sharing a cached transport.
	dialer := connrotation.NewDialer(own.Dial)
	own.Dial = dialer.DialContext
	own.Wrap(func(next http.RoundTripper) http.RoundTripper { return retryAfterReader{next} })
	own.UserAgent = cmp.Or(own.UserAgent, rest.DefaultKubernetesUserAgent())
	shared, err := rest.HTTPClientFor(own)
	if err != nil {
		return nil, fmt.Errorf("Config.RESTConfig: %w", err)
	}
	coordination, leasesErr := typedv1.NewForConfigAndClient(own, shared)
	core, podsErr := corev1.NewForConfigAndClient(own, shared)
	if err := cmp.Or(leasesErr, podsErr); err != nil {
		return nil, fmt.Errorf("Config.RESTConfig: %w", err)
	}
	return &connection{leases: coordination.Leases(cfg.Namespace), pods: crash.NewAPI(core), close: dialer.CloseAll}, nil
}

// A request is one call of the Lease API.
type request func(context.Context, typedv1.LeaseInterface) (*coordinationv1.Lease, error)

// send makes one request. If ctx's deadline passes first, the connection is closed.
func (c *connection) send(ctx context.Context, req request) (record, error) {
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	lease, err := withRetryAfter(ctx, func(ctx context.Context) (*coordinationv1.Lease, error) { return req(ctx, c.leases) })
	if err == nil {
		return recordOf(lease), nil
	}
	if ctx.Err() == context.DeadlineExceeded && connected.Load() {
		// HTTP/2 would reset only the stream, and reuse a dead connection for 45s.
		c.close()
	}
	return record{}, err
}

// unlessStuck makes a request, and returns ErrStuck if that outlives its deadline by
// StopTimeout. A credential plugin, for one, ignores the request's context.
func unlessStuck[T any](cfg *Config, request func() (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 2) // for the report, and a return after it
	watchdog := task.Watchdog{Limit: cfg.stuckRequestTimeout(), Stuck: func(err error) { done <- outcome{err: err} }}
	go func() {
		o := outcome{err: task.ErrGoexit}
		defer func() { done <- o }()
		watchdog.Call("a request for the Lease", func() { o.value, o.err = request() })
	}()
	o := <-done
	return o.value, o.err
}

type retryAfterKey struct{}

// withRetryAfter calls f, and adds to its error any delay that the server asked for.
func withRetryAfter[T any](ctx context.Context, f func(context.Context) (T, error)) (T, error) {
	var header atomic.Int64
	result, err := f(context.WithValue(ctx, retryAfterKey{}, &header))
	inBody, _ := apierrors.SuggestsClientDelay(err)
	if seconds := max(header.Load(), int64(inBody)); err != nil && seconds > 0 {
		err = errclass.Retry(err, time.Duration(seconds)*time.Second)
	}
	return result, err
}

// A retryAfterReader takes the Retry-After header out of a reply, for withRetryAfter.
// client-go would sleep on it and retry, knowing nothing of the term, and the elector
// would see only its own deadline pass.
type retryAfterReader struct{ next http.RoundTripper }

// WrappedRoundTripper lets client-go reach the transport underneath.
func (r retryAfterReader) WrappedRoundTripper() http.RoundTripper { return r.next }

func (r retryAfterReader) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := r.next.RoundTrip(req)
	if header, ok := req.Context().Value(retryAfterKey{}).(*atomic.Int64); ok && err == nil {
		seconds, _ := strconv.ParseInt(resp.Header.Get("Retry-After"), 10, 32) // Kubernetes sends no dates.
		header.Store(seconds)
		resp.Header.Del("Retry-After")
	}
	return resp, err
}
