package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/shard"
	"github.com/keelson/keelson/requeue"
)

// A member is a candidate that is in a group.
type member struct {
	*shard.Group
	*candidate
}

func (e *election) group(api *rest.Config, log *testenv.Log) *shard.Group {
	e.tb.Helper()
	group, err := shard.New(shard.Config{
		RESTConfig: api, Namespace: e.namespace, Name: leaseName, SkipCreateHold: true, Logger: log.Logger(),
		LeaseDuration: e.timings.lease, RenewDeadline: e.timings.renew, RetryPeriod: e.timings.retry,
	})
	if err != nil {
		e.tb.Fatal(err)
	}
	return group
}

// A shardedWork is some keys, each of whose reconciles lasts until it is cancelled. It fails the
// test if a key is at work twice, or beside a plain leader.
type shardedWork struct {
	e       *election
	keys    []string
	working sync.Map // by key
	count   atomic.Int32
}

func (e *election) shardedWork() *shardedWork {
	w := &shardedWork{e: e}
	for i := range 32 {
		w.keys = append(w.keys, fmt.Sprint("key-", i))
	}
	return w
}

func (w *shardedWork) join(wrappers ...transport.WrapperFunc) member {
	w.e.tb.Helper()
	c, api := w.e.candidate()
	api.Wrap(transport.Wrappers(wrappers...))
	m := member{w.e.group(api, &c.log), c}
	queue, err := requeue.New(requeue.Config[string]{
		ShardKey: func(key string) string { return key }, Workers: len(w.keys), Timeout: -1,
		Resync: func(context.Context) ([]string, error) { return w.keys, nil },
		Reconcile: func(ctx context.Context, key string) (requeue.Result, error) {
			if _, twice := w.working.LoadOrStore(key, ctx); twice || w.e.working.Load() > 0 {
				w.e.tb.Errorf("%s is at work twice", key)
			}
			w.count.Add(1)
			<-ctx.Done()
			if w.e.working.Load() > 0 {
				w.e.tb.Errorf("a plain leader began while %s was at work", key)
			}
			w.count.Add(-1)
			w.working.Delete(key)
			return requeue.Result{}, nil
		},
	})
	if err != nil {
		w.e.tb.Fatal(err)
	}
	c.run = testenv.Go(w.e.tb, m.Guard(queue.Run))
	return m
}

// even reports whether the groups have all the slots, in even shares.
func even(groups ...*shard.Group) bool {
	total := 0
	for _, g := range groups {
		n := len(g.Status().Slots)
		if total += n; n < 256/len(groups) || n > 256/len(groups)+1 {
			return false
		}
	}
	return total == 256
}

func (w *shardedWork) awaitShared(members ...member) {
	w.e.tb.Helper()
	var groups []*shard.Group
	for _, m := range members {
		groups = append(groups, m.Group)
	}
	testenv.Eventually(w.e.tb, "the members share the work", func() bool { return even(groups...) && int(w.count.Load()) == len(w.keys) })
}

func TestGroupThroughAPartitionAndADeletion(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	w := e.shardedWork()
	a, b, c := w.join(), w.join(), w.join()
	w.awaitShared(a, b, c)
	a.relay.BlackHole()
	w.awaitShared(b, c)
	a.relay.Heal()
	w.awaitShared(a, b, c)
	b.stop()
	c.stop()
	w.awaitShared(a)

	work, _ := w.working.Load(w.keys[0])
	ctx, _ := work.(context.Context)
	e.deleteLease()
	if testenv.Receive(t, "the end of the work", ctx.Done()); !errors.Is(context.Cause(ctx), leader.ErrDeleted) {
		t.Errorf("the cause is %v", context.Cause(ctx))
	}
	w.awaitShared(a)
	if a.stop(); e.holder() != "" {
		t.Errorf("the last member left the holder %q", e.holder())
	}
}

func TestRollFromClientGoToShardsAndBack(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	w, old := e.shardedWork(), e.clientGo("old")
	old.leads()
	a, b := w.join(), w.join()
	testenv.Eventually(t, "the group waits", func() bool { return a.Status().Holder == "old" && b.Group.Status().Holder == "old" })
	old.stop()
	w.awaitShared(a, b)

	// The group outlasts a Lease beside client-go, for which b has to be dropped as silent.
	next := e.clientGo("next")
	b.relay.BlackHole()
	defer b.relay.Refuse()
	w.awaitShared(a)
	a.stop()
	next.leads()
}

func TestGroupNeedsOnlyOneMoreVerb(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	account := e.plane.Account(t, e.namespace)
	rule := rbacv1.PolicyRule{
		APIGroups: []string{"coordination.k8s.io"}, Resources: []string{"leases"}, ResourceNames: []string{leaseName},
		Verbs: []string{"get", "create", "update", "watch"},
	}
	account.Grant(t, e.namespace, rule)
	e.api = account.Config
	old := e.keelson(skipHold).start()
	old.leads()
	w := e.shardedWork()
	a := w.join()
	testenv.Eventually(t, "it names the verb", func() bool { return strings.Contains(fmt.Sprint(a.Status().Err), `needs the verb "patch"`) })
	rule.Verbs = []string{"patch"}
	account.Grant(t, e.namespace, rule)
	testenv.Eventually(t, "it has the verb", func() bool { return a.Status().Err == nil })
	old.stop()
	w.awaitShared(a, w.join())
}
