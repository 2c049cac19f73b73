package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"k8s.io/utils/ptr"

	"github.com/keelson/keelson/examples/internal/balancer"
	"github.com/keelson/keelson/examples/internal/cli"
	"github.com/keelson/keelson/examples/internal/openstack"
	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/fipalloctest"
	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/lbwait/lbwaittest"
	"github.com/keelson/keelson/requeue/requeuetest"
)

// These run on the library's fakes. internal/suite/openstack runs the program on real Octavia and Neutron.

// networks answers the look-ups of the flags.
type networks struct{}

func (networks) RoundTrip(req *http.Request) (*http.Response, error) {
	const body = `{"networks":[{"id":"public","name":"public"}],"subnets":[{"id":"private","name":"private","cidr":"10.0.0.0/24","ip_version":4}]}`
	return &http.Response{Request: req, StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func serviceOn(transport http.RoundTripper) *gophercloud.ServiceClient {
	return &gophercloud.ServiceClient{ProviderClient: &gophercloud.ProviderClient{HTTPClient: http.Client{Transport: transport}}, Endpoint: "http://cloud.invalid/v2.0/"}
}

type verb = func(*app, context.Context) (*report, error)

// forwarding is "apply" with one port and one member.
func forwarding(port int, member string) verb {
	return func(a *app, ctx context.Context) (*report, error) {
		a.ports, a.members, a.cidrs = []int{port}, []netip.Addr{netip.MustParseAddr(member)}, []string{"10.0.0.0/8", "192.0.2.0/24"}
		return a.apply(ctx)
	}
}

// swept runs the command again and again, each time as a new program, after those before it have run once.
func swept(command verb, want string, before ...verb) requeuetest.Config {
	return requeuetest.Config{Synctest: true, Setup: func(t testing.TB, wrap requeuetest.Wrapper) requeuetest.World {
		cloud := &openstack.Cloud{LoadBalancer: serviceOn(wrap(&lbwaittest.Octavia{Takes: 100 * time.Millisecond})), Network: serviceOn(networks{}), Project: "project"}
		addresses := apptest.SweptAddresses(fipalloctest.New(fipalloctest.Config{Traits: fipalloc.Traits{OnePerTarget: true}}), wrap)
		run := func(ctx context.Context, command verb) (*report, error) {
			o := &options{name: "api", subnet: "private", externalNetwork: "public", backend: &balancer.Flags{}, timeout: ptr.To(15 * time.Minute)}
			a, err := newApp(&cli.Command{Stderr: io.Discard, Log: testenv.Quiet}, o, cloud, addresses)
			if err != nil {
				return nil, err
			}
			return command(a, ctx)
		}
		for _, command := range before {
			if _, err := run(t.Context(), command); err != nil {
				t.Fatal(err)
			}
		}
		return requeuetest.World{
			Reconcile: func(ctx context.Context) error {
				_, err := run(ctx, command)
				return err
			},
			Check: func(ctx context.Context) error {
				r, err := run(ctx, (*app).status)
				got := fmt.Sprint(err)
				if err == nil {
					got = fmt.Sprint(r.Ports, r.Surplus, r.FloatingIP != "")
				}
				if !strings.Contains(got, want) {
					return errors.New(got)
				}
				return nil
			},
		}
	}}
}

func TestItConvergesWhereverItIsInterrupted(t *testing.T) {
	for name, cfg := range map[string]requeuetest.Config{
		"apply":  swept(forwarding(80, "10.0.0.11"), "[{80 ACTIVE [10.0.0.0/8 192.0.2.0/24] [10.0.0.11]}] [] true"),
		"member": swept(forwarding(80, "10.0.0.12"), "[{80 ACTIVE [10.0.0.0/8 192.0.2.0/24] [10.0.0.12]}] [] true", forwarding(80, "10.0.0.11")),
		"port":   swept(forwarding(22, "10.0.0.11"), "[{22 ACTIVE [10.0.0.0/8 192.0.2.0/24] [10.0.0.11]}] [] true", forwarding(80, "10.0.0.11")),
		"delete": swept((*app).delete, "has created no load balancer", forwarding(80, "10.0.0.11")),
	} {
		t.Run(name, func(t *testing.T) {
			requeuetest.Sweep(t, cfg)
			if name == "apply" { // It has every kind of write that the others have, except deletes.
				requeuetest.Explore(t, cfg)
			}
		})
	}
}
