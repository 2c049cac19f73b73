package octavia_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/lbwait"
	"github.com/keelson/keelson/lbwait/lbwaittest"
	"github.com/keelson/keelson/lbwait/octavia"
)

func ExampleOwner() {
	// In a real program, the client comes from openstack.NewLoadBalancerV2.
	client := clientOf(&lbwaittest.Octavia{Takes: time.Minute})
	provider, err := octavia.New(client)
	if err != nil {
		log.Panic(err)
	}
	waiter, err := lbwait.New(provider, lbwait.Config{})
	if err != nil {
		log.Panic(err)
	}
	owner, err := octavia.NewOwner(provider, waiter, octavia.OwnerConfig{Name: "my-operator", Project: "project"})
	if err != nil {
		log.Panic(err)
	}

	for range 2 {
		lb, duplicates, err := owner.Ensure(context.Background(), "default/web", loadbalancers.CreateOpts{VipSubnetID: "subnet"})
		fmt.Println(lb.VipAddress, lb.ProvisioningStatus, len(duplicates), err)
	}
	// Output:
	// 10.0.0.1 PENDING_CREATE 0 <nil>
	// 10.0.0.1 PENDING_CREATE 0 <nil>
}

func clientOf(cloud http.RoundTripper) *gophercloud.ServiceClient {
	return &gophercloud.ServiceClient{
		ProviderClient: &gophercloud.ProviderClient{HTTPClient: http.Client{Transport: cloud}}, Endpoint: "http://octavia.invalid/v2.0/",
	}
}

// A replica is one process that owns load balancers.
type replica struct {
	*octavia.Owner
	client *gophercloud.ServiceClient
	waiter *lbwait.Waiter
}

const callTimeout = 5 * time.Second

func newReplica(client *gophercloud.ServiceClient, name string) replica {
	provider, providerErr := octavia.New(client)
	waiter, waiterErr := lbwait.New(provider, lbwait.Config{CallTimeout: callTimeout, Logger: testenv.Quiet})
	owner, err := octavia.NewOwner(provider, waiter, octavia.OwnerConfig{Name: name, Project: "project", CallTimeout: callTimeout})
	if err := errors.Join(providerErr, waiterErr, err); err != nil {
		panic(err)
	}
	return replica{owner, client, waiter}
}

func (r replica) ensure(key string) (loadbalancers.LoadBalancer, error) {
	lb, duplicates, err := r.Ensure(context.Background(), key, loadbalancers.CreateOpts{VipSubnetID: "subnet"})
	if err == nil {
		err = r.Delete(context.Background(), duplicates...)
	}
	return lb, err
}

// count does not trust the owner's own list.
func (r replica) count(mark string) (n int) {
	page, err := loadbalancers.List(r.client, nil).AllPages(context.Background())
	if err != nil {
		panic(err)
	}
	lbs, _ := loadbalancers.ExtractLoadBalancers(page)
	return len(slices.DeleteFunc(lbs, func(lb loadbalancers.LoadBalancer) bool { return lb.Description != mark }))
}

func TestEachKeyEndsWithOneLoadBalancerOrNone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			ctx, cloud := context.Background(), &lbwaittest.Octavia{Takes: 4 * time.Second}
			r, stranger := newReplica(clientOf(cloud), "us"), newReplica(clientOf(cloud), "US")
			if _, err := stranger.ensure("a"); err != nil {
				t.Fatal(err)
			}
			keys, wanted := []string{"a", "A", "b"}, map[string]bool{}
			reconcile := func(key string) error {
				if !wanted[key] {
					return r.Release(ctx, key)
				}
				_, err := r.ensure(key)
				return err
			}
			mayDuplicate := false // Only a restart forgets a create that has yet to arrive.
			t.Repeat(map[string]func(*rapid.T){
				"want":      func(t *rapid.T) { wanted[rapid.SampledFrom(keys).Draw(t, "key")] = rapid.Bool().Draw(t, "wanted") },
				"reconcile": func(t *rapid.T) { _ = reconcile(rapid.SampledFrom(keys).Draw(t, "key")) },
				"wait":      func(t *rapid.T) { time.Sleep(time.Duration(rapid.IntRange(1, 8).Draw(t, "seconds")) * time.Second) },
				"lose":      func(*rapid.T) { cloud.LoseReply() },
				"late": func(t *rapid.T) {
					cloud.CommitLate(time.Duration(rapid.IntRange(1, 14).Draw(t, "seconds")) * time.Second)
				},
				"break":   func(*rapid.T) { cloud.BreakNext() },
				"restart": func(*rapid.T) { r, mayDuplicate = newReplica(r.client, "us"), true },
				"outage": func(t *rapid.T) {
					cloud.Fail(http.StatusServiceUnavailable)
					defer cloud.Fail(0)
					if reconcile(rapid.SampledFrom(keys).Draw(t, "key")) == nil {
						t.Fatal("it succeeded in an outage")
					}
				},
				"": func(t *rapid.T) {
					for _, key := range keys {
						if n := r.count("keelson.v1:us:" + key); n > 1 && !mayDuplicate {
							t.Fatalf("%q has %d", key, n)
						}
					}
				},
			})

			for quiet, rounds := 0, 0; quiet < 5; rounds++ {
				var err error
				for _, key := range keys {
					err = errors.Join(err, reconcile(key))
				}
				if quiet++; err != nil {
					quiet = 0
				}
				if time.Sleep(5 * time.Second); rounds > 500 {
					t.Fatalf("it does not converge: %v", err)
				}
			}
			listed, err := r.Keys(ctx)
			for _, key := range keys {
				if n := r.count("keelson.v1:us:" + key); n > 1 || (n == 1) != wanted[key] || slices.Contains(listed, key) != wanted[key] {
					t.Fatalf("%q has %d, and the keys are %q: %v", key, n, listed, err)
				}
			}
			if r.count("keelson.v1:US:a") != 1 {
				t.Fatal("another owner's load balancer is gone")
			}
		})
	})
}

func TestOwnerDeletesNothingOfAnothers(t *testing.T) {
	cloud := &lbwaittest.Octavia{}
	theirs, err := newReplica(clientOf(cloud), "them").ensure("key")
	if err != nil {
		t.Fatal(err)
	}
	if err := newReplica(clientOf(cloud), "us").Delete(t.Context(), theirs); !errclass.IsTerminal(err) || cloud.Writes() != 1 {
		t.Errorf("got %v after %d writes", err, cloud.Writes())
	}
}

// hiding lists only what another project has.
type hiding struct{ *lbwaittest.Octavia }

func (h hiding) RoundTrip(r *http.Request) (*http.Response, error) {
	if r = r.Clone(r.Context()); r.Method == http.MethodGet {
		r.URL.RawQuery = "project_id=another"
	}
	return h.Octavia.RoundTrip(r)
}

func TestLoadBalancerThatIsNotListedIsNotCreatedAgain(t *testing.T) {
	cloud := &lbwaittest.Octavia{}
	r, plain := newReplica(clientOf(hiding{cloud}), "us"), newReplica(clientOf(cloud), "us")
	for range 3 {
		if _, err := r.ensure("key"); err != nil || plain.count("keelson.v1:us:key") != 1 {
			t.Fatalf("%v, after %d writes", err, cloud.Writes())
		}
	}
	first, second := r.Release(t.Context(), "key"), r.Release(t.Context(), "key")
	if !errors.Is(first, lbwait.ErrPending) || second != nil || plain.count("keelson.v1:us:key") != 0 {
		t.Errorf("got %v, and then %v", first, second)
	}
}

func TestReplyWithoutAListIsNotAnEmptyList(t *testing.T) {
	for _, body := range []string{`{}`, `null`, `[]`, `{"loadbalancers": null}`, `{"loadbalancers": {}}`, `{"error": []}`, `<html>`} {
		client, stop := answering(http.StatusOK, body)
		defer stop()
		r := newReplica(client, "us")
		_, keysErr := r.Keys(t.Context())
		_, ensureErr := r.ensure("key")
		if err := r.Release(t.Context(), "key"); err == nil || keysErr == nil || !strings.Contains(fmt.Sprint(ensureErr), "list load balancers") {
			t.Errorf("%s: got %v, %v and %v", body, err, keysErr, ensureErr)
		}
	}
}

func TestNewOwnerNamesTheBadField(t *testing.T) {
	r := newReplica(clientOf(nil), "us")
	provider, _ := octavia.New(r.client)
	for want, cfg := range map[string]octavia.OwnerConfig{
		"OwnerConfig.Name":        {Project: "p"},
		"OwnerConfig.Project":     {Name: "n", Project: " "},
		"OwnerConfig.CallTimeout": {Name: "n", Project: "p", CallTimeout: 30},
	} {
		if _, err := octavia.NewOwner(provider, r.waiter, cfg); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestExpiredTokenIsNoOutageAndNamesAllowReauth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := &lbwaittest.Octavia{}
		cloud.Fail(http.StatusUnauthorized)
		r, start := newReplica(clientOf(cloud), "us"), time.Now()
		for range 10 {
			_, ensureErr := r.ensure("key")
			for _, err := range []error{r.waiter.Check(t.Context(), "id"), ensureErr} {
				if !strings.Contains(fmt.Sprint(err), "AllowReauth") || errors.Is(err, lbwait.ErrUnavailable) {
					t.Fatalf("got %v", err)
				}
			}
		}
		if status := r.waiter.Status(); status.Err != nil || time.Since(start) != 0 {
			t.Errorf("after %v: %+v", time.Since(start), status)
		}
	})
}

// measured wraps a provider, as one for metrics would.
type measured struct{ lbwait.Provider }

func (m measured) Unwrap() lbwait.Provider { return m.Provider }

func TestPoolInErrorIsNamedAtOnceThroughAWrapper(t *testing.T) {
	ctx, cloud := t.Context(), &lbwaittest.Octavia{}
	r := newReplica(clientOf(cloud), "us")
	lb, lbErr := r.ensure("key")
	listener, listenerErr := listeners.Create(ctx, r.client, listeners.CreateOpts{LoadbalancerID: lb.ID, Protocol: "TCP", ProtocolPort: 80}).Extract()
	cloud.BreakNext()
	pool, poolErr := pools.Create(ctx, r.client, pools.CreateOpts{ListenerID: listener.ID, Protocol: "TCP", LBMethod: "ROUND_ROBIN"}).Extract()
	provider, _ := octavia.New(r.client)
	waiter, err := lbwait.New(measured{provider}, lbwait.Config{})
	if err := errors.Join(lbErr, listenerErr, poolErr, err); err != nil {
		t.Fatal(err)
	}

	err = waiter.TryMutate(ctx, lb.ID, func(ctx context.Context) error {
		return pools.CreateMember(ctx, r.client, pool.ID, pools.CreateMemberOpts{Address: "10.0.0.9", ProtocolPort: 80}).Err
	})
	var child *octavia.ChildError
	if !errors.As(err, &child) || *child != (octavia.ChildError{Kind: "pool", ID: pool.ID, Status: "ERROR"}) || errors.Is(err, lbwait.ErrPending) {
		t.Errorf("got %v", err)
	}
}
