package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// checkSafe holds a reply to the rules that keep the provider's client from hanging.
func checkSafe(t *testing.T, what string, a apptest.Answer, status int) {
	t.Helper()
	switch {
	case a.Status != status:
		t.Errorf("%s: status %d, want %d", what, a.Status, status)
	case a.Body == "":
	case a.Status != http.StatusOK:
		t.Errorf("%s: status %d has the body %q", what, a.Status, a.Body)
	case !json.Valid([]byte(a.Body)) || strings.TrimSpace(a.Body) != a.Body ||
		a.Header.Get("Content-Type") != "application/json" || a.Header.Get("Content-Length") != strconv.Itoa(len(a.Body)):
		t.Errorf("%s: %q with %v", what, a.Body, a.Header)
	}
}

type object = map[string]json.RawMessage

func decode[T any](t *testing.T, body string) (value T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(body), &value))
	return value
}

func checkKeys(t *testing.T, got object, want string) {
	t.Helper()
	if keys := strings.Join(slices.Sorted(maps.Keys(got)), " "); keys != want {
		t.Errorf("the keys are %s, want %s", keys, want)
	}
}

func TestEveryRoute(t *testing.T) {
	w := newWorld(t, stockAccount)
	lease, failing := w.lease(), leaseNumber(lastDSeq.Add(1))
	w.declare(endpoint{lease, "a", "dns", 53, "udp"}, web(failing, "b", 80))
	w.metalLB.dnsDown.Store(true)
	r := w.start()
	r.awaitStatus(r.api+"/barrier", http.StatusOK)
	routes := []string{"/health", "//health", "/health/", "/usage", statusPath(lease), "/state", "/ignored-leases", "/version"}
	for _, path := range routes {
		checkSafe(t, "closed "+path, r.get(path), http.StatusServiceUnavailable)
	}

	w.metalLB.dnsDown.Store(false)
	r.awaitText(statusPath(lease), `[{"Port":8053,"ExternalPort":53,"ServiceName":"dns","IP":"192.0.2.0","Protocol":"UDP"}]`)
	r.awaitText("/usage", `{"Available":16,"InUse":1}`)
	ignored := decode[map[string]object](t, r.awaitText("/ignored-leases", failing.String()))
	checkKeys(t, ignored[failing.String()], "failed-at failure-count hostnames last-error last-error-type namespace")
	state := decode[map[string][]object](t, r.awaitText("/state", lease.String()))[lease.String()][0]
	checkKeys(t, state, "external-port last-event-time lease-id namespace port service-name sharing-key")
	if want := fmt.Sprintf(`{"owner":%q,"dseq":%d,"gseq":1,"oseq":2,"provider":%q,"bseq":0}`, tenant, lease.DSeq, provider); string(state["lease-id"]) != want {
		t.Errorf("the lease is %s", state["lease-id"])
	}
	checkKeys(t, decode[object](t, r.awaitText("/version", "{")), "build_deps build_tags commit cosmos_sdk_version go name server_name version")

	for _, path := range append(routes, "/barrier") {
		checkSafe(t, path, r.get(path), http.StatusOK)
	}
	for _, path := range []string{"/usage", "/state", "/ignored-leases"} {
		if h := r.get(path).Header; h.Get("Cache-Control") != "no-cache, max-age=0" || h.Get("Last-Modified") == "" {
			t.Errorf("%s has %v", path, h)
		}
	}
	if got := apptest.Call(t, http.MethodPost, r.api+"/health"); got.Status != http.StatusOK || got.Body != "" {
		t.Errorf("POST /health: %+v", got)
	}
	checkSafe(t, "POST", apptest.Call(t, http.MethodPost, r.api+"/usage"), http.StatusMethodNotAllowed)
	checkSafe(t, "no Service", r.get(statusPath(failing)), http.StatusNoContent)
	for _, path := range []string{
		"/", "/nothing", "/ip-lease-status", "/ip-lease-status/" + tenant + "/1/1", "/ip-lease-status/akash1bad/1/1/1",
		"/ip-lease-status/" + tenant + "/x/1/1", "/ip-lease-status/" + tenant + "/1/4294967296/1", "/a/../b%2F",
	} {
		checkSafe(t, path, r.get(path), http.StatusNotFound)
	}
}

// https://github.com/akash-network/support/issues/129, and
// https://github.com/akash-network/provider/issues/45
func TestAClientThatNeverClosesABodyNeitherHangsNorReachesKubernetes(t *testing.T) {
	underBothRoles(t, func(t *testing.T, w *world) {
		pending, two := web(w.lease(), "pending", 80), w.lease()
		w.metalLB.paused.Store(true)
		for _, e := range []endpoint{web(two, "a", 80), web(two, "a", 443)} {
			w.plant(e.original(), "192.0.2.9")
			w.declare(e)
		}
		w.declare(pending)
		w.setPool()
		w.metalLB.dnsDown.Store(true)
		const interval = 250 * time.Millisecond
		r := w.start("--retry-delay=" + interval.String())
		r.awaitStatus(r.api+"/barrier", http.StatusOK)

		// Like the provider's, it reads one JSON value where it expects one, and nothing else.
		client := &http.Client{Transport: &http.Transport{MaxConnsPerHost: 2}, Timeout: testenv.Timeout}
		call := func(path string, into any) int {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+r.api+path, nil)
			must(t, err)
			response, err := client.Do(request) //nolint:bodyclose // That is the test.
			must(t, err)
			if into != nil && response.StatusCode == http.StatusOK {
				must(t, json.NewDecoder(response.Body).Decode(into))
			}
			return response.StatusCode
		}
		for range 20 {
			if status := call("//health", nil); status != http.StatusServiceUnavailable {
				t.Fatalf("health is %d while closed", status)
			}
		}
		w.metalLB.dnsDown.Store(false)
		testenv.Eventually(t, "it is healthy", func() bool { return call("//health", nil) == http.StatusOK && w.service(pending) != nil })

		before, start := r.requests.Load(), time.Now()
		for range 200 {
			var used counts
			var ports []portStatus
			got := []int{call("/health", nil), call("/usage", &used), call(statusPath(pending.lease), nil), call(statusPath(two), &ports), call("/ip-lease-status/x/1/1/1", nil)}
			if !slices.Equal(got, []int{200, 200, 204, 200, 404}) || used.Available != poolSize || len(ports) != 2 {
				t.Fatalf("statuses %v, usage %v, ports %v", got, used, ports)
			}
		}
		// The barriers' checks make four requests in each interval.
		if made, checks := r.requests.Load()-before, 4*int64(time.Since(start)/interval+2); made > checks {
			t.Errorf("%d requests reached Kubernetes, and the checks explain only %d", made, checks)
		}
	})
}

// https://github.com/metallb/metallb/issues/626
func TestUsage(t *testing.T) {
	t.Run("a missing gauge is no zero", func(t *testing.T) {
		w := newIdleWorld(t, stockAccount)
		w.metalLB.noGauges.Store(true)
		r := w.start("--metal-lb-endpoint=http://" + w.metalLB.endpoint + "/")
		r.awaitText("/barrier", "there is no "+gaugeTotal)
		checkSafe(t, "/usage", r.get("/usage"), http.StatusServiceUnavailable)
		w.metalLB.inUse.Store(poolSize + 1)
		w.metalLB.noGauges.Store(false)
		r.awaitText("/usage", `{"Available":16,"InUse":16}`)
		if n := w.metalLB.queries.Load(); n != 0 {
			t.Errorf("it made %d look-ups although it was given the endpoint", n)
		}
	})
	t.Run("a readable pool needs no metrics", func(t *testing.T) {
		w := newIdleWorld(t, manifestAccount)
		lease := w.lease()
		for i, ip := range []string{"192.0.2.1", "192.0.2.1", "192.0.2.2", "198.51.100.1"} {
			s := web(lease, "a", int32(80+i)).original()
			s.Labels, s.Annotations = nil, nil // Other people's Services use the pool too.
			w.plant(s, ip)
		}
		r := w.open()
		r.awaitText("/usage", `{"Available":16,"InUse":2}`)
		if n := w.metalLB.queries.Load(); n != 0 {
			t.Errorf("it made %d look-ups", n)
		}
		w.setPool(poolCIDR, "198.51.100.1 - 198.51.100.4")
		r.awaitText("/usage", `{"Available":20,"InUse":3}`)
	})
}
