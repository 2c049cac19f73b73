package leader_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
)

type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

var accepting = transport(func(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
})

var hanging = transport(func(req *http.Request) (*http.Response, error) {
	<-req.Context().Done()
	return nil, req.Context().Err()
})

func request(ctx context.Context, through http.RoundTripper, method string) error {
	resp, err := through.RoundTrip(httptest.NewRequestWithContext(ctx, method, "/", nil))
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func TestFenceRefusesWritesOutsideATermWhateverTheirContext(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, b := c.pair()
		expect := func(r *replica, writeErr error) {
			t.Helper()
			for method, want := range map[string]error{
				"GET": nil, "HEAD": nil, "OPTIONS": nil,
				"POST": writeErr, "PUT": writeErr, "PATCH": writeErr, "DELETE": writeErr, "PURGE": writeErr,
			} {
				if err := request(context.Background(), r.Fence(accepting), method); !errors.Is(err, want) {
					t.Errorf("%s: got %v, want %v", method, err, want)
				}
			}
		}
		expect(a, nil)
		expect(b, leader.ErrNotLeader)
		a.api.BlackHole()
		advance(leaseDuration)
		expect(a, leader.ErrExpired)
		expect(b, nil)
	})
}

func TestFenceRefusesAStragglerFromAnEarlierTerm(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.replica(skipHold).start()
		straggler := context.WithoutCancel(a.onlyTerm().ctx)
		c.deleteLease()
		c.wantLeader(a)
		if err := request(straggler, a.Fence(accepting), "POST"); !errors.Is(err, leader.ErrDeleted) {
			t.Errorf("got %v", err)
		}
	})
}

func TestFenceAbortsWritesInFlight(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, _ := c.pair()
		fenced := a.Fence(hanging)
		read := testenv.Go(t, func(ctx context.Context) error { return request(ctx, fenced, "GET") })
		a.api.BlackHole()
		started := time.Now()
		if err := request(context.Background(), fenced, "PUT"); !errors.Is(err, leader.ErrExpired) || time.Since(started) != renewDeadline {
			t.Errorf("after %v: %v", time.Since(started), err)
		}
		if advance(time.Minute); read.Returned() {
			t.Error("a read was aborted too")
		}
	})
}

func TestFenceRefusesAWebSocketOutsideATerm(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		fenced := c.replica().Fence(accepting)
		upgrading := transport(func(req *http.Request) (*http.Response, error) {
			req.Header.Set("Upgrade", "websocket")
			return fenced.RoundTrip(req)
		})
		if err := request(t.Context(), upgrading, "GET"); !errors.Is(err, leader.ErrNotLeader) {
			t.Errorf("got %v", err)
		}
	})
}

func TestFenceClosesUpgradedConnections(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, _ := c.pair()
		ours, theirs := net.Pipe()
		resp, err := a.Fence(transport(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusSwitchingProtocols, Body: ours}, nil
		})).RoundTrip(httptest.NewRequestWithContext(t.Context(), "POST", "/exec", nil))
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		if _, ok := resp.Body.(io.Writer); !ok {
			t.Error("the connection cannot be written to")
		}
		a.stop()
		if _, err := theirs.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("the other end read %v", err)
		}
	})
}

func TestOnlyFenceThroughDrainAdmitsALastWrite(t *testing.T) {
	for name, test := range map[string]struct {
		end  func(*cluster, *replica)
		want error
	}{
		"a shutdown":  {func(_ *cluster, a *replica) { a.run.Cancel() }, nil},
		"a step-down": {func(_ *cluster, a *replica) { a.stepDown() }, nil},
		"a loss":      {func(c *cluster, _ *replica) { c.deleteLease() }, leader.ErrDeleted},
		"a loss in the drain": {func(_ *cluster, a *replica) {
			a.run.Cancel()
			a.api.BlackHole()
		}, leader.ErrExpired},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				a := c.replica(skipHold).start()
				a.setDrain(leaseDuration + time.Second)
				ctx := context.WithoutCancel(a.onlyTerm().ctx)
				inFlight := testenv.Go(t, func(context.Context) error { return request(ctx, a.FenceThroughDrain(hanging), "PUT") })
				advance(0)
				test.end(c, a)
				advance(leaseDuration)
				if err := request(ctx, a.Fence(accepting), "PUT"); !errors.Is(err, leader.ErrNotLeader) {
					t.Errorf("Fence: %v", err)
				}
				if err := request(ctx, a.FenceThroughDrain(accepting), "PUT"); !errors.Is(err, test.want) || inFlight.Returned() != (test.want != nil) {
					t.Errorf("FenceThroughDrain: %v; the write in flight has ended: %v", err, inFlight.Returned())
				}
				advance(time.Second)
				if err := request(ctx, a.FenceThroughDrain(accepting), "PUT"); !errors.Is(err, leader.ErrNotLeader) || !inFlight.Returned() {
					t.Errorf("after the drain: %v", err)
				}
			})
		})
	}
}
