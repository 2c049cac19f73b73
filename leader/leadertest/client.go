package leadertest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	typedv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/keelson/keelson/internal/alarm"
)

// A Client is one replica's connection to a [Server], with the faults on it.
// Pass it as leader.Config.Client. It is safe for concurrent use.
//
// A request that hangs returns its context's error when that ends.
type Client struct {
	server    *Server
	faults    faults     // guarded by the server's lock
	container *Container // nil outside a Pod
}

type faults struct {
	crashed    bool // Heal does not cure it
	blackHole  bool
	silent     bool
	latency    time.Duration
	lag        time.Duration
	err        error
	forbidden  []string
	unanswered []time.Duration // for each write that is to get no reply, its delay
}

// Client returns a new client, with no faults.
func (s *Server) Client() *Client { return &Client{server: s} }

// Leases returns the client's view of a namespace.
func (c *Client) Leases(namespace string) typedv1.LeaseInterface {
	return leases{client: c, namespace: namespace}
}

// BlackHole cuts the client off. Its requests hang and never arrive, replies on
// their way are lost, and its watches fall silent.
func (c *Client) BlackHole() {
	c.SilenceWatches()
	c.set(func(f *faults) { f.blackHole = true })
}

// LoseReply makes the next write take effect, and then hang.
func (c *Client) LoseReply() { c.CommitLate(0) }

// CommitLate makes the next write hang, and reach the server after delay even if
// its caller has given up. Like [Client.LoseReply], each call affects one write.
func (c *Client) CommitLate(delay time.Duration) {
	c.set(func(f *faults) { f.unanswered = append(f.unanswered, delay) })
}

// SilenceWatches makes the client's watches, open and new, stay open and
// deliver nothing further.
func (c *Client) SilenceWatches() {
	c.set(func(f *faults) {
		f.silent = true
		for w := range c.server.watchers {
			if w.client == c {
				w.silent, w.pending = true, nil
			}
		}
	})
}

// Slow makes each request take roundTrip, half of it each way, and each watch
// event half of it.
func (c *Client) Slow(roundTrip time.Duration) {
	c.set(func(f *faults) { f.latency = roundTrip })
}

// LagWatches delays each watch event by d, so that replies overtake it.
func (c *Client) LagWatches(d time.Duration) {
	c.set(func(f *faults) { f.lag = d })
}

// Fail makes requests return err without effect, as when connections are
// refused, and closes the client's watches. Fail(nil) undoes it.
func (c *Client) Fail(err error) {
	c.set(func(f *faults) {
		f.err = err
		for w := range c.server.watchers {
			if w.client == c && err != nil {
				w.stop()
			}
		}
	})
}

// Forbid answers 403 to the given RBAC verbs, such as "watch" or "update". Those are
// for Leases; for Pods, give "get pods" or "watch pods".
func (c *Client) Forbid(verbs ...string) {
	c.set(func(f *faults) {
		for _, verb := range verbs {
			f.forbidden = append(f.forbidden, strings.ToLower(strings.TrimSpace(verb)))
		}
	})
}

// Heal removes every fault for new requests. As on a dead connection, those that
// hang go on hanging, and watches that fell silent stay so.
func (c *Client) Heal() {
	c.set(func(f *faults) { *f = faults{crashed: f.crashed, blackHole: f.crashed, silent: f.crashed} })
}

func (c *Client) set(change func(*faults)) {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	change(&c.faults)
}

// authorize is called with the lock held.
func (c *Client) authorize(verb, name string) error {
	if slices.Contains(c.faults.forbidden, verb) {
		verb, onPods := strings.CutSuffix(verb, " pods")
		resource := resource
		if onPods {
			resource = podResource
		}
		return apierrors.NewForbidden(resource, name, fmt.Errorf( //nolint:staticcheck // These are the real server's words.
			`User "leadertest" cannot %s resource %q in API group %q`, verb, resource.Resource, resource.Group))
	}
	return nil
}

// send carries one request through the client's faults. It calls handle with
// the server's lock held, if the request arrives.
func send[T any](ctx context.Context, c *Client, verb, name string, handle func() (T, error)) (T, error) {
	var none T
	if err := ctx.Err(); err != nil {
		return none, err
	}
	arrive := func() (T, error) {
		c.server.mu.Lock()
		defer c.server.mu.Unlock()
		if err := c.authorize(verb, name); err != nil {
			return none, err
		}
		return handle()
	}

	f, write := c.takeFaults(verb)
	switch {
	case f.blackHole:
	case f.err != nil:
		return none, f.err
	case write && len(f.unanswered) > 0:
		alarm.After(f.latency/2+f.unanswered[0], func() { _, _ = arrive() })
	default:
		if !alarm.Sleep(ctx, f.latency/2) {
			break
		}
		reply, err := arrive()
		if alarm.Sleep(ctx, f.latency-f.latency/2) && !c.cutOff() {
			return reply, err
		}
	}
	<-ctx.Done()
	return none, ctx.Err()
}

// takeFaults returns the faults that a request meets, and uses up one that is
// meant for a single write.
func (c *Client) takeFaults(verb string) (met faults, write bool) {
	write = !slices.Contains([]string{"get", "list", "watch", "get pods", "watch pods"}, verb)
	c.set(func(f *faults) {
		met = *f
		if write && len(f.unanswered) > 0 && !f.blackHole && f.err == nil {
			f.unanswered = f.unanswered[1:]
		}
	})
	return met, write
}

func (c *Client) cutOff() bool {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	return c.faults.blackHole
}
