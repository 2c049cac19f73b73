//go:build release

package main

import (
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/testenv"
)

var jsonField = regexp.MustCompile(`"\w+":`)

// The first release begins a swap of two endpoints, and this one finishes it.
func TestItTakesOverFromTheFirstRelease(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "ip-operator")
	build := exec.CommandContext(t.Context(), "go", "build", "-C", apptest.ReleasedSource(t), "-trimpath", "-ldflags=-s -w", "-o", binary, "./examples/ip-operator")
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	w := newIdleWorld(t, manifestAccount)
	start := func(released bool) *replica {
		r := w.prepare()
		if released {
			r.cmd.Path = binary
		}
		r.launch(r.proxied(), "--retry-delay=100ms", "--listen="+r.api, "--leader-elect", "--leader-elect-namespace=akash-services")
		r.awaitStatus(r.api+"/health", http.StatusOK)
		return r
	}
	transitions := func() int32 {
		lease, err := w.Client.CoordinationV1().Leases("akash-services").Get(t.Context(), "ip-operator", metav1.GetOptions{})
		must(t, err)
		return *lease.Spec.LeaseTransitions
	}
	a, b := web(w.lease(), "a", 80), web(w.lease(), "b", 80)
	w.plant(a.original(), "192.0.2.7")
	w.plant(b.original(), "192.0.2.9")
	a.lease, b.lease = b.lease, a.lease
	w.declare(a, b)
	stored := func() map[string]string {
		all := map[string]string{}
		for _, e := range []endpoint{a, b} {
			for key, value := range w.service(e).Annotations {
				all[key] += e.name + "=" + value + " "
			}
		}
		return all
	}

	old := start(true)
	old.awaitReconciles(4)
	testenv.Eventually(t, "both Services are pinned", func() bool { return pin(w.service(a)) != "" && pin(w.service(b)) != "" })
	written, term := stored(), transitions()
	if written["keelson/joining"] == "" {
		t.Fatalf("the first release wrote %v", written)
	}

	next := start(false)
	next.Says("standing by")
	if next.working() || transitions() != term {
		t.Error("it works beside the first release")
	}
	fields := 0
	for _, path := range []string{"/health", "/usage", statusPath(a.lease), "/state", "/ignored-leases", "/version", "/barrier", "/absent"} {
		was, is := old.get(path), next.get(path)
		if was.Status != is.Status || (is.Status == http.StatusNotFound) != (path == "/absent") {
			t.Errorf("%s answered %d, and answers %d", path, was.Status, is.Status)
		}
		if was, is := was.Header.Get("Content-Type"), is.Header.Get("Content-Type"); was != is {
			t.Errorf("%s had the type %q, and has %q", path, was, is)
		}
		for _, field := range jsonField.FindAllString(was.Body, -1) {
			if fields++; !strings.Contains(is.Body, field) {
				t.Errorf("%s has lost %s from\n%s\nand says\n%s", path, field, was.Body, is.Body)
			}
		}
	}
	if fields < 10 {
		t.Errorf("the first release's answers had %d fields", fields)
	}
	for _, path := range []string{"/metrics", "/healthz", "/readyz"} {
		next.awaitStatus(next.metrics+path, apptest.Get(t, old.metrics+path).Status)
	}

	old.Stop()
	next.awaitReconciles(2)
	if now := stored(); !maps.Equal(now, written) || next.writes.Load() > 0 {
		t.Errorf("the annotations were %v, and after %d writes are %v", written, next.writes.Load(), now)
	}
	w.metalLB.run(t, w.Client)
	w.expect(a, "192.0.2.7")
	w.expect(b, "192.0.2.9")

	back := start(true)
	next.Stop()
	testenv.Eventually(t, "the first release leads again", back.working)
	for _, r := range []*replica{next, back} {
		if log := r.Output(); strings.Contains(log, "may still be working") {
			t.Errorf("a released Lease was not read as one:\n%s", log)
		}
	}
}
