package leader

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader/leadertest"
)

// echoServer starts an HTTP/2 server, whose Lease has the caller's own address as its UID.
func echoServer(t *testing.T) *rest.Config {
	t.Helper()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"uid": %q}}`, r.RemoteAddr)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{CAData: ca}}
}

// clientWithLongTimeout returns a client that a busy machine cannot make time out.
func clientWithLongTimeout(t *testing.T, cfg *rest.Config) *client {
	t.Helper()
	return newElector(t, Config{RESTConfig: cfg, RenewDeadline: 2 * testenv.Timeout, LeaseDuration: time.Hour}).client
}

// connectionID asks an echoServer which connection the client is using.
func connectionID(t *testing.T, c *client) types.UID {
	t.Helper()
	r, err := c.get(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return r.uid()
}

func TestClientSharesNothingWithItsRESTConfig(t *testing.T) {
	cfg := echoServer(t)
	other, err := typedv1.NewForConfigOrDie(cfg).Leases("ns").Get(t.Context(), "lease", metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	cfg.RateLimiter = exhausted{}
	if connectionID(t, clientWithLongTimeout(t, cfg)) == other.UID {
		t.Error("the elector used another client's connection")
	}
	if cfg.RateLimiter == nil || cfg.Dial != nil || cfg.QPS != 0 {
		t.Errorf("the caller's config became %v", cfg)
	}
}

// exhausted is a rate limiter that other clients have used up.
type exhausted struct{ flowcontrol.RateLimiter }

func (exhausted) Wait(context.Context) error { return errors.New("the shared rate limit is used up") }

// timesOut is a context whose deadline passes when it is cancelled.
type timesOut struct{ context.Context }

func (c timesOut) Err() error {
	if c.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}

func TestConnectionThatTimedOutIsNotReused(t *testing.T) {
	c := clientWithLongTimeout(t, echoServer(t))
	first := connectionID(t, c)
	if connectionID(t, c) != first {
		t.Fatal("a sound connection was not reused")
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := c.current.Load().send(timesOut{ctx}, func(ctx context.Context, leases typedv1.LeaseInterface) (*coordinationv1.Lease, error) {
		if _, err := leases.Get(ctx, "lease", metav1.GetOptions{}); err != nil {
			t.Error(err)
		}
		cancel()
		return nil, ctx.Err()
	}); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
	// A request may meet the closed connection before the transport has dropped it.
	var next record
	testenv.Eventually(t, "a read succeeds", func() bool {
		var err error
		next, err = c.get(t.Context())
		return err == nil
	})
	if next.uid() == first {
		t.Error("the connection was reused")
	}
}

func TestWatchIsOnTheOneLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newElector(t, Config{Client: leadertest.NewServer().Client()}).client
		events, err := c.watch(t.Context(), func() {})
		if err != nil {
			t.Fatal(err)
		}
		defer events.Stop()
		for _, name := range []string{"another", "lease"} {
			if _, err := c.create(t.Context(), created("ns", name, "holder", 15, time.Now())); err != nil {
				t.Fatal(err)
			}
		}
		if lease, ok := (<-events.ResultChan()).Object.(*coordinationv1.Lease); !ok || lease.Name != "lease" {
			t.Errorf("the first event is of %v", lease)
		}
	})
}
