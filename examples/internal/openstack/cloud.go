// Package openstack logs the applications in to a cloud, and looks up what their flags name.
package openstack

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/config"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"github.com/keelson/keelson/examples/internal/cli"
)

// RequestTimeout limits each request.
const RequestTimeout = time.Minute

// maxReply is several times a full page of 1,000 objects.
const maxReply = 16 << 20

// A Cloud is one project's view of Octavia and Neutron.
type Cloud struct {
	LoadBalancer, Network *gophercloud.ServiceClient
	Project               string
}

// Flags say which cloud to use.
type Flags struct{ cloud, octaviaURL, neutronURL, project string }

// DefineFlags adds --os-cloud, and the flags for servers without Keystone.
func DefineFlags(cmd *cli.Command) *Flags {
	f := &Flags{}
	cmd.Flags.StringVar(&f.cloud, "os-cloud", "", "the entry of clouds.yaml to use (also OS_CLOUD)")
	cmd.Env("os-cloud", "OS_CLOUD")
	cmd.Flags.StringVar(&f.octaviaURL, "octavia-url", "", "Octavia's URL, for servers without Keystone")
	cmd.Flags.StringVar(&f.neutronURL, "neutron-url", "", "Neutron's URL, for servers without Keystone")
	cmd.Flags.StringVar(&f.project, "project", "", "the project's id, for servers without Keystone")
	return f
}

// A Fence wraps the transport of every request but a login. It may be nil.
type Fence = func(http.RoundTripper) http.RoundTripper

// Connect logs in, unless the flags name the servers.
func (f *Flags) Connect(ctx context.Context, fence Fence) (*Cloud, error) {
	switch direct := []string{f.octaviaURL, f.neutronURL, f.project}; {
	case strings.Join(direct, "") == "":
		return logIn(ctx, f.cloud, fence)
	case slices.Contains(direct, ""):
		return nil, cli.Usagef("--octavia-url, --neutron-url and --project go together")
	}
	provider := &gophercloud.ProviderClient{HTTPClient: newHTTPClient(nil, fence)}
	lbAPI, lbErr := clientAt(provider, "--octavia-url", f.octaviaURL)
	networkAPI, networkErr := clientAt(provider, "--neutron-url", f.neutronURL)
	return &Cloud{lbAPI, networkAPI, f.project}, cmp.Or(lbErr, networkErr)
}

func clientAt(provider *gophercloud.ProviderClient, setting, address string) (*gophercloud.ServiceClient, error) {
	u, err := cli.ParseURL(address)
	if err == nil && u.User != nil {
		err = errors.New("it must not hold a password, which would show in errors")
	}
	if err != nil {
		return nil, cli.Usagef("%s: %w", setting, err)
	}
	root := strings.TrimSuffix(strings.TrimSuffix(strings.TrimRight(u.String(), "/"), "/v2.0"), "/v2")
	return &gophercloud.ServiceClient{ProviderClient: provider, Endpoint: root + "/", ResourceBase: root + "/v2.0/"}, nil
}

func logIn(ctx context.Context, cloudName string, fence Fence) (*Cloud, error) {
	s, err := readSettings(cloudName)
	if err != nil {
		return nil, err
	}
	auth, endpoints, tlsConfig, err := s.parse()
	if err != nil {
		return nil, fmt.Errorf("read the cloud's settings: %w", err)
	}
	auth.AllowReauth = auth.TokenID == "" // A wait can outlast a token, and gophercloud leaves this off.
	provider, err := config.NewProviderClient(ctx, auth, config.WithHTTPClient(newHTTPClient(tlsConfig, fence)))
	if err != nil {
		return nil, fmt.Errorf("log in to Keystone: %w", err)
	}

	c := &Cloud{}
	if token, ok := provider.GetAuthResult().(interface {
		ExtractProject() (*tokens.Project, error)
	}); ok {
		if project, _ := token.ExtractProject(); project != nil {
			c.Project = project.ID
		}
	}
	if c.Project == "" {
		return nil, errors.New("the login is not scoped to a project of Keystone v3")
	}
	find := func(name, service string, inCatalog func(*gophercloud.ProviderClient, gophercloud.EndpointOpts) (*gophercloud.ServiceClient, error)) (*gophercloud.ServiceClient, error) {
		if override := s.endpoint(service); override != "" {
			return clientAt(provider, service+"_endpoint_override", override)
		}
		client, err := inCatalog(provider, endpoints)
		if err != nil {
			return nil, fmt.Errorf("find %s in the catalog: %w", name, err)
		}
		return client, nil
	}
	if c.LoadBalancer, err = find("Octavia", "load_balancer", openstack.NewLoadBalancerV2); err != nil {
		return nil, err
	}
	c.Network, err = find("Neutron", "network", openstack.NewNetworkV2)
	return c, err
}

func newHTTPClient(tlsConfig *tls.Config, fence Fence) http.Client {
	direct := &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: tlsConfig, TLSHandshakeTimeout: 10 * time.Second,
		IdleConnTimeout: time.Minute, MaxIdleConnsPerHost: 16,
	}
	t := transport{direct, direct}
	if fence != nil {
		t.fenced = fence(direct)
	}
	return http.Client{Transport: t, Timeout: RequestTimeout}
}

// A transport keeps a reply from filling the memory: gophercloud reads each whole.
type transport struct{ direct, fenced http.RoundTripper }

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	next := t.fenced
	if strings.HasSuffix(req.URL.Path, "/auth/tokens") { // A standby logs in too.
		next = t.direct
	}
	reply, err := next.RoundTrip(req)
	if err == nil {
		reply.Body = limitedBody{http.MaxBytesReader(nil, reply.Body, maxReply)}
	}
	return reply, err
}

type limitedBody struct{ io.ReadCloser }

func (b limitedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if errors.As(err, new(*http.MaxBytesError)) {
		err = fmt.Errorf("the reply is over the limit of %d MiB", maxReply>>20)
	}
	return n, err
}
