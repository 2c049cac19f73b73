package requeuetest

import (
	"context"
	"net/http"
	"testing"
	"time"
)

// Config describes the reconciler under test. Setup is required.
type Config struct {
	// Setup builds a fresh world for one run, such as a new namespace or a new mock. It must
	// pass the transport of each of the reconciler's clients through wrap. Requests made outside a
	// reconcile get no faults, so Setup and Check may use the same clients.
	//
	// The Cleanup and Context of t end with the run.
	Setup func(t testing.TB, wrap Wrapper) World

	// Synctest puts each run in a [testing/synctest] bubble, in which waiting takes no time.
	// The world must then be in memory, with no sockets, and its goroutines must end with the run.
	// A run gets a minute of real time.
	Synctest bool

	// Timeout is how long one run may take to go quiet. The default is 30s, or an hour with Synctest.
	Timeout time.Duration

	// Ignore, if set, picks further requests that are no writes, such as a query that is sent
	// as a POST. Always ignored are reads, upgraded connections and Keystone's logins, and in
	// Kubernetes Events, dry runs, and reviews of tokens and access.
	Ignore func(*http.Request) bool
}

// A Wrapper wraps a transport, and fits rest.Config.Wrap. A nil transport means [http.DefaultTransport].
type Wrapper = func(http.RoundTripper) http.RoundTripper

// A World is what one run works on. Reconcile and Check are required.
type World struct {
	// Reconcile is one reconcile. [ForKeys] and [ForListed] make it from that of a queue or a controller.
	// It must read what it last wrote, so give it a client without a cache. Its context belongs
	// to a term, so leader.Check and leader.Token work.
	Reconcile func(context.Context) error

	// Check returns what is wrong with the end state. It may be called more than once.
	Check func(context.Context) error

	// StartTerm, if set, is called before the first reconcile of each term. Another replica may
	// lead then, so build here whatever the reconciler keeps in memory.
	StartTerm func(context.Context) error
}

// validated returns c with its defaults, or fails the test.
func (c Config) validated(tb testing.TB) Config {
	tb.Helper()
	_, isTest := tb.(*testing.T)
	switch {
	case c.Setup == nil:
		tb.Fatal("requeuetest: Config.Setup is required")
	case c.Synctest && !isTest:
		tb.Fatalf("requeuetest: Config.Synctest needs a *testing.T, and got a %T", tb)
	case c.Timeout < 0:
		tb.Fatalf("requeuetest: Config.Timeout is %v, and must not be negative", c.Timeout)
	case c.Timeout > 0:
	case c.Synctest:
		c.Timeout = time.Hour
	default:
		c.Timeout = 30 * time.Second
	}
	return c
}
