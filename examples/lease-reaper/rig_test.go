package main

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/reaper"
	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/crds"
	"github.com/keelson/keelson/internal/testing/fakechain"
	"github.com/keelson/keelson/internal/testing/process"
)

func TestMain(m *testing.M) { controlplane.Main(m) }

const tenant = "akash1eedv523xngwrx7sy7dznmslp9c75qe928477et"

var (
	active = fakechain.Lease{State: "active", CreatedAt: 100}
	closed = fakechain.Lease{State: "closed", CreatedAt: 100, ClosedOn: 200}
)

// A rig is one provider on the shared API server, with a node of its own. The
// program runs with only the permissions that deploy/ gives it.
type rig struct {
	testing.TB
	plane                 *controlplane.Plane
	admin                 dynamic.Interface
	account               *rest.Config
	node                  *fakechain.Node
	provider, namespace   string
	transport, nodeURL    string
	kubeconfig            string
	interceptor           atomic.Pointer[apptest.Interceptor]
	writes, unconditional atomic.Int32
}

func newRig(tb testing.TB, transport, version string) *rig {
	tb.Helper()
	plane := controlplane.Shared(tb)
	crds.Install(tb, plane, crds.Manifest, crds.ProviderHost, crds.ProviderLeasedIP)
	r := &rig{
		TB: tb, plane: plane, admin: dynamic.NewForConfigOrDie(plane.Admin), node: fakechain.New(version),
		provider: newAddress(), namespace: plane.Namespace(tb), transport: transport,
	}
	r.nodeURL = serve(tb, r.node)

	account := plane.Account(tb, r.namespace)
	account.GrantBound(tb, controlplane.Manifests(tb, "deploy/deployment"), r.namespace)
	r.account = account.Config
	proxy := apptest.Proxy(tb, r.account, func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		r.record(req)
		if f := r.interceptor.Load(); f != nil && *f != nil {
			(*f)(w, req, server)
		} else {
			server.ServeHTTP(w, req)
		}
	})
	r.kubeconfig = controlplane.Kubeconfig(tb, &rest.Config{Host: proxy.URL})
	tb.Cleanup(func() {
		if n := r.unconditional.Load(); n > 0 {
			tb.Errorf("%d writes were not deletions with both preconditions", n)
		}
	})
	return r
}

func (r *rig) record(req *http.Request) {
	if req.Method == http.MethodGet || strings.Contains(req.URL.Path, "/coordination.k8s.io/") {
		return
	}
	r.writes.Add(1)
	body, err := io.ReadAll(req.Body)
	req.Body = io.NopCloser(bytes.NewReader(body))
	var options struct {
		Preconditions struct{ UID, ResourceVersion string }
	}
	if err == nil && (req.Method != http.MethodDelete || json.Unmarshal(body, &options) != nil ||
		options.Preconditions.UID == "" || options.Preconditions.ResourceVersion == "") {
		r.unconditional.Add(1)
	}
}

func (r *rig) intercept(f apptest.Interceptor) { r.interceptor.Store(&f) }

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func serve(tb testing.TB, handler http.Handler) string { return apptest.Serve(tb, handler).URL }

// overTransports runs a test once for each way to reach a node.
func overTransports(t *testing.T, test func(*rig)) {
	t.Parallel()
	for _, transport := range []string{"node", "rest"} {
		t.Run(transport, func(t *testing.T) {
			t.Parallel()
			test(newRig(t, transport, "v1beta5"))
		})
	}
}

func program(tb testing.TB, args ...string) *exec.Cmd {
	return apptest.Command(tb, "lease-reaper", args...)
}

func (r *rig) command(args ...string) *exec.Cmd {
	return program(r, append([]string{
		"--provider", r.provider, "--chain-id", fakechain.ChainID, "--" + r.transport, r.nodeURL,
		"--kubeconfig", r.kubeconfig, "--manifest-namespace", r.namespace, "--rate=0", "--node-timeout=1m",
	}, args...)...)
}

func (r *rig) start(args ...string) *process.TestProcess {
	r.Helper()
	return process.StartForTest(r, r.command(args...))
}

// A result is one run, with its report.
type result struct {
	*process.Result
	tb     testing.TB
	report reaper.Report
	byID   map[akash.LeaseID]*reaper.Finding
}

// apply makes one pass that may delete.
func (r *rig) apply(status int, args ...string) *result {
	r.Helper()
	run := process.Run(r, r.command(append([]string{"--once", "--apply", "--output=json"}, args...)...), status)
	res := &result{Result: run, tb: r, byID: map[akash.LeaseID]*reaper.Finding{}}
	if res.Stdout != "" {
		r.must(json.Unmarshal([]byte(res.Stdout), &res.report))
	}
	for _, f := range res.report.Findings {
		res.byID[f.Lease] = cmp.Or(res.byID[f.Lease], f)
	}
	return res
}

// says is Says, in a chain of checks.
func (res *result) says(texts ...string) *result {
	res.tb.Helper()
	res.Says(texts...)
	return res
}

func (res *result) finding(id akash.LeaseID) *reaper.Finding {
	return cmp.Or(res.byID[id], &reaper.Finding{})
}

// rules checks the verdicts. An empty one means that the lease is not mentioned.
func (res *result) rules(verdict reaper.Verdict, ids ...akash.LeaseID) *result {
	res.tb.Helper()
	for _, id := range ids {
		if f := res.finding(id); f.Verdict != verdict {
			res.tb.Errorf("lease %d/%d/%d is %q (%s), want %q", id.DSeq, id.GSeq, id.OSeq, f.Verdict, f.Reason, verdict)
		}
	}
	return res
}

// newAddress returns a random account, with its BIP 173 checksum.
func newAddress() string {
	const prefix = "\x03\x03\x03\x03\x03\x00\x01\x0b\x01\x13\x08" // "akash", expanded
	data := make([]byte, 32+6)
	_, _ = rand.Read(data[:32])
	sum := uint32(1)
	for _, value := range append([]byte(prefix), data...) {
		top := sum >> 25
		sum = sum<<7>>2 ^ uint32(value&31)
		for i, term := range []uint32{0x3b6a57b2, 0x26508e6d, 0x1ea119fa, 0x3d4233dd, 0x2a1462b3} {
			sum ^= top >> i & 1 * term
		}
	}
	for i := range 6 {
		data[32+i] = byte((sum ^ 1) >> (25 - 5*i))
	}
	for i, value := range data {
		data[i] = "qpzry9x8gf2tvdw0s3jn54khce6mua7l"[value&31]
	}
	return "akash1" + string(data)
}
