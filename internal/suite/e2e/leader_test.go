package e2e

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
)

func wantEnd(t *testing.T, term context.Context, want error) {
	t.Helper()
	testenv.Receive(t, "the term's end", term.Done())
	if cause := context.Cause(term); !errors.Is(cause, want) {
		t.Fatalf("the term ended with %v, want %v", cause, want)
	}
}

func wantRising(t *testing.T, terms ...context.Context) {
	t.Helper()
	var last uint64
	for _, term := range terms {
		token, _ := leader.Token(term)
		if token <= last {
			t.Fatalf("token %d follows %d", token, last)
		}
		last = token
	}
}

func TestPartitionThenHandoverBack(t *testing.T) {
	t.Parallel()
	a, first, b := newElection(t).pair()
	a.relay.BlackHole()
	second := b.leads()
	wantEnd(t, first, leader.ErrExpired)
	a.relay.Heal()
	a.follows(b.Status().Identity)
	b.stop()
	wantRising(t, first, second, a.leads())
}

func TestLeaseDeletedUnderACutOffLeader(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	a, first, b := e.pair()
	a.relay.BlackHole()
	e.deleteLease()
	wantRising(t, first, b.leads())
	wantEnd(t, first, leader.ErrExpired)
	a.relay.Heal()
}

func TestLeaseDeletedUnderAConnectedLeader(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	// A hold would outlast the test.
	long := func(cfg *leader.Config) { cfg.LeaseDuration, cfg.RenewDeadline = time.Hour, time.Minute }
	first := e.keelson(skipHold).start() // It leaves a Lease that needs no hold.
	first.leads()
	first.stop()
	a := e.keelson(long).start()
	term := a.leads()
	e.keelson(long).start()
	for range 5 { // Either may be the first to create it.
		e.deleteLease()
		wantEnd(t, term, leader.ErrDeleted)
		next := a.leads()
		wantRising(t, term, next)
		term = next
	}
}

func TestLeadershipReturnsAfterConnectionsAreReset(t *testing.T) {
	t.Parallel()
	a := newElection(t).keelson(skipHold).start()
	first := a.leads()
	a.relay.Refuse()
	wantEnd(t, first, leader.ErrExpired)
	a.relay.Heal()
	wantRising(t, first, a.leads())
}

// countRenewals counts those that are acknowledged.
func countRenewals(n *atomic.Int64) func(*leader.Config) {
	return func(cfg *leader.Config) {
		cfg.Hooks.Renewed = func(r leader.Renewal) {
			if r.Err == nil {
				n.Add(1)
			}
		}
	}
}

func TestDeadConnectionIsReplacedWithinTheTerm(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	e.timings = standard
	var renewals atomic.Int64
	a := e.keelson(skipHold, countRenewals(&renewals)).start()
	term := a.leads()
	connections, before := a.relay.Accepted(), renewals.Load()
	a.relay.BlackHole()
	a.relay.Heal() // Only the open connection stays dead.
	testenv.Eventually(t, "renewals resume", func() bool { return renewals.Load() > before+1 })
	if err := leader.Check(term); err != nil || a.relay.Accepted() == connections {
		t.Errorf("%d connections, then %d: %v", connections, a.relay.Accepted(), err)
	}
}

func TestElectorSharesNeitherConnectionNorRateLimit(t *testing.T) {
	t.Parallel()
	var others *kubernetes.Clientset
	a := newElection(t).keelson(skipHold, func(cfg *leader.Config) {
		cfg.RESTConfig.QPS, cfg.RESTConfig.Burst = 1e-6, 1
		others = kubernetes.NewForConfigOrDie(cfg.RESTConfig)
	})
	if _, err := others.CoreV1().Namespaces().Get(t.Context(), "default", metav1.GetOptions{}); err != nil {
		t.Fatal(err)
	}
	if a.start().leads(); a.relay.Accepted() < 2 {
		t.Error("the elector used the clientset's connection")
	}
}

func TestFenceStopsAnExLeaderThatUsesTheWrongContext(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	a, term, _ := e.pair()
	fenced := rest.CopyConfig(e.plane.Admin)
	fenced.Wrap(a.Fence)
	configMaps := kubernetes.NewForConfigOrDie(fenced).CoreV1().ConfigMaps(e.namespace)
	write := func(name string) error {
		_, err := configMaps.Create(context.Background(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		return err
	}
	if err := write("leading"); err != nil {
		t.Fatal(err)
	}
	a.stop()
	wantEnd(t, term, context.Canceled)
	if err := write("deposed"); !errors.Is(err, leader.ErrNotLeader) {
		t.Errorf("got %v", err)
	}
	if list, err := configMaps.List(t.Context(), metav1.ListOptions{}); err != nil || len(list.Items) != 1 {
		t.Errorf("listed %v, %v", list, err)
	}
}

func leaseRule(names []string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{"coordination.k8s.io"}, Resources: []string{"leases"}, ResourceNames: names, Verbs: verbs}
}

func TestLeastPrivilegeIsEnough(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		rule  rbacv1.PolicyRule
		polls bool
	}{
		"without watch":            {leaseRule(nil, "get", "create", "update"), true},
		"resourceNames":            {leaseRule([]string{leaseName}, "get", "create", "update", "watch"), false},
		"resourceNames, not watch": {leaseRule([]string{leaseName}, "get", "create", "update"), true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newElection(t)
			account := e.plane.Account(t, e.namespace)
			account.Grant(t, e.namespace, test.rule)
			e.api = account.Config
			a, _, b := e.pair()
			a.stop()
			b.leads()
			if test.polls {
				testenv.Eventually(t, "the missing verb is logged", func() bool { return b.log.Count(`needs the verb \"watch\"`) == 1 })
			} else if b.log.Count("needs the verb") > 0 {
				t.Error("a request was forbidden")
			}
		})
	}
}

func TestHandoverFromAndBackToClientGo(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	e.drain = time.Second // It releases first, and works on.
	old := e.clientGo("client-go")
	old.leads()
	var renewals atomic.Int64
	a := e.keelson(countRenewals(&renewals)).start().follows("client-go")
	old.stop()
	term := a.leads()

	// Several renewals fall in each second, which client-go sees as one.
	rollback := e.clientGo("client-go")
	testenv.Eventually(t, "two lease durations pass", func() bool { return renewals.Load() > int64(2*quick.lease/quick.retry) })
	if err := leader.Check(term); err != nil {
		t.Fatal(err)
	}
	a.stop()
	rollback.leads()
}

func TestTakeoverFromACutOffClientGo(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	old := e.clientGo("client-go")
	old.leads()
	a := e.keelson().start().follows("client-go")
	old.relay.BlackHole() // It now works for RetryPeriod plus twice RenewDeadline.
	a.leads()
}

func TestClientGoTakesOverFromACutOffLeader(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	a := e.keelson(skipHold).start()
	term := a.leads()
	other := e.clientGo("client-go")
	a.relay.BlackHole()
	other.leads()
	wantEnd(t, term, leader.ErrExpired)
	a.relay.Heal()
	if a.follows("client-go").stop(); e.holder() != "client-go" {
		t.Errorf("the holder is %q", e.holder())
	}
}
