package octavia_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/lbwait"
	"github.com/keelson/keelson/lbwait/octavia"
)

// The adapter is tested on a real Octavia in internal/suite/openstack. Here are the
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
	// In a real program, the client comes from openstack.NewLoadBalancerV2.
	client, stop := answering(http.StatusOK, `{"loadbalancer": {"provisioning_status": "PENDING_UPDATE"}}`)
	defer stop()

	provider, err := octavia.New(client)
	if err != nil {
		log.Panic(err)
	}
	waiter, err := lbwait.New(provider, lbwait.Config{})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(waiter.Check(context.Background(), "7d2c"))
	// Output: load balancer "7d2c": still pending
}

func TestUnusualReplies(t *testing.T) {
	for _, test := range []struct {
		id       string
		code     int
		body     string
		state    lbwait.State
		terminal bool
	}{
		{" ID\n", 200, `{"loadbalancer": {"provisioning_status": "DELETED"}}`, lbwait.StateGone, false},
		{"id", 200, `{"loadbalancer": {"provisioning_status": "NEW"}}`, lbwait.StatePending, false},
		{"id", 200, `{}`, "", false},
		{"id", 404, `<html>not found</html>`, "", false},
		{"id", 403, `{"faultstring": "Policy does not allow this"}`, "", true},
		{"../listeners/id", 200, `{"loadbalancer": {"provisioning_status": "ACTIVE"}}`, "", true},
	} {
		client, stop := answering(test.code, test.body)
		defer stop()
		provider, err := octavia.New(client)
		if err != nil {
			t.Fatal(err)
		}
		state, err := provider.State(t.Context(), test.id)
		if state != test.state || (err != nil) != (state == "") || errclass.IsTerminal(err) != test.terminal || provider.Busy(err) {
			t.Errorf("%+v: got %q, %v", test, state, err)
		}
		if provider.CheckChildren(t.Context(), test.id) == nil {
			t.Errorf("%+v passed for a status tree", test)
		}
	}
}

func providerAnswering(t *testing.T, code int, body string) *octavia.Provider {
	t.Helper()
	client, stop := answering(code, body)
	t.Cleanup(stop)
	provider, err := octavia.New(client)
	if err != nil {
		t.Fatal(err)
	}
	return provider
}

func TestMembersThatAreDownDoNotDecideReadiness(t *testing.T) {
	provider := providerAnswering(t, http.StatusOK, `{"loadbalancer": {"provisioning_status": "ACTIVE", "operating_status": "ERROR"}}`)
	if state, err := provider.State(t.Context(), "id"); state != lbwait.StateActive {
		t.Errorf("got %q, %v", state, err)
	}
}

func TestOnlyAnImmutableLoadBalancerIsBusy(t *testing.T) {
	for fault, want := range map[string]bool{
		"Load Balancer id is immutable and cannot be updated.":       true,
		"Invalid state PENDING_UPDATE of loadbalancer resource id":   true,
		"Another Listener on this Load Balancer is using that port.": false,
	} {
		provider := providerAnswering(t, http.StatusConflict, fmt.Sprintf(`{"faultstring": %q}`, fault))
		if _, err := provider.State(t.Context(), "id"); provider.Busy(err) != want {
			t.Errorf("%q is busy: %v", fault, !want)
		}
	}
}

func TestChildInErrorIsFoundAtAnyDepth(t *testing.T) {
	err := providerAnswering(t, http.StatusOK, `{"statuses": {"loadbalancer": {"id": "lb", "provisioning_status": "ACTIVE",
		"listeners": [{"id": "l", "provisioning_status": "ACTIVE", "pools": [{"id": "p", "provisioning_status": "ACTIVE",
		"members": [{"id": "m", "provisioning_status": "ERROR"}]}]}]}}}`).CheckChildren(t.Context(), "lb")
	var child *octavia.ChildError
	ok := errors.As(err, &child)
	if !ok || *child != (octavia.ChildError{Kind: "member", ID: "m", Status: "ERROR"}) || errors.Is(err, lbwait.ErrPending) {
		t.Errorf("got %v", err)
	}
}
