package e2e

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/relay"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
)

const leaseName = "lease"

type timings struct{ lease, renew, retry time.Duration }

var (
	// quick still rides out the stalls of a busy machine.
	quick    = timings{6 * time.Second, 4 * time.Second, 400 * time.Millisecond}
	standard = timings{15 * time.Second, 10 * time.Second, 2 * time.Second}
)

func (t timings) config(api *rest.Config, namespace string) leader.Config {
	return leader.Config{
		RESTConfig: api, Namespace: namespace, Name: leaseName,
		LeaseDuration: t.lease, RenewDeadline: t.renew, RetryPeriod: t.retry,
	}
}

// An election is one Lease on the real server. It fails the test if two of its
// candidates ever work at once.
type election struct {
	tb        testing.TB
	plane     *controlplane.Plane
	namespace string
	api       *rest.Config // what new candidates use
	timings   timings
	working   atomic.Int32
	drain     time.Duration // how long new candidates' work takes to stop
	racy      bool          // overlaps are expected, among client-go's candidates
}

func newElection(tb testing.TB) *election {
	tb.Helper()
	return newElectionOn(tb, controlplane.Shared(tb))
}

func newElectionOn(tb testing.TB, plane *controlplane.Plane) *election {
	tb.Helper()
	return &election{tb: tb, plane: plane, namespace: plane.Namespace(tb), api: plane.Admin, timings: quick, drain: 200 * time.Millisecond}
}

type candidate struct {
	*leader.Elector // nil for client-go
	election        *election
	relay           *relay.Relay
	run             *testenv.Call
	log             testenv.Log
	terms           chan context.Context
	drain           time.Duration
}

func (e *election) candidate() (*candidate, *rest.Config) {
	api, r := controlplane.Relay(e.tb, e.api)
	return &candidate{election: e, relay: r, terms: make(chan context.Context, 100), drain: e.drain}, api
}

func skipHold(cfg *leader.Config) { cfg.SkipCreateHold = true }

// keelson returns a candidate that is yet to be started.
func (e *election) keelson(options ...func(*leader.Config)) *candidate {
	e.tb.Helper()
	c, api := e.candidate()
	cfg := e.timings.config(api, e.namespace)
	cfg.Logger = c.log.Logger()
	for _, option := range options {
		option(&cfg)
	}
	var err error
	if c.Elector, err = leader.New(cfg); err != nil {
		e.tb.Fatal(err)
	}
	e.tb.Cleanup(func() {
		if e.tb.Failed() {
			e.tb.Log(&c.log)
		}
	})
	return c
}

func (c *candidate) start() *candidate {
	c.run = testenv.Go(c.election.tb, c.Guard(c.work))
	return c
}

// clientGo starts a stock candidate with ReleaseOnCancel, the harder one to share with.
func (e *election) clientGo(identity string) *candidate {
	e.tb.Helper()
	c, api := e.candidate()
	var working sync.Mutex
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: e.namespace, Name: leaseName},
			Client:     typedv1.NewForConfigOrDie(api),
			LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
		},
		LeaseDuration: e.timings.lease, RenewDeadline: e.timings.renew, RetryPeriod: e.timings.retry, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(ctx context.Context) {
				working.Lock()
				defer working.Unlock()
				_ = c.work(ctx)
			},
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		e.tb.Fatal(err)
	}
	c.run = testenv.Go(e.tb, func(ctx context.Context) error {
		elector.Run(logr.NewContext(ctx, logr.Discard())) // Its lines would bury the benchmarks' results.
		working.Lock()                                    // Run does not wait for the work.
		defer working.Unlock()
		return nil
	})
	return c
}

func (c *candidate) work(ctx context.Context) error {
	if c.election.working.Add(1) > 1 && !c.election.racy {
		c.election.tb.Error("two candidates work at once")
	}
	defer c.election.working.Add(-1)
	c.terms <- ctx
	<-ctx.Done()
	time.Sleep(c.drain)
	return nil
}

// leads waits for the candidate's next term.
func (c *candidate) leads() context.Context {
	c.election.tb.Helper()
	return testenv.Receive(c.election.tb, "a term", c.terms)
}

// follows waits until the candidate has seen the holder.
func (c *candidate) follows(holder string) *candidate {
	c.election.tb.Helper()
	testenv.Eventually(c.election.tb, "a standby sees "+holder, func() bool { return c.Status().Holder == holder })
	return c
}

func (c *candidate) stop() {
	c.election.tb.Helper()
	if err := c.run.Stop(); err != nil {
		c.election.tb.Fatal(err)
	}
}

// pair returns a leader with its term, and a standby.
func (e *election) pair() (a *candidate, term context.Context, b *candidate) {
	e.tb.Helper()
	a = e.keelson(skipHold).start()
	term = a.leads()
	return a, term, e.keelson().start().follows(a.Status().Identity)
}

func (e *election) leases() typedv1.LeaseInterface {
	return e.plane.Client.CoordinationV1().Leases(e.namespace)
}

func (e *election) holder() string {
	e.tb.Helper()
	lease, err := e.leases().Get(e.tb.Context(), leaseName, metav1.GetOptions{})
	if err != nil {
		e.tb.Fatal(err)
	}
	return *lease.Spec.HolderIdentity
}

func (e *election) deleteLease() {
	e.tb.Helper()
	if err := e.leases().Delete(e.tb.Context(), leaseName, metav1.DeleteOptions{}); err != nil {
		e.tb.Fatal(err)
	}
}
