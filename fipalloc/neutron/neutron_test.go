package neutron_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/neutron"
	"github.com/keelson/keelson/internal/errclass"
)

// The adapter is tested on a real Neutron in internal/suite/openstack. Here are the
// replies that one cannot be made to give.

func answering(code int, body string) (client *gophercloud.ServiceClient, stop func()) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(code)
		fmt.Fprint(w, body)
	}))
	return &gophercloud.ServiceClient{ProviderClient: &gophercloud.ProviderClient{}, Endpoint: server.URL + "/"}, server.Close
}

func Example() {
	// In a real program, the client comes from openstack.NewNetworkV2.
	client, stop := answering(http.StatusOK, `{"floatingips": [{"id": "f1", "project_id": "my-project",
		"floating_ip_address": "203.0.113.7", "port_id": "port-id", "description": "keelson.v1:my-operator:web"}]}`)
	defer stop()

	provider, err := neutron.New(client, "my-project")
	if err != nil {
		log.Panic(err)
	}
	allocator, err := fipalloc.New(provider, fipalloc.Config{Owner: "my-operator"})
	if err != nil {
		log.Panic(err)
	}
	ip, err := allocator.Ensure(context.Background(), "web", fipalloc.Spec{Pool: "external-network-id", Target: "port-id"})
	fmt.Println(ip.Prefix.Addr(), err)
	// Output: 203.0.113.7 <nil>
}

func TestOnlyNeutronsOwnAnswerIsARefusal(t *testing.T) {
	for body, code := range map[string]int{
		`<html>not found</html>`: 404, `{"NeutronError": {"type": "Oops"}}`: 500, `{}`: 200, `null`: 200, `{"floatingip": null}`: 200,
	} {
		client, stop := answering(code, body)
		defer stop()
		provider, err := neutron.New(client, "project")
		if err != nil {
			t.Fatal(err)
		}
		if _, err := provider.Get(t.Context(), "id"); err == nil || errors.Is(err, fipalloc.ErrRefused) {
			t.Errorf("Get, %s: %v", body, err)
		}
		if _, err := provider.List(t.Context(), fipalloc.Filter{}); err == nil || errors.Is(err, fipalloc.ErrRefused) {
			t.Errorf("List, %s: %v", body, err)
		}
	}
}

func TestBadInputIsNeverSent(t *testing.T) {
	client, stop := answering(http.StatusOK, `{}`)
	stop()
	provider, err := neutron.New(client, "project")
	if err != nil {
		t.Fatal(err)
	}
	_, noPool := provider.Create(t.Context(), fipalloc.CreateRequest{Owner: "o", Key: "k"})
	_, ipv6 := provider.Create(t.Context(), fipalloc.CreateRequest{Owner: "o", Key: "k", Pool: "p", IPv6: true})
	for _, err := range []error{noPool, ipv6, provider.Attach(t.Context(), "id", ""), provider.Delete(t.Context(), fipalloc.IP{ID: "../ports/id"})} {
		if !errclass.IsTerminal(err) {
			t.Errorf("got %v", err)
		}
	}
}

func TestOnlyTheVeryProjectsAddressesAreSeen(t *testing.T) {
	client, stop := answering(http.StatusOK, `{"floatingips": [
		{"id": "theirs", "project_id": "PROJECT", "floating_ip_address": "203.0.113.1"},
		{"id": "ours", "project_id": "project", "floating_ip_address": "203.0.113.2"}]}`)
	defer stop()
	provider, err := neutron.New(client, "project")
	if err != nil {
		t.Fatal(err)
	}
	if ips, err := provider.List(t.Context(), fipalloc.Filter{}); len(ips) != 1 || ips[0].ID != "ours" {
		t.Errorf("got %v, %v", ips, err)
	}
}

func TestCreateIsSentOnce(t *testing.T) {
	client, stop := answering(http.StatusGatewayTimeout, `{}`)
	defer stop()
	client.RetryFunc = func(_ context.Context, method, _ string, _ *gophercloud.RequestOpts, err error, _ uint) error {
		t.Errorf("the client was asked whether to repeat a %s", method)
		return err
	}
	provider, err := neutron.New(client, "project")
	if err != nil {
		t.Fatal(err)
	}
	_, err = provider.Create(t.Context(), fipalloc.CreateRequest{Owner: "o", Key: "k", Pool: "p"})
	if !gophercloud.ResponseCodeIs(err, http.StatusGatewayTimeout) {
		t.Errorf("got %v", err)
	}
}
