package openstack

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"

	"github.com/keelson/keelson/diffset"
	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/lbwait"
	"github.com/keelson/keelson/lbwait/lbwaittest"
	"github.com/keelson/keelson/lbwait/octavia"
)

// lbAPI is what the contract needs of a cloud.
type lbAPI struct {
	lbwait.Provider
	create         func(broken bool) string
	change, delete func(id string) error
}

// TestLoadBalancerContract holds lbwaittest to what Octavia does.
func TestLoadBalancerContract(t *testing.T) {
	t.Run("lbwaittest", func(t *testing.T) {
		p := &lbwaittest.Provider{}
		lbContract(t, lbAPI{
			Provider: p,
			create: func(broken bool) string {
				if broken {
					p.BreakNext()
				}
				return p.Create(time.Second)
			},
			change: func(id string) error { return p.Change(t.Context(), id, time.Second) },
			delete: func(id string) error { return p.Delete(t.Context(), id, time.Second) },
		})
	})
	t.Run("Octavia", func(t *testing.T) {
		f, port := newFixture(t), 0
		slowDown(t)
		lbContract(t, lbAPI{
			Provider: f.octavia,
			create: func(broken bool) string {
				if broken {
					breakDriver(t)
				}
				return f.createLB(loadbalancers.CreateOpts{})
			},
			change: func(id string) error { port++; return f.addListener(id, port)(t.Context()) },
			delete: func(id string) error { return f.deleteLB(id)(t.Context()) },
		})
	})
}

func lbContract(t *testing.T, api lbAPI) {
	t.Helper()
	state := func(id string) lbwait.State {
		s, err := api.State(t.Context(), id)
		must(t, err)
		return s
	}
	passes := func(id string, during, after lbwait.State) {
		t.Helper()
		if s := state(id); s != during || !api.Busy(api.change(id)) || !api.Busy(api.delete(id)) {
			t.Fatalf("in %s, want %s with every write busy", s, during)
		}
		if testenv.Eventually(t, "the state moves", func() bool { time.Sleep(100 * time.Millisecond); return state(id) != during }); state(id) != after {
			t.Fatalf("%s became %s, want %s", during, state(id), after)
		}
	}
	id := api.create(false)
	passes(id, lbwait.StatePending, lbwait.StateActive)
	must(t, api.change(id))
	passes(id, lbwait.StatePending, lbwait.StateActive)

	id = api.create(true)
	passes(id, lbwait.StatePending, lbwait.StateError)
	if err := api.change(id); !api.Busy(err) {
		t.Errorf("a change in ERROR: %v", err)
	}
	must(t, api.delete(id))
	passes(id, lbwait.StateDeleting, lbwait.StateGone)
	if change, del := api.change(id), api.delete(id); !api.Busy(change) || del == nil || api.Busy(del) {
		t.Errorf("when gone: %v, %v", change, del)
	}
}

func TestBrokenLoadBalancerIsReportedNotChangedAndCanBeDeleted(t *testing.T) {
	f := newFixture(t)
	breakDriver(t)
	id := f.createLB(loadbalancers.CreateOpts{})
	f.want(f.waiter.Mutate(t.Context(), id, f.addListener(id, 80)), lbwait.ErrFailed)
	f.wantWrites(0)
	must(t, f.waiter.Delete(t.Context(), id, f.deleteLB(id)))
	f.want(f.waiter.Wait(t.Context(), id), lbwait.ErrGone)
}

func TestAnotherActorsChangeIsWaitedForAndATimeoutIsRetryable(t *testing.T) {
	f := newFixture(t)
	id := f.activeLB()
	undo := slowDown(t)
	must(t, f.addListener(id, 1)(t.Context()))
	impatient, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	err := f.waiter.Mutate(impatient, id, f.addListener(id, 2))
	if _, ok := errclass.RetryAfter(err); !ok || !errors.Is(err, lbwait.ErrPending) {
		t.Fatalf("got %v", err)
	}
	f.want(f.octavia.CheckChildren(t.Context(), id), lbwait.ErrPending)
	undo()
	must(t, f.waiter.Mutate(t.Context(), id, f.addListener(id, 2)))
	f.wantWrites(2)
}

func TestActiveLoadBalancerWithABrokenChildIsNoSuccess(t *testing.T) {
	f := newFixture(t)
	id := f.activeLB()
	breakDriver(t)
	must(t, f.waiter.Mutate(t.Context(), id, f.addListener(id, 80)))
	var child *octavia.ChildError
	ok := errors.As(f.octavia.CheckChildren(t.Context(), id), &child)
	if !ok || *child != (octavia.ChildError{Kind: "listener", ID: f.readLB(id).Listeners[0].ID, Status: "ERROR"}) {
		t.Errorf("got %v", child)
	}
}

func TestDeleteDuringPendingDeleteWaitsUntilItIsGone(t *testing.T) {
	f := newFixture(t)
	id := f.activeLB()
	slowDown(t)
	must(t, f.deleteLB(id)(t.Context()))
	must(t, f.waiter.Delete(t.Context(), id, f.deleteLB(id)))
	f.want(f.octavia.CheckChildren(t.Context(), id), lbwait.ErrGone)
	f.wantWrites(1)
}

func TestLoadBalancerReadAfterTheWaitIsCurrent(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	if lb := f.readLB(f.activeLB()); lb.ProvisioningStatus != "ACTIVE" || lb.VipPortID == "" {
		t.Errorf("read %+v", lb)
	}
}

func TestAppliedWriteThatFailsIsNotResentAndItsDuplicateIsNotBusy(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id := f.activeLB()
	f.onWrite(http.MethodPost, "listeners", applyThenFail)
	first := f.waiter.Mutate(t.Context(), id, f.addListener(id, 80))
	f.interceptWith(nil)
	second := f.waiter.Mutate(t.Context(), id, f.addListener(id, 80))
	if f.wantWrites(2); !gophercloud.ResponseCodeIs(first, 500) || !gophercloud.ResponseCodeIs(second, 409) {
		t.Errorf("got %v, and then %v", first, second)
	}
}

func TestConcurrentChangesFromSeparateWaitersAllFinish(t *testing.T) {
	t.Parallel()
	id := newFixture(t).activeLB()
	var changes sync.WaitGroup
	for port := range 5 {
		f := newFixture(t)
		changes.Go(func() {
			if err := f.waiter.Mutate(t.Context(), id, f.addListener(id, 80+port)); err != nil {
				t.Error(err)
			}
		})
	}
	changes.Wait()
	if n := len(newFixture(t).readLB(id).Listeners); n != 5 {
		t.Errorf("%d listeners", n)
	}
}

func TestCanonicalCIDRsAreWhatOctaviaReturns(t *testing.T) {
	t.Parallel()
	for vip, sent := range map[string]string{
		"10.0.0.200":  "9.0.0.0/8 200.0.0.0/8 10.0.0.0/08 10.0.0.5/24 10.0.0.5 10.1.0.0/255.255.255.0 10.2.0.0/0.0.0.255 0.0.0.0/0",
		"2001:db8::5": "2001:DB8:0:0::5/64 2001:0db8:0001::1 ::ffff:10.0.0.1/128",
	} {
		f := newFixture(t)
		id := f.createLB(loadbalancers.CreateOpts{VipAddress: vip})
		var listener *listeners.Listener
		must(t, f.waiter.Mutate(t.Context(), id, func(ctx context.Context) (err error) {
			listener, err = listeners.Create(ctx, f.api, listeners.CreateOpts{
				LoadbalancerID: id, Protocol: "TCP", ProtocolPort: 80, AllowedCIDRs: strings.Fields(sent),
			}).Extract()
			return err
		}))
		listener, err := listeners.Get(t.Context(), f.api, listener.ID).Extract()
		must(t, err)
		if want, err := diffset.CanonicalCIDRs(strings.Fields(sent)); !slices.Equal(listener.AllowedCIDRs, want) {
			t.Errorf("Octavia has %q, and we have %q, %v", listener.AllowedCIDRs, want, err)
		}
	}
}

func TestPoolInErrorIsNamedAtOnceAndARivalsChangeIsWaitedOut(t *testing.T) {
	f := newFixture(t)
	f.run("apply --subnet private --port 80", 0, "")
	lb := f.named()[0]
	pool := lb.Pools[0].ID
	rename := func(ctx context.Context) error {
		return pools.Update(ctx, f.direct, pool, pools.UpdateOpts{Name: &f.name}).Err
	}
	addMember := func(ctx context.Context) error {
		return pools.CreateMember(ctx, f.api, pool, pools.CreateMemberOpts{Address: "10.0.0.11", ProtocolPort: 80}).Err
	}
	undo := breakDriver(t)
	must(t, f.waiter.Mutate(t.Context(), lb.ID, rename))
	undo()
	f.takeWrites()
	var child *octavia.ChildError
	if err := f.waiter.Mutate(t.Context(), lb.ID, addMember); !errors.As(err, &child) || *child != (octavia.ChildError{Kind: "pool", ID: pool, Status: "ERROR"}) {
		t.Fatalf("got %v", err)
	}
	f.wantWrites(1)

	var rival sync.Once
	must(t, f.waiter.Mutate(t.Context(), lb.ID, func(ctx context.Context) error {
		rival.Do(func() {
			defer hold(t, pool)()
			must(t, rename(ctx))
			if err := addMember(ctx); !f.octavia.Busy(err) || f.octavia.Blocked(ctx, err) != nil {
				t.Errorf("beside a rival's change: %v", err)
			}
		})
		return addMember(ctx)
	}))
	if members, err := pools.Get(t.Context(), f.direct, pool).Extract(); err != nil || len(members.Members) != 1 {
		t.Errorf("got %+v, %v", members, err)
	}
}

func TestDeletionThatEndsInErrorIsSentAgain(t *testing.T) {
	f := newFixture(t)
	id := f.activeLB()
	must(t, f.waiter.Mutate(t.Context(), id, f.addListener(id, 80)))
	f.takeWrites()
	undo, sent := breakDeletions(t), 0
	must(t, f.waiter.Delete(t.Context(), strings.ToUpper(id), func(ctx context.Context) error {
		if sent++; sent == 2 {
			undo()
		}
		return f.deleteLB(id)(ctx)
	}))
	f.wantWrites(2)
}
