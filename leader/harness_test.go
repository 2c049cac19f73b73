package leader_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/leadertest"
)

// The default timings, which the tests use unless they say otherwise.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
	stopTimeout   = 30 * time.Second
)

// tester is what testing.T and rapid.T have in common.
type tester interface {
	Helper()
	Cleanup(func())
	Errorf(string, ...any)
	Fatalf(string, ...any)
}

// A cluster is a Lease API and its replicas. It fails the test if two of them
// ever work at once, or a token does not rise.
type cluster struct {
	t      tester
	server *leadertest.Server
	admin  typedv1.LeaseInterface

	mu      sync.Mutex
	working *replica
	token   uint64
}

func newCluster(t tester) *cluster {
	server := leadertest.NewServer()
	return &cluster{t: t, server: server, admin: server.Client().Leases("ns")}
}

// simulate runs a test in fake time.
func simulate(t *testing.T, test func(*testing.T, *cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newCluster(t)) })
}

// advance moves fake time on, and lets everything settle.
func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

type replica struct {
	*leader.Elector
	cluster   *cluster
	api       *leadertest.Client
	container *leadertest.Container // nil outside a Pod
	pod       string
	log       testenv.Log
	run       *testenv.Call
	died      chan struct{}
	dead      sync.Once

	// Guarded by the cluster's lock.
	drain time.Duration
	terms []term
}

type term struct {
	ctx            context.Context
	started, ended time.Time
}

func (c *cluster) replica(options ...func(*leader.Config)) *replica {
	c.t.Helper()
	return c.replicaIn("", options...)
}

// replicaIn returns a replica in a new container of the named Pod, or in none.
func (c *cluster) replicaIn(pod string, options ...func(*leader.Config)) *replica {
	c.t.Helper()
	r := &replica{cluster: c, api: c.server.Client(), pod: pod, died: make(chan struct{})}
	if pod != "" {
		r.container = c.server.Container("ns", pod)
		r.api = r.container.Client
	}
	cfg := leader.Config{Client: r.api, Namespace: "ns", Name: "lease", Identity: "pod", Pod: pod, Logger: r.log.Logger()}
	for _, option := range options {
		option(&cfg)
	}
	var err error
	if r.Elector, err = leader.New(cfg); err != nil {
		c.t.Fatalf("%v", err)
	}
	return r
}

func skipHold(cfg *leader.Config) { cfg.SkipCreateHold = true }

// pair returns a leader whose last write was just now, and a standby.
func (c *cluster) pair(options ...func(*leader.Config)) (a, b *replica) {
	c.t.Helper()
	a = c.replica(append(options, skipHold)...).start()
	b = c.replica().start()
	c.wantLeader(a)
	return a, b
}

func (r *replica) start() *replica { return r.startWith(r.work) }

func (r *replica) startWith(lead func(context.Context) error) *replica {
	r.run = testenv.Go(r.cluster.t, r.Guard(lead))
	synctest.Wait()
	return r
}

func (r *replica) stop() {
	r.cluster.t.Helper()
	if err := r.run.Stop(); err != nil {
		r.cluster.t.Fatalf("Run returned %v", err)
	}
	synctest.Wait()
}

// crash ends the replica at once, without a drain or a release.
func (r *replica) crash() {
	r.container.Crash()
	r.dead.Do(func() { close(r.died) })
	r.run.Cancel()
	synctest.Wait()
}

func (r *replica) work(ctx context.Context) error {
	c := r.cluster
	token, _ := leader.Token(ctx)
	c.mu.Lock()
	if c.working != nil {
		c.t.Errorf("two terms overlap\n%s\n%s", &c.working.log, &r.log)
	}
	if token <= c.token {
		c.t.Errorf("token %d follows %d", token, c.token)
	}
	c.working, c.token = r, token
	r.terms = append(r.terms, term{ctx: ctx, started: time.Now()})
	c.mu.Unlock()

	<-ctx.Done()
	c.mu.Lock()
	r.terms[len(r.terms)-1].ended = time.Now()
	drain := r.drain
	c.mu.Unlock()

	drained := alarm.New(drain)
	defer drained.Stop()
	select {
	case <-drained.C:
	case <-r.died:
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.working = nil
	return ctx.Err()
}

func (r *replica) setDrain(d time.Duration) {
	r.cluster.mu.Lock()
	defer r.cluster.mu.Unlock()
	r.drain = d
}

func (r *replica) history() []term {
	r.cluster.mu.Lock()
	defer r.cluster.mu.Unlock()
	return slices.Clone(r.terms)
}

// onlyTerm returns the one term that the replica has had.
func (r *replica) onlyTerm() term {
	r.cluster.t.Helper()
	terms := r.history()
	if len(terms) != 1 {
		r.cluster.t.Fatalf("%d terms, want 1\n%s", len(terms), &r.log)
	}
	return terms[0]
}

func (r *replica) String() string {
	if r == nil {
		return "nobody"
	}
	return fmt.Sprintf("%s\n%s", r.Status().Identity, &r.log)
}

func (c *cluster) worker() *replica {
	synctest.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.working
}

func (c *cluster) wantLeader(want *replica) {
	c.t.Helper()
	if got := c.worker(); got != want {
		c.t.Fatalf("working: %v\nwant: %v", got, want)
	}
}

// wantLeaderAfter checks that r starts to work in exactly d.
func (c *cluster) wantLeaderAfter(d time.Duration, r *replica) {
	c.t.Helper()
	advance(d - 1)
	if c.worker() == r {
		c.t.Fatalf("leads before %v: %v", d, r)
	}
	advance(1)
	c.wantLeader(r)
}

func (c *cluster) lease() *coordinationv1.Lease {
	c.t.Helper()
	lease, err := c.admin.Get(context.Background(), "lease", metav1.GetOptions{})
	if err != nil {
		c.t.Fatalf("%v", err)
	}
	return lease
}

func (c *cluster) holder() string { return *c.lease().Spec.HolderIdentity }

// edit changes the Lease as a person or another elector would, creating it if need be.
func (c *cluster) edit(change func(*coordinationv1.Lease)) {
	lease, err := c.admin.Get(context.Background(), "lease", metav1.GetOptions{})
	if err != nil {
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "lease"}}
	}
	change(lease)
	if _, err := c.admin.Update(context.Background(), lease, metav1.UpdateOptions{}); err != nil {
		c.t.Errorf("%v", err)
	}
}

// foreignWrite writes the Lease as client-go does: a new spec, and the old metadata.
func (c *cluster) foreignWrite(holder string, seconds int32) {
	c.edit(func(lease *coordinationv1.Lease) {
		renewed := metav1.NewMicroTime(time.Now().Add(-time.Hour)) // Its clock is not ours.
		lease.Spec = coordinationv1.LeaseSpec{HolderIdentity: &holder, LeaseDurationSeconds: &seconds, RenewTime: &renewed}
	})
}

func (c *cluster) deleteLease() {
	_ = c.admin.Delete(context.Background(), "lease", metav1.DeleteOptions{}) // It may be absent.
	synctest.Wait()
}

// A spy is a client that calls a function before each request.
type spy struct {
	typedv1.LeaseInterface
	before func(verb string, lease *coordinationv1.Lease)
}

func spyOn(before func(verb string, lease *coordinationv1.Lease)) func(*leader.Config) {
	var mu sync.Mutex // A slow request has a second beside it.
	return func(cfg *leader.Config) {
		cfg.Client = spy{cfg.Client.Leases("ns"), func(verb string, lease *coordinationv1.Lease) {
			mu.Lock()
			defer mu.Unlock()
			before(verb, lease)
		}}
	}
}

func (s spy) Leases(string) typedv1.LeaseInterface { return s }

func (s spy) Get(ctx context.Context, name string, opts metav1.GetOptions) (*coordinationv1.Lease, error) {
	s.before("get", nil)
	return s.LeaseInterface.Get(ctx, name, opts)
}

func (s spy) Update(ctx context.Context, lease *coordinationv1.Lease, opts metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	s.before("update", lease)
	return s.LeaseInterface.Update(ctx, lease, opts)
}
