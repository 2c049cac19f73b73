package openstack

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/neutron"
	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/lbwait"
	"github.com/keelson/keelson/lbwait/octavia"
)

const missingID = "00000000-0000-4000-8000-000000000000"

// A fixture reaches both servers through one proxy, which records writes and can
// inject faults.
type fixture struct {
	t       *testing.T
	name    string // unique to the test
	project string
	url     string
	api     *gophercloud.ServiceClient // for both servers, whose paths do not overlap
	direct  *gophercloud.ServiceClient // past the interceptor and the record
	octavia *octavia.Provider
	waiter  *lbwait.Waiter
	neutron *neutron.Provider
	ips     *fipalloc.Allocator

	mu        sync.Mutex
	writes    []string
	intercept apptest.Interceptor
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	needServers(t)
	return inProject(t, servers.env["PROJECT_ID"])
}

func inProject(t *testing.T, project string) *fixture {
	t.Helper()
	f := &fixture{t: t, name: "lb-" + strings.ToLower(rand.Text()[:8]), project: project}
	upstream := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		server := "NEUTRON_URL"
		if strings.Contains(r.In.URL.Path, "/lbaas/") {
			server = "OCTAVIA_URL"
		}
		target, _ := url.Parse(servers.env[server])
		r.SetURL(target)
		r.Out.Host = r.In.Host // So that links to further pages come back here.
		r.Out.Header.Set("X-Project-Id", project)
	}}
	f.direct = serve(t, upstream)
	f.api = serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.mu.Lock()
		if r.Method != http.MethodGet {
			f.writes = append(f.writes, r.Method+" "+r.URL.Path)
		}
		intercept := f.intercept
		f.mu.Unlock()
		if intercept == nil {
			upstream.ServeHTTP(w, r)
			return
		}
		// Cut the request loose, so that it can be sent after its client has gone.
		body, _ := io.ReadAll(r.Body)
		r = r.WithContext(t.Context())
		r.Body = io.NopCloser(bytes.NewReader(body))
		intercept(w, r, upstream)
	}))
	f.url = f.api.Endpoint

	var errs [4]error
	f.octavia, errs[0] = octavia.New(f.api)
	f.waiter, errs[1] = lbwait.New(f.octavia, lbwait.Config{MinInterval: 200 * time.Millisecond, CallTimeout: testenv.Timeout})
	f.neutron, errs[2] = neutron.New(f.api, project)
	f.ips, errs[3] = fipalloc.New(f.neutron, fipalloc.Config{Owner: f.name, CallTimeout: testenv.Timeout, Logger: testenv.Quiet})
	must(t, errors.Join(errs[:]...))
	return f
}

func serve(t *testing.T, h http.Handler) *gophercloud.ServiceClient {
	t.Helper()
	server := apptest.Serve(t, h)
	return &gophercloud.ServiceClient{ProviderClient: &gophercloud.ProviderClient{}, Endpoint: server.URL + "/", ResourceBase: server.URL + "/v2.0/"}
}

func (f *fixture) interceptWith(i apptest.Interceptor) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.intercept = i
}

// onWrite intercepts the requests with this method whose path has the fragment.
func (f *fixture) onWrite(method, fragment string, i apptest.Interceptor) {
	f.interceptWith(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == method && strings.Contains(r.URL.Path, fragment) {
			i(w, r, next)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

func applyThenFail(w http.ResponseWriter, r *http.Request, next http.Handler) {
	next.ServeHTTP(httptest.NewRecorder(), r)
	w.WriteHeader(http.StatusInternalServerError)
}

// wantWrites checks how many writes have been sent since it was last called.
func (f *fixture) wantWrites(n int) {
	f.t.Helper()
	if writes := f.takeWrites(); len(writes) != n {
		f.t.Fatalf("sent %q, want %d writes", writes, n)
	}
}

func (f *fixture) takeWrites() (writes []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	writes, f.writes = f.writes, nil
	return writes
}

func (f *fixture) want(got, want error) {
	f.t.Helper()
	if !errors.Is(got, want) {
		f.t.Fatalf("got %v, want %v", got, want)
	}
}

func (f *fixture) port() string {
	f.t.Helper()
	port, err := ports.Create(f.t.Context(), f.direct, ports.CreateOpts{NetworkID: servers.env["NETWORK_ID"]}).Extract()
	must(f.t, err)
	return port.ID
}

func (f *fixture) createLB(opts loadbalancers.CreateOpts) string {
	f.t.Helper()
	opts.ProjectID, opts.VipSubnetID = f.project, servers.env["SUBNET_ID"]
	lb, err := loadbalancers.Create(f.t.Context(), f.direct, opts).Extract()
	must(f.t, err)
	return lb.ID
}

func (f *fixture) activeLB() string {
	f.t.Helper()
	id := f.createLB(loadbalancers.CreateOpts{})
	must(f.t, f.waiter.Wait(f.t.Context(), id))
	return id
}

func (f *fixture) addListener(lb string, port int) func(context.Context) error {
	return func(ctx context.Context) error {
		return listeners.Create(ctx, f.api, listeners.CreateOpts{LoadbalancerID: lb, Protocol: "TCP", ProtocolPort: port}).Err
	}
}

func (f *fixture) deleteLB(lb string) func(context.Context) error {
	return func(ctx context.Context) error {
		return loadbalancers.Delete(ctx, f.api, lb, loadbalancers.DeleteOpts{Cascade: true}).ExtractErr()
	}
}

func (f *fixture) readLB(id string) *loadbalancers.LoadBalancer {
	f.t.Helper()
	lb, err := loadbalancers.Get(f.t.Context(), f.direct, id).Extract()
	must(f.t, err)
	return lb
}

func (f *fixture) createIP(description, port string) *floatingips.FloatingIP {
	f.t.Helper()
	ip, err := floatingips.Create(f.t.Context(), f.direct, floatingips.CreateOpts{
		FloatingNetworkID: servers.env["EXTERNAL_NETWORK_ID"], Description: description, PortID: port,
	}).Extract()
	must(f.t, err)
	return ip
}

// described asks Neutron itself, so that no test trusts the adapter's own list.
func (f *fixture) described(description string) []floatingips.FloatingIP {
	f.t.Helper()
	page, err := floatingips.List(f.direct, floatingips.ListOpts{Description: description}).AllPages(f.t.Context())
	must(f.t, err)
	ips, err := floatingips.ExtractFloatingIPs(page)
	must(f.t, err)
	return ips
}

func mark(owner, key string) string { return fmt.Sprintf("keelson.v1:%s:%s", owner, key) }

// onePerPage makes the real servers page every list.
func onePerPage(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if query := r.URL.Query(); r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "s") && !strings.HasSuffix(r.URL.Path, "/status") {
		query.Set("limit", "1")
		r.URL.RawQuery = query.Encode()
	}
	next.ServeHTTP(w, r)
}
