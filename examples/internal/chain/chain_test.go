package chain

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/internal/testing/fakechain"
)

var (
	id     = akash.LeaseID{Owner: "akash1owner", DSeq: 1<<63 + 5, GSeq: 2, OSeq: 3, Provider: "akash1provider"}
	closed = fakechain.Lease{State: "closed", CreatedAt: 100, ClosedOn: 200}
)

func config(rest bool, transport http.RoundTripper) Config {
	return Config{URL: &url.URL{Scheme: "http", Host: "in-memory"}, REST: rest, ChainID: fakechain.ChainID, Transport: transport}
}

// overBoth runs a test in simulated time, with a closed lease and a healthy head.
func overBoth(t *testing.T, rate float64, test func(*testing.T, *fakechain.Node, *Client, Head)) {
	for name, rest := range map[string]bool{"rpc": false, "rest": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				node := fakechain.New("v1beta5")
				node.Put(fakechain.ID(id), closed)
				cfg := config(rest, node)
				cfg.Rate = rate
				c := New(cfg)
				head, err := c.Head(t.Context())
				if err != nil {
					t.Fatal(err)
				}
				test(t, node, c, head)
			})
		})
	}
}

func TestVersionsAreNegotiatedAndRemembered(t *testing.T) {
	overBoth(t, 0, func(t *testing.T, node *fakechain.Node, c *Client, head Head) {
		want := Lease{ID: id, State: Closed, CreatedAt: 100, ClosedOn: 200, Height: fakechain.Height}
		for _, version := range append(fakechain.Versions, "v1beta3") {
			node.Change(func(s *fakechain.State) { s.Version = version })
			if got, err := c.Lease(t.Context(), head, id); got != want || err != nil {
				t.Errorf("%s: %+v, %v", version, got, err)
			}
			before := node.Requests()
			if _, err := c.Lease(t.Context(), head, akash.LeaseID{}); !errors.Is(err, ErrNotFound) || node.Requests() != before+1 {
				t.Errorf("%s: %v, in %d requests", version, err, node.Requests()-before)
			}
		}
	})
}

func TestANodeFromBeforeReclaiming(t *testing.T) {
	overBoth(t, 0, func(t *testing.T, node *fakechain.Node, c *Client, head Head) {
		node.Change(func(s *fakechain.State) { s.NoReclaiming = true })
		node.Put(fakechain.ID(id), fakechain.Lease{State: "active", CreatedAt: 100})
		if live, err := c.Live(t.Context(), head, id.Provider); err != nil || len(live) != 1 || live[0].ID != id {
			t.Errorf("%v, %v", live, err)
		}
		if _, err := c.Lease(t.Context(), head, akash.LeaseID{}); !errors.Is(err, ErrNotFound) {
			t.Error(err)
		}
	})
}

func TestEveryFaultIsAnError(t *testing.T) {
	overBoth(t, 0, func(t *testing.T, node *fakechain.Node, c *Client, head Head) {
		for _, fault := range fakechain.Faults {
			node.Put(fakechain.ID(id), fakechain.Lease{Fault: fault})
			before := node.Requests()
			if got, err := c.Lease(t.Context(), head, id); err == nil || errors.Is(err, ErrNotFound) || got != (Lease{}) || node.Requests() != before+1 {
				t.Errorf("%s: %+v, %v, in %d requests", fault, got, err, node.Requests()-before)
			}
		}
	})
}

func TestAgeIsCountedFromTheLowerHeight(t *testing.T) {
	overBoth(t, 0, func(t *testing.T, node *fakechain.Node, c *Client, head Head) {
		for drift, want := range map[int64]time.Duration{-20: 400 * time.Second, 0: 500 * time.Second, 20: 500 * time.Second} {
			node.Change(func(s *fakechain.State) { s.Height = fakechain.Height + drift })
			if lease, err := c.Lease(t.Context(), head, id); err != nil || lease.Since(fakechain.Height-100) != want {
				t.Errorf("%+d blocks: %+v, %v", drift, lease, err)
			}
		}

		// The chain moves on during a long pass.
		time.Sleep(time.Hour)
		node.Change(func(s *fakechain.State) { s.Height = fakechain.Height + 600 })
		node.Put(fakechain.ID(id), fakechain.Lease{State: "closed", CreatedAt: 100, ClosedOn: fakechain.Height + 590})
		if lease, err := c.Lease(t.Context(), head, id); err != nil || lease.Since(lease.ClosedOn) >= 0 {
			t.Errorf("%+v, %v", lease, err)
		}
	})
}

func TestTheHeadMayWobbleButNotGoBack(t *testing.T) {
	overBoth(t, 0, func(t *testing.T, node *fakechain.Node, c *Client, _ Head) {
		for _, step := range []struct {
			drift int64
			ok    bool
		}{{-20, true}, {-40, false}, {-40, false}, {0, true}} {
			node.Change(func(s *fakechain.State) { s.Height = fakechain.Height + step.drift })
			if _, err := c.Head(t.Context()); (err == nil) != step.ok {
				t.Errorf("%+d blocks: %v", step.drift, err)
			}
		}
	})
}

func TestTheRateIsKept(t *testing.T) {
	overBoth(t, 20, func(t *testing.T, _ *fakechain.Node, c *Client, head Head) {
		start := time.Now()
		for range 101 {
			if _, err := c.Lease(t.Context(), head, id); err != nil {
				t.Fatal(err)
			}
		}
		if took := time.Since(start).Round(time.Millisecond); took != 5*time.Second {
			t.Errorf("101 queries took %v", took)
		}
	})
}

func TestTheBreakerCountsOnlyOutages(t *testing.T) {
	overBoth(t, 0, func(t *testing.T, node *fakechain.Node, c *Client, head Head) {
		sent := func(ctx context.Context, fault fakechain.Fault) int {
			node.Put(fakechain.ID(id), fakechain.Lease{State: "active", Fault: fault})
			before := node.Requests()
			for range 50 {
				_, _ = c.Lease(ctx, head, id)
			}
			return node.Requests() - before
		}
		check := func(what string, fault fakechain.Fault, want int) {
			t.Helper()
			if got := sent(t.Context(), fault); got != want {
				t.Errorf("%s: %d of 50 queries were sent, want %d", what, got, want)
			}
		}
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		sent(cancelled, "")
		check("the node's own errors", fakechain.Internal, 50)
		check("an outage", fakechain.Throttled, tripAfter)
		time.Sleep(openFor + time.Second)
		check("after a rest", fakechain.Hang, 1)
		if _, err := c.Head(t.Context()); err != nil {
			t.Fatal(err)
		}
		check("after a health check", "", 50)
	})
}

func TestQueriesThatWaitForTheRateHeedTheBreaker(t *testing.T) {
	overBoth(t, 20, func(t *testing.T, node *fakechain.Node, c *Client, head Head) {
		node.Put(fakechain.ID(id), fakechain.Lease{State: "active", Fault: fakechain.Throttled})
		before := node.Requests()
		var asking sync.WaitGroup
		for range 50 {
			asking.Go(func() { _, _ = c.Lease(t.Context(), head, id) })
		}
		asking.Wait()
		start := time.Now()
		for range 50 {
			_, _ = c.Lease(t.Context(), head, id)
		}
		if sent := node.Requests() - before; sent != tripAfter || time.Since(start) != 0 {
			t.Errorf("%d queries were sent, and refusing took %v", sent, time.Since(start))
		}
	})
}

func TestAnAddressIsItsHostPortPathAndQuery(t *testing.T) {
	at := func(text string) *Client {
		u, err := url.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		return New(Config{URL: u})
	}
	for text, want := range map[string]bool{
		"HTTPS://Node.Example/rpc/": true, "https://me:secret@node.example:443/rpc": true,
		"https://node.example:8443/rpc": false, "https://other.example/rpc": false,
		"https://node.example/other": false, "https://node.example/rpc?node=2": false,
	} {
		if got := at(text).SameAddress(at("https://node.example/rpc")); got != want {
			t.Errorf("%s: %v", text, got)
		}
	}
}

// canned gives every request the same reply.
type canned string

func (c canned) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(string(c)))}, nil
}

func TestPagesThatRepeatAreAnError(t *testing.T) {
	c := New(config(true, canned(`{"leases": [], "pagination": {"next_key": "YQ=="}}`)))
	if _, err := c.Live(t.Context(), Head{}, id.Provider); err == nil || !strings.Contains(err.Error(), "repeat") {
		t.Error(err)
	}
}

func TestSilenceAboutSyncingIsNotHealth(t *testing.T) {
	for _, rest := range []bool{false, true} {
		if _, err := New(config(rest, canned(`{"result": {}}`))).Head(t.Context()); err == nil || !strings.Contains(err.Error(), "syncing") {
			t.Error(err)
		}
	}
}

// FuzzReply checks that whatever a node sends, only a sound lease with the right ID comes out.
func FuzzReply(f *testing.F) {
	f.Add(`{"lease": {"id": {"owner": "akash1owner", "dseq": "9223372036854775813", "gseq": 2, "oseq": 3, "provider": "akash1provider"},
		"state": "closed", "created_at": "1", "closed_on": "2"}}`)
	f.Add(`{"result": {"response": {"code": 0, "value": "CgIQAw==", "height": "1000"}}}`)
	f.Add(`{"error": {"message": "x"}, "syncing": false, "leases": [null], "block": null}`)
	f.Add(`{"leases": [{"lease": {"id": {"provider": "akash1provider"}, "state": "active", "created_at": "999"}}]}`)
	f.Add(`{"syncing": false, "block": {"header": {"chain_id": "` + fakechain.ChainID + `", "height": "9", "time": "2025-01-01T00:00:00Z"}}}`)
	f.Add(`{"result": {"node_info": {"network": "` + fakechain.ChainID + `"},
		"sync_info": {"catching_up": false, "latest_block_height": "9", "latest_block_time": "2025-01-01T00:00:00Z"}}}`)
	f.Fuzz(func(t *testing.T, body string) {
		for _, rest := range []bool{false, true} {
			c, head := New(config(rest, canned(body))), Head{Height: 1000, read: time.Now()}
			if lease, err := c.Lease(t.Context(), head, id); err == nil && (lease.ID != id || lease.ClosedOn < 0 || lease.ClosedOn > 2000) {
				t.Errorf("%+v", lease)
			}
			lenient := config(rest, canned(body))
			lenient.MaxBlockAge = 100 * 365 * 24 * time.Hour // Or no fixed reply would be recent enough.
			if head, err := New(lenient).Head(t.Context()); err == nil && (head.ChainID != fakechain.ChainID || head.Height <= 0 || head.Time.IsZero()) {
				t.Errorf("%+v", head)
			}
			live, err := c.Live(t.Context(), head, id.Provider)
			for _, lease := range live {
				if err != nil || lease.ID.Provider != id.Provider || !lease.State.Live() || lease.CreatedAt < 0 || lease.CreatedAt > 2000 {
					t.Errorf("%+v, %v", lease, err)
				}
			}
		}
	})
}

// The bytes are written out from the .proto files' field numbers, so that they do not depend on the fake.
const (
	wireID    = "\x0a\x01o" + "\x10\xac\x02" + "\x18\x02" + "\x20\x03" + "\x2a\x01p"
	wireLease = "\x0a\x16" + "\x0a\x0d" + wireID + "\x10\x03" + "\x20\x07" + "\x28\x89\x01"
)

func TestTheWireFormat(t *testing.T) {
	want := Lease{ID: akash.LeaseID{Owner: "o", DSeq: 300, GSeq: 2, OSeq: 3, Provider: "p"}, State: Closed, CreatedAt: 7, ClosedOn: 137}
	if got := encodeLeaseRequest(want.ID); string(got) != "\x0a\x0d"+wireID {
		t.Errorf("request %q", got)
	}
	if got, err := decodeLease(message(wireLease), 0); got != want || err != nil {
		t.Errorf("%+v, %v", got, err)
	}
	for name, bad := range map[string]string{
		"cut short":       wireLease[:len(wireLease)-1],
		"two leases":      wireLease + wireLease,
		"state as text":   "\x0a\x03\x12\x01\x03",
		"gseq of 33 bits": "\x0a\x08\x0a\x06\x18\x82\x80\x80\x80\x10",
	} {
		if got, err := decodeLease(message(bad), 0); err == nil {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

// FuzzProto checks that a lease decodes the same alone, in a list and beside an unknown field.
func FuzzProto(f *testing.F) {
	f.Add([]byte(wireLease))
	f.Add([]byte("\x0a\x02\x10\x09\x12\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		lease, err := decodeLease(data, 0)
		page, _, listErr := decodeList(message{}.bytes(1, append(message{}.varint(99, 1), data...)), 0)
		if (err == nil) != (listErr == nil) || err == nil && (len(page) != 1 || page[0] != lease) {
			t.Errorf("%+v, %v; in a list %+v, %v", lease, err, page, listErr)
		}
	})
}
