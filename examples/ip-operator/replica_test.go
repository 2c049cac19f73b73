package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/internal/controlplane"
	"github.com/keelson/keelson/internal/daemon"
	"github.com/keelson/keelson/internal/testenv"
)

// A replica is the built binary.
type replica struct {
	*daemon.Daemon
	w            *world
	cmd          *exec.Cmd
	api, metrics string // their URLs

	// These see its requests to the API server, if it was made by start.
	requests, writes atomic.Int64 // The writes are those to Services.
	cutOff           atomic.Bool
	proxy            *httptest.Server
}

// start runs a replica behind a proxy, with the stock chart's words and variables.
func (w *world) start(args ...string) *replica {
	r := w.prepare()
	r.launch(r.proxied(), append([]string{"provider-services", "operator", "ip", "--retry-delay=100ms", "--listen=" + r.api[len("http://"):]}, args...)...)
	return r
}

// open is start, and waits for the barrier.
func (w *world) open(args ...string) *replica {
	r := w.start(args...)
	r.awaitStatus(r.api+"/health", http.StatusOK)
	return r
}

func (w *world) prepare() *replica {
	binary := testenv.Binary(w, "examples/ip-operator")
	ports, err := daemon.FreePorts(2)
	must(w, err)
	r := &replica{w: w, api: fmt.Sprint("http://127.0.0.1:", ports[0]), metrics: fmt.Sprint("http://127.0.0.1:", ports[1])}
	r.cmd = exec.CommandContext(w.Context(), binary, "--dns-server="+w.metalLB.dns, "--rest-address=127.0.0.1", "--metrics-address="+r.metrics[len("http://"):])
	r.cmd.Env = []string{
		"AP_PROVIDER=" + provider, "AP_K8S_MANIFEST_NS=lease", "AP_PRUNE_INTERVAL=600s", "AP_WEB_REFRESH_INTERVAL=5s", "AP_RETRY_DELAY=3s",
		"AP_IGNORE_LIST_ENTRY_LIMIT=131072", "AP_IGNORE_LIST_AGE_LIMIT=2613600s", "AP_EVENT_FAILURE_LIMIT=3", "GORACE=atexit_sleep_ms=0",
	}
	return r
}

func (r *replica) proxied() *rest.Config {
	target, err := url.Parse(r.w.account.Host)
	must(r.w, err)
	transport, err := rest.TransportFor(r.w.account)
	must(r.w, err)
	forward := &httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) { p.SetURL(target) }, Transport: transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
	}
	r.proxy = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if r.requests.Add(1); request.Method != http.MethodGet && strings.Contains(request.URL.Path, "/services") {
			r.writes.Add(1)
		}
		if r.cutOff.Load() {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		forward.ServeHTTP(w, request)
	}))
	r.w.Cleanup(r.proxy.Close)
	return &rest.Config{Host: r.proxy.URL}
}

func (r *replica) launch(cluster *rest.Config, args ...string) {
	r.cmd.Args = append(append(r.cmd.Args, args...), "--kubeconfig="+controlplane.Kubeconfig(r.w, cluster))
	var err error
	r.Daemon, err = daemon.Start(r.cmd, filepath.Join(r.w.TempDir(), "log"))
	must(r.w, err)
	r.w.Cleanup(func() {
		if r.Kill(); strings.Contains(r.Output(), "DATA RACE") || strings.Contains(r.Output(), "panic") {
			r.w.Error("the operator raced or panicked")
		}
		if r.w.Failed() {
			fmt.Fprint(os.Stderr, r.Output())
		}
	})
}

func (r *replica) stop() {
	r.w.Helper()
	must(r.w, r.Signal(syscall.SIGTERM))
	if testenv.Receive(r.w, "an exit", r.Exited()); r.ExitCode() != 0 {
		r.w.Fatalf("it exited with %d", r.ExitCode())
	}
}

var noRedirects = &http.Client{Timeout: testenv.Patience, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// An answer has status 0 if there was none.
type answer struct {
	status int
	header http.Header
	body   string
}

func (r *replica) call(method, url string) answer {
	request, err := http.NewRequestWithContext(r.w.Context(), method, url, nil)
	must(r.w, err)
	response, err := noRedirects.Do(request)
	if err != nil {
		return answer{}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(r.w, err)
	return answer{response.StatusCode, response.Header, string(body)}
}

func (r *replica) get(path string) answer { return r.call(http.MethodGet, r.api+path) }

func (r *replica) awaitStatus(url string, status int) {
	r.w.Helper()
	testenv.Eventually(r.w, fmt.Sprint(url, " answers ", status), func() bool { return r.call(http.MethodGet, url).status == status })
}

// awaitText returns the route's body once it contains text.
func (r *replica) awaitText(path, text string) (body string) {
	r.w.Helper()
	testenv.Eventually(r.w, path+" has "+text, func() bool {
		body = r.get(path).body
		return strings.Contains(body, text)
	})
	return body
}

func (r *replica) working() bool {
	var d diagnosis
	return json.Unmarshal([]byte(r.get("/barrier").body), &d) == nil && d.Working
}

// metric sums the series whose names start with prefix.
func (r *replica) metric(prefix string) (sum float64) {
	for line := range strings.Lines(r.call(http.MethodGet, r.metrics+"/metrics").body) {
		if fields := strings.Fields(line); strings.HasPrefix(line, prefix) {
			value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
			must(r.w, err)
			sum += value
		}
	}
	return sum
}

// awaitReconciles waits until there have been n. With a short --prune-interval, they keep coming.
func (r *replica) awaitReconciles(n float64) {
	r.w.Helper()
	testenv.Eventually(r.w, fmt.Sprint("it has reconciled ", n, " times"), func() bool { return r.metric("keelson_workqueue_reconciles_total") >= n })
}

func statusPath(id akash.LeaseID) string {
	return fmt.Sprintf("/ip-lease-status/%s/%d/%d/%d", id.Owner, id.DSeq, id.GSeq, id.OSeq)
}
