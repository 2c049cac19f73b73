// Package fakechain is an Akash node for tests. It answers the health and lease
// queries of both the RPC and the REST API, in the shape of each market version,
// and can misbehave. It shares no code with the client that it tests.
package fakechain

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"time"
)

// ChainID is the network that a new node is on.
const ChainID = "keelson-test-1"

// Height is where a new node's chain stands.
const Height = 1_000_000

// Versions are the market versions that a node can serve, oldest first.
var Versions = []string{"v1beta2", "v1beta3", "v1beta4", "v1beta5"}

// An ID names a lease.
type ID struct {
	Owner      string
	DSeq       uint64
	GSeq, OSeq uint32
	Provider   string
}

// A Lease is the chain's record, and how the node corrupts its replies about it.
type Lease struct {
	State               string
	CreatedAt, ClosedOn int64
	Fault               Fault
}

// A Fault corrupts the reply to a query for one lease. Wherever that reply has
// room for a state, it says "closed", so that a client which trusts it fails.
type Fault string

// The faults.
const (
	Hang       Fault = "hang"        // no reply
	Drop       Fault = "drop"        // the connection closes
	Throttled  Fault = "throttled"   // 429
	BadGateway Fault = "bad gateway" // 502
	ProxyPage  Fault = "proxy page"  // an HTML 404 that says "lease not found"
	Redirect   Fault = "redirect"    // 307 to this same node
	Internal   Fault = "internal"    // an error of the node's own
	Empty      Fault = "empty"       // success, with no lease
	Truncated  Fault = "truncated"   // half of the reply
	Oversized  Fault = "oversized"   // 5 MiB of trailing spaces
	NoID       Fault = "no id"       // the ID is where the client does not look
	OtherOSeq  Fault = "other oseq"  // the reply is about the next order
	OtherBSeq  Fault = "other bseq"  // the reply is about another bid
	Stale      Fault = "stale"       // from a node 1,000 blocks behind
	Ahead      Fault = "ahead"       // from a node on a longer chain
	FutureEnd  Fault = "future end"  // closed far above the head
)

// Faults lists them all.
var Faults = []Fault{
	Hang, Drop, Throttled, BadGateway, ProxyPage, Redirect, Internal, Empty,
	Truncated, Oversized, NoID, OtherOSeq, OtherBSeq, Stale, Ahead, FutureEnd,
}

// State is all that a node knows, and how it behaves.
type State struct {
	ChainID, Version string
	Height           int64
	Leases           map[ID]Lease

	BlockAge time.Duration // of the latest block
	Latency  time.Duration // of every reply
	Syncing  bool
	Down     bool // every request gets 503
	// NoHeight leaves the height out of replies about leases, as some proxies do.
	NoHeight bool
	// NoReclaiming makes a v1beta5 node one from before that state existed.
	NoReclaiming bool
	// ListFails makes every list of leases an error.
	ListFails bool
	// Unreadable fails each page of a list that holds one of these leases, as an unreadable
	// escrow payment does.
	Unreadable map[ID]bool
	// Asked is called before each reply about one lease, with no lock held.
	Asked func(ID)
}

// A Node is an [http.Handler], and an [http.RoundTripper] that needs no socket.
type Node struct {
	mu       sync.Mutex
	state    State
	requests int
}

// New returns a healthy node that serves one market version and knows no lease.
func New(version string) *Node {
	return &Node{state: State{ChainID: ChainID, Version: version, Height: Height, Leases: map[ID]Lease{}}}
}

// Change edits the node's state.
func (n *Node) Change(edit func(*State)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	edit(&n.state)
}

// Put records a lease.
func (n *Node) Put(id ID, lease Lease) { n.Change(func(s *State) { s.Leases[id] = lease }) }

// Requests returns how many requests have arrived.
func (n *Node) Requests() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.requests
}

// ServeHTTP answers a POST as the RPC API does, and a GET as the REST API does.
func (n *Node) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// The server notices that a client has left only once the body has been read.
	body, _ := io.ReadAll(r.Body) // A short one is malformed.
	if r.Body = io.NopCloser(bytes.NewReader(body)); !n.serve(w, r) {
		panic(http.ErrAbortHandler)
	}
}

// RoundTrip serves a request in memory.
func (n *Node) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	if !n.serve(w, r) {
		return nil, cmp.Or(r.Context().Err(), http.ErrAbortHandler)
	}
	return w.Result(), nil
}

// An exchange is one request, and the state in which it found the node.
type exchange struct {
	State // without Leases, which only the lock's holder may read
	node  *Node
	w     http.ResponseWriter
	r     *http.Request
	fault Fault
}

// serve reports whether it replied.
func (n *Node) serve(w http.ResponseWriter, r *http.Request) bool {
	x := &exchange{node: n, w: w, r: r}
	n.Change(func(s *State) { x.State, x.Leases, n.requests = *s, nil, n.requests+1 })
	if x.Latency > 0 {
		select {
		case <-time.After(x.Latency):
		case <-r.Context().Done():
			return false
		}
	}
	switch {
	case x.Down:
		http.Error(w, "no healthy upstream", http.StatusServiceUnavailable)
		return true
	case r.Method == http.MethodPost:
		return x.send(x.rpc())
	default:
		return x.send(x.rest())
	}
}

func (x *exchange) send(status int, body []byte) bool {
	x.w.Header().Set("Content-Type", "application/json")
	switch x.fault {
	case Hang:
		<-x.r.Context().Done()
		return false
	case Drop:
		return false
	case Throttled:
		status = http.StatusTooManyRequests
	case BadGateway:
		status = http.StatusBadGateway
	case ProxyPage:
		x.w.Header().Set("Content-Type", "text/html")
		status, body = http.StatusNotFound, []byte("<html>lease not found</html>")
	case Redirect:
		x.w.Header().Set("Location", x.r.URL.RequestURI())
		status = http.StatusTemporaryRedirect
	case Truncated:
		body = body[:len(body)/2]
	case Oversized:
		body = append(body, slices.Repeat([]byte{' '}, 5<<20)...)
	default:
	}
	x.w.WriteHeader(status)
	_, _ = x.w.Write(body) // The client may have gone.
	return true
}

// A record is a lease as it goes on the wire.
type record struct {
	ID
	Lease
	bseq uint32
}

// find returns the record with its fault applied, or the text of an error.
func (x *exchange) find(id ID) (rec record, failure string) {
	if x.Asked != nil {
		x.Asked(id)
	}
	var known bool
	x.node.Change(func(s *State) { rec.Lease, known = s.Leases[id] })
	if !known {
		if x.Version == "v1beta5" {
			return rec, "codespace market code 20: invalid lease: lease not found"
		}
		return rec, "invalid lease: lease not found: invalid request"
	}
	if rec.ID, x.fault = id, rec.Fault; x.fault != "" {
		rec.State, rec.CreatedAt, rec.ClosedOn = "closed", 1, 2
	}
	switch x.fault {
	case Internal:
		return rec, "payment not found"
	case OtherOSeq:
		rec.OSeq++
	case OtherBSeq:
		rec.bseq++
	case Stale:
		x.Height, x.NoHeight = max(x.Height-1000, 2), false
	case Ahead:
		x.Height, x.NoHeight = x.Height+1_000_000, false
	case FutureEnd:
		rec.ClosedOn = x.Height + 1_000_000
	default:
	}
	return rec, ""
}

// list returns one page of at most 100, whatever limit was asked for.
func (x *exchange) list(provider, state string, key []byte) (page []record, next []byte, failure string) {
	switch {
	case x.ListFails:
		return nil, nil, "the store is unreadable"
	case state != "active" && (state != "reclaiming" || x.Version != "v1beta5" || x.NoReclaiming):
		return nil, nil, "invalid state value"
	}
	x.node.Change(func(s *State) {
		for id, lease := range s.Leases {
			if id.Provider == provider && lease.State == state {
				page = append(page, record{ID: id, Lease: lease})
			}
		}
	})
	slices.SortFunc(page, func(a, b record) int {
		return cmp.Or(cmp.Compare(a.DSeq, b.DSeq), cmp.Compare(a.Owner, b.Owner), cmp.Compare(a.GSeq, b.GSeq), cmp.Compare(a.OSeq, b.OSeq))
	})
	const prefix = "\xfb\xef\xff" // "++//" in base64, which a careless client does not escape
	start := 0
	if len(key) > 0 {
		var err error
		if start, err = strconv.Atoi(string(key[min(len(key), len(prefix)):])); err != nil {
			return nil, nil, "invalid pagination key"
		}
	}
	if page = page[min(start, len(page)):]; len(page) > 100 {
		page, next = page[:100], fmt.Append([]byte(prefix), start+100)
	}
	if slices.ContainsFunc(page, func(rec record) bool { return x.Unreadable[rec.ID] }) {
		return nil, nil, "payment not found"
	}
	return page, next, ""
}

func (x *exchange) blockTime() string {
	return time.Now().Add(-x.BlockAge).UTC().Format(time.RFC3339Nano)
}
