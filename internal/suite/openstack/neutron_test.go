package openstack

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/fipalloctest"
	"github.com/keelson/keelson/internal/testing/testenv"
)

func (f *fixture) ensure(key, network, port string) (fipalloc.IP, error) {
	return f.ips.Ensure(f.t.Context(), key, fipalloc.Spec{Pool: servers.env[network], Target: port})
}

func (f *fixture) mustEnsure(key, port string) fipalloc.IP {
	f.t.Helper()
	ip, err := f.ensure(key, "EXTERNAL_NETWORK_ID", port)
	must(f.t, err)
	return ip
}

func TestNeutronConforms(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	fipalloctest.Suite{
		Provider: f.neutron, Pool: servers.env["EXTERNAL_NETWORK_ID"],
		Targets: [2]string{f.port(), f.port()}, MissingTarget: missingID, Sequences: 3,
	}.Run(t)
}

func TestRefusalsAreTyped(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	_, err := f.ensure("key", "EXTERNAL_NETWORK_ID", missingID)
	f.want(err, fipalloc.ErrTargetNotFound)
	_, err = f.ensure("key", "TINY_EXTERNAL_NETWORK_ID", f.port())
	f.want(err, fipalloc.ErrNoRoute)
	_, err = f.ensure("key", "NETWORK_ID", "")
	f.want(err, fipalloc.ErrRefused)

	f = inProject(t, strings.Repeat("2", 32))
	create := func() error {
		_, err := f.neutron.Create(t.Context(), fipalloc.CreateRequest{Owner: "o", Key: "k", Pool: servers.env["TINY_EXTERNAL_NETWORK_ID"]})
		return err
	}
	for range 6 {
		err = create()
	}
	f.want(err, fipalloc.ErrPoolExhausted)
	reply, err := f.direct.Put(t.Context(), f.direct.ServiceURL("quotas", f.project), map[string]map[string]int{"quota": {"floatingip": 5}}, nil,
		&gophercloud.RequestOpts{OkCodes: []int{200}, MoreHeaders: map[string]string{"X-Auth-Token": "admin"}})
	must(t, err)
	defer reply.Body.Close()
	f.want(create(), fipalloc.ErrQuota)

	f.interceptWith(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		// Policy lets only an admin choose the address.
		body, _ := io.ReadAll(r.Body)
		body = bytes.Replace(body, []byte(`"description"`), []byte(`"floating_ip_address":"192.0.2.2","description"`), 1)
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		next.ServeHTTP(w, r)
	})
	f.want(create(), fipalloc.ErrForbidden)
}

func TestAdminSeesOnlyItsOwnProjectsAddresses(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	theirs := inProject(t, strings.Repeat("3", 32)).createIP(mark(f.name, "key"), "")
	f.interceptWith(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.Header.Set("X-Auth-Token", "admin")
		r.URL.RawQuery = "" // A cloud may ignore filters.
		next.ServeHTTP(w, r)
	})
	must(t, f.ips.Release(t.Context(), "key"))
	f.want(f.ips.Attach(t.Context(), theirs.ID, missingID), fipalloc.ErrNotFound)
	f.wantWrites(0)
}

func TestCreateIsNotResentWhateverTheClientsRetryFunc(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.api.RetryFunc = func(_ context.Context, _, _ string, _ *gophercloud.RequestOpts, err error, tries uint) error {
		if tries < 3 {
			return nil
		}
		return err
	}
	f.onWrite(http.MethodPost, "floatingips", applyThenFail)
	ip := f.mustEnsure("key", "")
	if f.wantWrites(1); len(f.described(mark(f.name, "key"))) != 1 || ip.Key != "key" {
		t.Errorf("got %+v", ip)
	}
}

func TestLateCreatesAreCleanedUpAcrossPages(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	var late []func()
	var mu sync.Mutex
	f.onWrite(http.MethodPost, "floatingips", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		mu.Lock()
		defer mu.Unlock()
		late = append(late, func() { next.ServeHTTP(httptest.NewRecorder(), r) })
		w.WriteHeader(http.StatusGatewayTimeout)
	})
	for range 2 {
		if _, err := f.ensure("key", "EXTERNAL_NETWORK_ID", ""); err == nil {
			t.Fatal("Ensure succeeded")
		}
	}
	f.interceptWith(onePerPage)
	first, lookalike := f.mustEnsure("key", ""), f.mustEnsure("KEY", "")
	mu.Lock()
	defer mu.Unlock()
	for _, land := range late {
		land()
	}

	if second := f.mustEnsure("key", ""); second != first || len(f.described(mark(f.name, "key"))) != 2 {
		t.Errorf("%+v became %+v", first, second)
	}
	must(t, f.ips.Release(t.Context(), "key"))
	keys, err := f.ips.Keys(t.Context())
	if left := f.described(mark(f.name, "key")); len(left) != 1 || left[0].ID != lookalike.ID || !slices.Equal(keys, []string{"KEY"}) {
		t.Errorf("left %+v, with the keys %q, %v", left, keys, err)
	}
}

func TestRacingAllocatorsAgreeOnOneAddress(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	port := f.port()
	var racing sync.WaitGroup
	ips := make([]fipalloc.IP, 3)
	for i := range ips {
		racing.Go(func() {
			a, err := fipalloc.New(f.neutron, fipalloc.Config{Owner: f.name, CallTimeout: testenv.Timeout, Logger: testenv.Quiet})
			if err == nil {
				ips[i], err = a.Ensure(t.Context(), "key", fipalloc.Spec{Pool: servers.env["EXTERNAL_NETWORK_ID"], Target: port})
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	if racing.Wait(); len(slices.Compact(ips)) != 1 || len(f.described(mark(f.name, "key"))) != 1 {
		t.Errorf("got %+v", ips)
	}
}

func TestReleaseLeavesAnAddressThatItDidNotCreate(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	port := f.port()
	theirs := f.createIP(f.name, port)
	ip := f.mustEnsure("key", port)
	must(t, f.ips.Release(t.Context(), "key"))
	if f.wantWrites(0); ip.ID != theirs.ID || f.described(f.name)[0].PortID != port {
		t.Errorf("got %+v", ip)
	}
}

func TestForbiddenDeleteIsNotClaimedAsARelease(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.mustEnsure("key", f.port())
	f.onWrite(http.MethodDelete, "floatingips", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		http.Error(w, `{"NeutronError": {"type": "PolicyNotAuthorized", "message": "disallowed"}}`, http.StatusForbidden)
	})
	f.want(f.ips.Release(t.Context(), "key"), fipalloc.ErrForbidden)
}

func TestNamedAddressReplacesOursOnlyOnceItIsAttached(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	port := f.port()
	ours, named, theirs := f.mustEnsure("key", port), f.createIP(f.name, ""), f.createIP(mark(f.name+"-other", "key"), f.port())
	name := func(ip *floatingips.FloatingIP) error {
		_, err := f.ips.Ensure(t.Context(), "key", fipalloc.Spec{Address: netip.MustParseAddr(ip.FloatingIP), Target: port})
		return err
	}
	f.takeWrites()
	f.want(name(theirs), fipalloc.ErrRefused)
	f.wantWrites(0)

	f.onWrite(http.MethodPut, named.ID, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		http.Error(w, `{"NeutronError": {"type": "PolicyNotAuthorized", "message": "disallowed"}}`, http.StatusForbidden)
	})
	f.want(name(named), fipalloc.ErrForbidden)
	if kept := f.described(mark(f.name, "key")); len(kept) != 1 || kept[0].ID != ours.ID || kept[0].PortID != port {
		t.Fatalf("after a refusal the key has %+v", kept)
	}
	f.interceptWith(nil)
	if must(t, name(named)); len(f.described(mark(f.name, "key"))) != 0 || f.described(f.name)[0].PortID != port {
		t.Errorf("the named one is %+v", f.described(f.name))
	}
}

func TestEnsureReturnsTheSameAfterAMove(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	port := f.port()
	f.mustEnsure("key", "")
	if moved, again := f.mustEnsure("key", port), f.mustEnsure("key", port); moved != again {
		t.Errorf("%+v became %+v", moved, again)
	}
}

func TestPortWithTwoFixedAddressesHoldsOneForEach(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	subnet := ports.IP{SubnetID: servers.env["SUBNET_ID"]}
	port, err := ports.Create(t.Context(), f.direct, ports.CreateOpts{NetworkID: servers.env["NETWORK_ID"], FixedIPs: []ports.IP{subnet, subnet}}).Extract()
	must(t, err)
	if _, err = f.ensure("key", "EXTERNAL_NETWORK_ID", port.ID); !strings.Contains(fmt.Sprint(err), "FixedAddress") {
		t.Errorf("without a fixed address: %v", err)
	}
	first, vip := port.FixedIPs[0].IPAddress, port.FixedIPs[1].IPAddress
	_, err = f.ips.Ensure(t.Context(), "key", fipalloc.Spec{Pool: servers.env["EXTERNAL_NETWORK_ID"], Target: port.ID, FixedAddress: netip.MustParseAddr(first)})
	must(t, err)
	f.run("apply --external-network public --port 80 --vip-port "+port.ID+" --vip-address "+vip, 0, "created the floating IP")
	if ours, its := f.described(mark(f.name, "key")), f.described(mark("octavia-lb", f.name)); ours[0].FixedIP != first || its[0].FixedIP != vip {
		t.Errorf("got %+v and %+v", ours, its)
	}
}

func TestProjectThatMayNotListLeavesNoAddress(t *testing.T) {
	t.Parallel()
	needServers(t)
	f := inProject(t, strings.Repeat("5", 32))
	wantLeft := func(n int) {
		t.Helper()
		var list struct{ FloatingIPs []struct{ ID string } }
		_, err := f.direct.Get(t.Context(), f.direct.ServiceURL("floatingips?project_id="+f.project), &list, //nolint:bodyclose // gophercloud does.
			&gophercloud.RequestOpts{MoreHeaders: map[string]string{"X-Auth-Token": "admin"}})
		if must(t, err); len(list.FloatingIPs) != n {
			t.Fatalf("%d addresses are left, want %d", len(list.FloatingIPs), n)
		}
	}
	ensure := func() {
		t.Helper()
		if _, err := f.ensure("key", "EXTERNAL_NETWORK_ID", ""); !errors.Is(err, fipalloc.ErrForbidden) || !strings.Contains(err.Error(), "policy") {
			t.Fatalf("got %v", err)
		}
	}
	ensure()
	wantLeft(0)

	// With its reply lost, not even the id is known.
	f.onWrite(http.MethodPost, "floatingips", applyThenFail)
	if _, err := f.ensure("key", "EXTERNAL_NETWORK_ID", ""); err == nil {
		t.Fatal("Ensure succeeded")
	}
	for range 4 {
		ensure()
	}
	f.onWrite(http.MethodGet, "quotas", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	if _, err := f.ensure("key", "EXTERNAL_NETWORK_ID", ""); !strings.Contains(fmt.Sprint(err), "read the quota") {
		t.Errorf("while the quota cannot be read: %v", err)
	}
	f.interceptWith(nil)
	wantLeft(1)
	f.run("delete", 1, "get_floatingip")
}
