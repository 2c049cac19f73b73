// Package chain asks an Akash node about leases, over its RPC or its REST API.
// It returns only answers that it has checked: any doubt is an error.
package chain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/examples/internal/akash"
)

// BlockTime turns blocks into time. Real blocks take about 6s, so the result errs on the short side.
const BlockTime = 5 * time.Second

// maxPages ends a list that never would.
const maxPages = 1000

// versions are those of the market module that are understood, newest first.
var versions = [...]string{"v1beta5", "v1beta4", "v1beta3", "v1beta2"}

// ErrNotFound means that the node does not know a lease. That proves nothing: a
// node that lags says the same.
var ErrNotFound = errors.New("lease not found")

var (
	errUnserved     = errors.New("the node serves no market version from v1beta2 to v1beta5")
	errUnknownState = errors.New("the node does not know that lease state")
)

// A State is a lease's state, as the chain names it. There may be others than these.
type State string

// The states of a lease.
const (
	Active            State = "active"
	Reclaiming        State = "reclaiming"
	InsufficientFunds State = "insufficient_funds"
	Closed            State = "closed"
)

// Live reports whether the provider must run the lease.
func (s State) Live() bool { return s == Active || s == Reclaiming }

// Final reports whether the lease has ended for good.
func (s State) Final() bool { return s == Closed || s == InsufficientFunds }

// A Lease is the chain's record of one lease.
type Lease struct {
	ID                  akash.LeaseID
	State               State
	CreatedAt, ClosedOn int64 // block heights
	// Height is the block that the answer is known to hold for: the lower of the
	// head and the reply's own height.
	Height int64

	bseq uint64
}

// A Head is the latest block of a node that was found healthy.
type Head struct {
	ChainID string
	Height  int64
	Time    time.Time

	read time.Time
}

// Config configures a [Client].
type Config struct {
	URL     *url.URL
	REST    bool   // URL is the REST API, not the RPC one
	ChainID string // the only network to believe

	MaxBlockAge time.Duration     // of a healthy node's latest block; 2m
	Timeout     time.Duration     // of each request; 10s
	Rate        float64           // lease queries a second; zero for no limit
	Transport   http.RoundTripper // optional
}

// An api is one way to talk to a node. A height of zero means that the reply had none.
type api interface {
	status(ctx context.Context) (head Head, syncing bool, err error)
	lease(ctx context.Context, version string, id akash.LeaseID) (Lease, error)
	leases(ctx context.Context, version, provider string, state State, key []byte) (page []Lease, next []byte, err error)
}

// A Client asks one node. It is safe for concurrent use.
type Client struct {
	cfg      Config
	api      api
	throttle *throttle
	version  atomic.Int32 // index of the version that last worked

	mu      sync.Mutex
	highest int64
	sighted map[akash.LeaseID]bool // see TakeSightings
}

// New returns a client. It makes no request.
func New(cfg Config) *Client {
	cfg.MaxBlockAge = cmp.Or(cfg.MaxBlockAge, 2*time.Minute)
	c := &Client{cfg: cfg, throttle: newThrottle(cfg.Rate)}
	if link := newLink(cfg); cfg.REST {
		c.api = restAPI{link}
	} else {
		c.api = rpcAPI{link}
	}
	return c
}

// Host names the node. The rest of its URL may hold a secret.
func (c *Client) Host() string { return c.cfg.URL.Host }

// SameAddress reports whether two clients have the same host, port, path and query.
// It catches a pasted URL, and cannot know when two addresses lead to one node.
func (c *Client) SameAddress(other *Client) bool {
	address := func(u *url.URL) [4]string {
		port := cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
		return [...]string{strings.ToLower(u.Hostname()), port, strings.TrimRight(u.Path, "/"), u.Query().Encode()}
	}
	return address(c.cfg.URL) == address(other.cfg.URL)
}

// Concurrency is how many leases to ask about at once. A node that needs a rate
// limit is often behind a gateway that limits connections too.
func (c *Client) Concurrency() int {
	if c.cfg.Rate > 0 {
		return 16
	}
	return 32
}

// lag is how many blocks two healthy nodes behind one address may be apart.
func (c *Client) lag() int64 { return int64(c.cfg.MaxBlockAge/BlockTime) + 1 }

// Head returns the latest block, provided the node is on the expected chain, is not
// syncing, has a recent block, and has not gone back in height.
func (c *Client) Head(ctx context.Context) (Head, error) {
	c.mu.Lock()
	highest := c.highest // Before the request, so that a slow reply is not taken for a step back.
	c.mu.Unlock()

	read := time.Now()
	head, syncing, err := c.api.status(ctx)
	switch age := time.Since(head.Time); {
	case err != nil:
	case head.ChainID != c.cfg.ChainID:
		err = fmt.Errorf("it is on the chain %.64q, not %q", head.ChainID, c.cfg.ChainID)
	case syncing:
		err = errors.New("it is still syncing")
	case head.Height <= 0 || head.Height > maxHeight:
		err = fmt.Errorf("it reports the height %d", head.Height)
	case age > c.cfg.MaxBlockAge:
		err = fmt.Errorf("its latest block is %v old, and the limit is %v", age.Round(time.Second), c.cfg.MaxBlockAge)
	case age < -c.cfg.MaxBlockAge:
		err = fmt.Errorf("its latest block is dated %s, in the future: check the clocks", head.Time.Format(time.RFC3339))
	case head.Height < highest-c.lag():
		err = fmt.Errorf("its height went back from %d to %d; if the chain was reset, restart this program to accept that", highest, head.Height)
	}
	if err != nil {
		return Head{}, c.withHost(err)
	}

	c.mu.Lock()
	c.highest = max(c.highest, head.Height)
	c.mu.Unlock()
	c.throttle.resetBreaker()
	head.read = read
	return head, nil
}

// Lease asks for exactly one lease, at the node's latest height, and checks the
// reply against a result of [Client.Head].
func (c *Client) Lease(ctx context.Context, head Head, id akash.LeaseID) (lease Lease, err error) {
	err = c.negotiate(ctx, func(version string) (err error) {
		lease, err = c.api.lease(ctx, version, id)
		c.sight(lease)
		return err
	})
	if err == nil && (lease.ID != id || lease.bseq != 0) {
		err = fmt.Errorf("it answered about another lease, %.160q (bid %d)", lease.ID, lease.bseq)
	}
	if err == nil {
		err = c.checkHeights(head, &lease)
	}
	if err != nil {
		return Lease{}, c.withHost(err)
	}
	return lease, nil
}

// Live lists a provider's live leases. Absence from the list proves nothing. With an
// error, it still returns those that it has read and checked.
func (c *Client) Live(ctx context.Context, head Head, provider string) (live []Lease, failure error) {
	for _, state := range []State{Active, Reclaiming} {
		leases, err := c.list(ctx, provider, state)
		if state == Reclaiming && errors.Is(err, errUnknownState) {
			break // It came with node v2.1.
		}
		for _, lease := range leases {
			if lease.ID.Provider != provider || !lease.State.Live() || lease.bseq != 0 {
				continue
			}
			if problem := c.checkHeights(head, &lease); problem != nil {
				err = cmp.Or(err, problem)
			} else {
				live = append(live, lease)
			}
		}
		if err != nil && failure == nil {
			failure = c.withHost(fmt.Errorf("list the %s leases: %w", state, err))
		}
	}
	return live, failure
}

// TakeSightings returns every lease that a reply has called live since the last call. That
// includes replies which failed their checks: too little to act on, but reason to hold back.
func (c *Client) TakeSightings() map[akash.LeaseID]bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	sighted := c.sighted
	c.sighted = nil
	return sighted
}

func (c *Client) sight(leases ...Lease) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, lease := range leases {
		if c.sighted == nil {
			c.sighted = map[akash.LeaseID]bool{}
		}
		if lease.State.Live() {
			c.sighted[lease.ID] = true
		}
	}
}

func (c *Client) list(ctx context.Context, provider string, state State) (all []Lease, err error) {
	var key []byte
	seen := map[string]bool{}
	for len(seen) < maxPages && !seen[string(key)] {
		seen[string(key)] = true
		var page []Lease
		var next []byte
		if err := c.negotiate(ctx, func(version string) (err error) {
			page, next, err = c.api.leases(ctx, version, provider, state, key)
			c.sight(page...)
			return err
		}); err != nil {
			return all, err
		}
		if all, key = append(all, page...), next; len(key) == 0 {
			return all, nil
		}
	}
	return all, fmt.Errorf("the pages repeat, or there are over %d", maxPages)
}

// negotiate calls ask with the version that last worked. If the node does not
// serve it, as after an upgrade, it goes through the others.
func (c *Client) negotiate(ctx context.Context, ask func(version string) error) error {
	last := int(c.version.Load())
	order := []int{last}
	for i := range versions {
		if i != last {
			order = append(order, i)
		}
	}
	for _, i := range order {
		err := c.throttle.do(ctx, func() error { return ask(versions[i]) })
		if errors.Is(err, errUnserved) {
			continue
		}
		if err == nil || errors.Is(err, ErrNotFound) {
			c.version.Store(int32(i))
		}
		return err
	}
	return errUnserved
}

// maxHeight keeps arithmetic on heights from overflowing.
const maxHeight = 1 << 48

// checkHeights checks a reply's heights, because behind a load balancer it may come from
// another node than the head did.
func (c *Client) checkHeights(head Head, lease *Lease) error {
	// No chain makes more than a block a second.
	ceiling := head.Height + c.lag() + int64(time.Since(head.read)/time.Second)
	if at := lease.Height; at != 0 {
		if at < head.Height-c.lag() || at > ceiling {
			return fmt.Errorf("it answered from block %d, and its head is %d", at, head.Height)
		}
		ceiling = at
	}
	if lease.CreatedAt < 0 || lease.ClosedOn < 0 || max(lease.CreatedAt, lease.ClosedOn) > ceiling {
		return fmt.Errorf("it has a lease created at block %d and closed at %d, and its head is %d: was the chain reset?",
			lease.CreatedAt, lease.ClosedOn, head.Height)
	}
	lease.Height = min(head.Height, ceiling)
	return nil
}

func (c *Client) withHost(err error) error { return fmt.Errorf("node %s: %w", c.Host(), err) }

// Since estimates the time from a block to the lease's Height. It is negative for a later block.
func (l Lease) Since(block int64) time.Duration {
	const most = 1 << 30 // blocks, which a Duration can hold
	return time.Duration(max(-most, min(l.Height-block, most))) * BlockTime
}
