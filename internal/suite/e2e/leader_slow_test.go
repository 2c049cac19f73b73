package e2e

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
)

// wrapTransport passes each of a candidate's requests through f.
func wrapTransport(f func(*http.Request, http.RoundTripper) (*http.Response, error)) func(*leader.Config) {
	return func(cfg *leader.Config) {
		cfg.RESTConfig.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(req *http.Request) (*http.Response, error) { return f(req, next) })
		})
	}
}

// wantRenewals waits for n more renewals, which must all come within the term.
func wantRenewals(t *testing.T, term context.Context, renewals *atomic.Int64, n int64) {
	t.Helper()
	n += renewals.Load()
	testenv.Eventually(t, "the Lease is renewed", func() bool { return renewals.Load() >= n || term.Err() != nil })
	if err := leader.Check(term); err != nil {
		t.Fatal(err)
	}
}

func TestLeaderStaysThroughSlowWrites(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	e.timings = standard
	var renewals atomic.Int64
	a := e.keelson(skipHold, countRenewals(&renewals), wrapTransport(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		// The delay comes first, so a write that is given up never lands.
		if req.Method != http.MethodGet && !alarm.Sleep(req.Context(), 4300*time.Millisecond) {
			return nil, req.Context().Err()
		}
		return next.RoundTrip(req)
	})).start()
	wantRenewals(t, a.leads(), &renewals, 2) // With the write that began it, they outlast RenewDeadline.
	if a.stop(); e.holder() != "" {
		t.Error("the Lease was not released")
	}
}

func TestLeaderStaysThroughSlowConnections(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	e.timings = standard
	var renewals atomic.Int64
	a := e.keelson(skipHold, countRenewals(&renewals), func(cfg *leader.Config) {
		cfg.RESTConfig.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			alarm.Sleep(ctx, 5*time.Second)
			return new(net.Dialer).DialContext(ctx, network, address)
		}
	}).start()
	term := a.leads()
	wantRenewals(t, term, &renewals, 1)
	a.relay.Refuse() // The next renewal needs a new connection.
	a.relay.Heal()
	wantRenewals(t, term, &renewals, 2)
}

func TestLongRetryPeriodIsAcceptedAndHandsOver(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	e.timings = timings{60 * time.Second, 30 * time.Second, 20 * time.Second}
	a, first, b := e.pair()
	lease, err := e.leases().Get(t.Context(), leaseName, metav1.GetOptions{})
	if err != nil || *lease.Spec.LeaseDurationSeconds != 60 || a.log.Count("renew_every=15s") != 1 {
		t.Fatalf("the Lease is %v, %v", lease, err)
	}
	a.stop()
	wantRising(t, first, b.leads())
}
