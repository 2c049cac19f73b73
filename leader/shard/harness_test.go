package shard_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	typedv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/leadertest"
	"github.com/keelson/keelson/leader/shard"
	"github.com/keelson/keelson/requeue"
)

// The default timings.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
	stopTimeout   = 30 * time.Second
)

// singleton stands for what GuardSingleton runs, among the keys.
const singleton = "the singleton"

// keys are in slots that are spread evenly, so that each of up to 16 members has some.
var keys = func() (keys []string) {
	for slot := 3; slot < 256; slot += 16 {
		keys = append(keys, keyIn(slot))
	}
	return keys
}()

func keyIn(slot int) string {
	for i := 0; ; i++ {
		if key := fmt.Sprint("key-", i); shard.Slot(key) == slot {
			return key
		}
	}
}

// tester is what testing.T and rapid.T have in common.
type tester interface {
	Helper()
	Cleanup(func())
	Errorf(string, ...any)
	Fatalf(string, ...any)
}

// A cluster is a Lease API and its replicas. Each reconcile lasts until it is cancelled, so
// a key is at work for as long as its replica believes that it may be. The cluster fails the test
// if a slot is ever in two entries, a key is at work twice, or its token does not rise.
type cluster struct {
	t      tester
	server *leadertest.Server
	admin  typedv1.LeaseInterface

	mu      sync.Mutex
	working map[string]*work
	tokens  map[string]uint64
	ended   []*work
}

type work struct {
	key string
	by  *replica
	ctx context.Context
}

func newCluster(t tester) *cluster {
	server := leadertest.NewServer()
	c := &cluster{t: t, server: server, admin: server.Client().Leases("ns"), working: map[string]*work{}, tokens: map[string]uint64{}}
	c.watchWrites()
	return c
}

// watchWrites checks them until the test ends, or storage is restored.
func (c *cluster) watchWrites() {
	writes, err := c.admin.Watch(context.Background(), metav1.ListOptions{})
	if err != nil {
		c.t.Fatalf("%v", err)
	}
	var checking sync.WaitGroup
	checking.Go(func() { c.checkWrites(writes) })
	c.t.Cleanup(func() {
		writes.Stop()
		checking.Wait()
	})
}

func simulate(t *testing.T, test func(*testing.T, *cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newCluster(t)) })
}

// checkWrites sees a slot that is held twice even if no work overlaps. It also ends a test that
// would hang, since the clock stands still while a member keeps writing.
func (c *cluster) checkWrites(writes watch.Interface) {
	const limit = 2000
	at, count := time.Now(), 0
	for event := range writes.ResultChan() {
		if lease, ok := event.Object.(*coordinationv1.Lease); ok {
			if err := shard.CheckEntries(lease); err != nil {
				c.t.Errorf("%v", err)
			}
		}
		if time.Now().After(at) {
			at, count = time.Now(), 0
		}
		if count++; count == limit {
			panic(fmt.Sprint("the Lease was written ", limit, " times in no time"))
		}
	}
}

// advance moves fake time on, and lets everything settle.
func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// settle gives the writes that lost a race time to be made again.
func settle() { advance(500 * time.Millisecond) }

type replica struct {
	*shard.Group // nil for a plain elector
	cluster      *cluster
	container    *leadertest.Container
	api          *leadertest.Client
	pod          string
	log          testenv.Log
	guard        func(context.Context) error
	run          *testenv.Call
	died         chan struct{}

	drain time.Duration // guarded by the cluster's lock
}

func (c *cluster) newReplica(pod string) *replica {
	container := c.server.Container("ns", pod)
	return &replica{cluster: c, container: container, api: container.Client, pod: pod, died: make(chan struct{})}
}

func skipHold(cfg *shard.Config) { cfg.SkipCreateHold = true }

// member returns one that is yet to be started.
func (c *cluster) member(pod string, options ...func(*shard.Config)) *replica {
	c.t.Helper()
	r := c.newReplica(pod)
	cfg := shard.Config{Client: r.api, Namespace: "ns", Name: "lease", Identity: pod, Pod: pod, Logger: r.log.Logger()}
	for _, option := range options {
		option(&cfg)
	}
	var err error
	if r.Group, err = shard.New(cfg); err != nil {
		c.t.Fatalf("%v", err)
	}
	queue := r.queue()
	r.guard = func(ctx context.Context) error {
		once := testenv.Go(c.t, r.GuardSingleton(func(ctx context.Context) error { return r.work(ctx, singleton) }))
		defer once.Cancel()
		return r.Run(ctx, queue.Run)
	}
	return r
}

// elector returns a plain one on the same Lease, which is yet to be started.
func (c *cluster) elector(pod string) *replica {
	c.t.Helper()
	r := c.newReplica(pod)
	elector, err := leader.New(leader.Config{Client: r.api, Namespace: "ns", Name: "lease", Identity: pod, Pod: pod, Logger: r.log.Logger()})
	if err != nil {
		c.t.Fatalf("%v", err)
	}
	r.guard = elector.Guard(r.queue(singleton).Run)
	return r
}

func (r *replica) queue(more ...string) *requeue.Queue[string] {
	queue, err := requeue.New(requeue.Config[string]{
		Reconcile: func(ctx context.Context, key string) (requeue.Result, error) {
			return requeue.Result{}, r.work(ctx, key)
		},
		Resync:   func(context.Context) ([]string, error) { return slices.Concat(keys, more), nil },
		ShardKey: func(key string) string { return key },
		Workers:  len(keys) + 1, Timeout: -1, Logger: r.log.Logger(),
	})
	if err != nil {
		r.cluster.t.Fatalf("%v", err)
	}
	return queue
}

// members starts some, and returns once they have their shares.
func (c *cluster) members(n int) (members []*replica) {
	c.t.Helper()
	for i := range n {
		members = append(members, c.member(fmt.Sprint("pod-", i), skipHold).start())
	}
	settle()
	c.wantShared(members...)
	return members
}

func (r *replica) start() *replica { return r.startWith(r.guard) }

func (r *replica) startWith(f func(context.Context) error) *replica {
	r.run = testenv.Go(r.cluster.t, f)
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

// crash ends the replica at once, without a drain or a leave.
func (r *replica) crash() {
	r.container.Crash()
	close(r.died)
	r.run.Cancel()
	synctest.Wait()
}

func (r *replica) work(ctx context.Context, key string) error {
	c, w := r.cluster, &work{key, r, ctx}
	token, _ := leader.Token(ctx)
	c.mu.Lock()
	if other := c.working[key]; other != nil {
		c.t.Errorf("%s is at work twice\n%v\n%v", key, other.by, r)
	}
	if token <= c.tokens[key] {
		c.t.Errorf("the token %d of %s follows %d", token, key, c.tokens[key])
	}
	c.working[key], c.tokens[key] = w, token
	c.mu.Unlock()

	<-ctx.Done()
	c.mu.Lock()
	drained := alarm.New(r.drain)
	c.mu.Unlock()
	defer drained.Stop()
	select {
	case <-drained.C:
	case <-r.died:
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.working, key)
	c.ended = append(c.ended, w)
	return ctx.Err()
}

func (r *replica) setDrain(d time.Duration) {
	r.cluster.mu.Lock()
	defer r.cluster.mu.Unlock()
	r.drain = d
}

func (r *replica) onProbation() bool {
	return r.Group != nil && strings.Contains(fmt.Sprint(r.Status().Waiting), "takes no share")
}

func (r *replica) String() string { return r.pod + "\n" + r.log.String() }

// at returns the work on a key, or nil.
func (c *cluster) at(key string) *work {
	synctest.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.working[key]
}

// work returns all that is in progress on a replica, or on any if that is nil.
func (c *cluster) work(on *replica) (all []*work) {
	for _, key := range append([]string{singleton}, keys...) {
		if w := c.at(key); w != nil && (on == nil || w.by == on) {
			all = append(all, w)
		}
	}
	return all
}

// takeEnded returns the work that has ended since the last call.
func (c *cluster) takeEnded() []*work {
	synctest.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	ended := c.ended
	c.ended = nil
	return ended
}

// wantShared checks that exactly these members work, on even shares, and that no key is left out.
func (c *cluster) wantShared(members ...*replica) {
	c.t.Helper()
	synctest.Wait()
	owners := map[int]*replica{}
	for _, r := range members {
		s := r.Status()
		if extra := len(s.Slots) - 256/len(members); extra < 0 || extra > 1 || !s.Joined || s.Waiting != nil {
			c.t.Fatalf("one of %d members has %d slots: %+v\n%v", len(members), len(s.Slots), s, r)
		}
		for _, slot := range s.Slots {
			owners[slot] = r
		}
	}
	for _, key := range keys {
		if w := c.at(key); len(owners) != 256 || w == nil || w.by != owners[shard.Slot(key)] || leader.Check(w.ctx) != nil {
			c.t.Fatalf("%d slots have an owner, and %s is at %+v: %v", len(owners), key, w, members)
		}
	}
	if w := c.at(singleton); w == nil || w.by != owners[0] {
		c.t.Fatalf("the singleton is at %+v", w)
	}
}

// wantSharedAfter checks that the members have all the work in exactly d.
func (c *cluster) wantSharedAfter(d time.Duration, members ...*replica) {
	c.t.Helper()
	advance(d - 1)
	held := 0
	for _, r := range members {
		held += len(r.Status().Slots)
	}
	if held == 256 {
		c.t.Fatalf("they have every slot before %v: %v", d, members)
	}
	if advance(1); len(members) > 1 {
		settle()
	}
	c.wantShared(members...)
}

func (c *cluster) lease() *coordinationv1.Lease {
	c.t.Helper()
	lease, err := c.admin.Get(context.Background(), "lease", metav1.GetOptions{})
	if err != nil {
		c.t.Fatalf("%v", err)
	}
	return lease
}

// edit changes the Lease as a person or another elector would.
func (c *cluster) edit(change func(*coordinationv1.Lease)) {
	c.t.Helper()
	lease := c.lease()
	change(lease)
	if _, err := c.admin.Update(context.Background(), lease, metav1.UpdateOptions{}); err != nil {
		c.t.Fatalf("%v", err)
	}
	synctest.Wait()
}

func (c *cluster) deleteLease() {
	_ = c.admin.Delete(context.Background(), "lease", metav1.DeleteOptions{}) // It may be absent.
	synctest.Wait()
}

// restore puts storage back, after which tokens may fall.
func (c *cluster) restore(backup func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.tokens)
	backup()
	c.watchWrites()
}
