package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"

	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/process"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// A replica is the built binary.
type replica struct {
	*process.TestProcess
	w            *world
	cmd          *exec.Cmd
	api, metrics string // their hosts and ports

	// These see its requests to the API server, if it was made by start.
	requests, writes atomic.Int64 // The writes are those to Services.
	cutOff           atomic.Bool
	proxy            *httptest.Server
}

// start runs a replica behind a proxy, with the stock chart's words and variables.
func (w *world) start(args ...string) *replica {
	r := w.prepare()
	r.launch(r.proxied(), append([]string{"provider-services", "operator", "ip", "--retry-delay=100ms", "--listen=" + r.api}, args...)...)
	return r
}

// open is start, and waits for the barrier.
func (w *world) open(args ...string) *replica {
	r := w.start(args...)
	r.awaitStatus(r.api+"/health", http.StatusOK)
	return r
}

func (w *world) prepare() *replica {
	addresses := apptest.Addresses(w, 2)
	r := &replica{w: w, api: addresses[0], metrics: addresses[1]}
	r.cmd = apptest.Command(w, "ip-operator", "--dns-server="+w.metalLB.dns, "--rest-address=127.0.0.1", "--metrics-address="+r.metrics)
	r.cmd.Env = append(r.cmd.Env,
		"AP_PROVIDER="+provider, "AP_K8S_MANIFEST_NS=lease", "AP_PRUNE_INTERVAL=600s", "AP_WEB_REFRESH_INTERVAL=5s", "AP_RETRY_DELAY=3s",
		"AP_IGNORE_LIST_ENTRY_LIMIT=131072", "AP_IGNORE_LIST_AGE_LIMIT=2613600s", "AP_EVENT_FAILURE_LIMIT=3",
	)
	return r
}

func (r *replica) proxied() *rest.Config {
	r.proxy = apptest.Proxy(r.w, r.w.account, func(w http.ResponseWriter, request *http.Request, server http.Handler) {
		if r.requests.Add(1); request.Method != http.MethodGet && strings.Contains(request.URL.Path, "/services") {
			r.writes.Add(1)
		}
		if r.cutOff.Load() {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		server.ServeHTTP(w, request)
	})
	return &rest.Config{Host: r.proxy.URL}
}

func (r *replica) launch(cluster *rest.Config, args ...string) {
	r.cmd.Args = append(append(r.cmd.Args, args...), "--kubeconfig="+controlplane.Kubeconfig(r.w, cluster))
	r.TestProcess = process.StartForTest(r.w, r.cmd)
}

func (r *replica) get(path string) apptest.Answer { return apptest.Get(r.w, r.api+path) }

func (r *replica) awaitStatus(target string, status int) {
	r.w.Helper()
	testenv.Eventually(r.w, fmt.Sprint(target, " answers ", status), func() bool { return apptest.Get(r.w, target).Status == status })
}

// awaitText returns the route's body once it contains text.
func (r *replica) awaitText(path, text string) (body string) {
	r.w.Helper()
	testenv.Eventually(r.w, path+" has "+text, func() bool {
		body = r.get(path).Body
		return strings.Contains(body, text)
	})
	return body
}

func (r *replica) working() bool {
	var d diagnosis
	return json.Unmarshal([]byte(r.get("/barrier").Body), &d) == nil && d.Working
}

// metric sums the series whose names start with prefix.
func (r *replica) metric(prefix string) (sum float64) {
	for line := range strings.Lines(apptest.Get(r.w, r.metrics+"/metrics").Body) {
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
