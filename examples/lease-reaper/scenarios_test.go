package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/reaper"
	"github.com/keelson/keelson/internal/testing/fakechain"
	"github.com/keelson/keelson/internal/testing/process"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// The tests here replay what providers have reported.

var reportedNamespaces = []string{"2n0eiafgd0jkuhjm5s6mlbktfnjvdde12abarm32vqv7g", "3s9v4cj92jc2i8uhhv78nvc70gigoauvolk8prs73cql8"}

// replayDangling reaps the two leases of akash-network/support#102.
func replayDangling(r *rig) (a, b akash.LeaseID) {
	r.provider = "akash143ypn84kuf379tv9wvcxsmamhj83d5pg2rfc8v"
	a, b = r.lease(26084, closed), r.lease(26062, fakechain.Lease{State: "insufficient_funds", CreatedAt: 100, ClosedOn: 300})

	dry := process.Run(r, r.command("--once"), 0).Says(reportedNamespaces...).Says("1 namespace, 1 manifest, 1 host, 1 IP, 2 GPUs", "would-remove")
	if !strings.HasSuffix(dry.Stdout, "\nDry run: nothing was deleted. Add --apply to remove 2 leases.\n") || dry.Stderr != "" || r.writes.Load() != 0 {
		r.Errorf("the dry run made %d writes:\n%s%s", r.writes.Load(), dry.Stdout, dry.Stderr)
	}
	r.intact(a, b)

	r.apply(0).rules(reaper.Removed, a, b).says("Removed 2 leases.", "msg=deleting kind=Namespace name="+reportedNamespaces[0],
		fmt.Sprintf("chain=%s height=%d state=insufficient_funds closedOn=300", fakechain.ChainID, fakechain.Height))
	r.gone(a, b)
	if r.apply(0).says("Nothing was deleted."); r.writes.Load() != 8 {
		r.Errorf("two runs made %d writes, want 8", r.writes.Load())
	}
	return a, b
}

func TestDanglingLeasesAreReaped(t *testing.T) {
	t.Parallel()
	for _, version := range fakechain.Versions {
		for _, transport := range []string{"node", "rest"} {
			t.Run(version+"/"+transport, func(t *testing.T) {
				r := newRig(t, transport, version)
				a, b := replayDangling(r)
				r.finalize(a)
				r.finalize(b)
			})
		}
	}

	t.Run("and really go, though another is stuck", func(t *testing.T) {
		r, other := newRig(t, "node", "v1beta5"), newRig(t, "node", "v1beta5")
		stuck := other.lease(1, closed)
		_, err := r.plane.Client.CoreV1().ConfigMaps(stuck.Namespace()).Create(t.Context(),
			&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "stuck", Finalizers: []string{"example.com/never"}}}, metav1.CreateOptions{})
		r.must(err)
		other.apply(0).rules(reaper.Removed, stuck)
		next := other.lease(2, closed)
		other.apply(0, "--max-deletions=1").rules(reaper.Terminating, stuck).rules(reaper.Removed, next)

		a, b := replayDangling(r)
		awaitGone := r.plane.RunNamespaceController(t)
		awaitGone(t, append(reportedNamespaces, next.Namespace())...)
		r.apply(0).rules("", a, b)
		if pods, err := r.plane.Client.CoreV1().Pods(a.Namespace()).List(t.Context(), metav1.ListOptions{}); err != nil || len(pods.Items) > 0 {
			t.Errorf("pods %v: %v", pods, err)
		}
		other.apply(0).rules(reaper.Terminating, stuck).rules("", next).says("Namespace has been terminating for")
	})
}

func TestEachKindIsFoundAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t, "node", "v1beta5")
	var ids []akash.LeaseID
	for i, kind := range reaper.Kinds {
		ids = append(ids, r.id(i+1))
		r.node.Put(fakechain.ID(ids[i]), closed)
		r.create(ids[i], kind)
	}
	r.apply(0).rules(reaper.Removed, ids...)
	r.gone(ids...)
}

func TestACrashAfterAnyStepIsFinished(t *testing.T) {
	t.Parallel()
	r := newRig(t, "node", "v1beta5")
	for step := range reaper.Kinds {
		id, started := r.lease(step+1, closed), make(chan *process.TestProcess, 1)
		var deletes atomic.Int32
		r.intercept(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
			if req.Method == http.MethodDelete && int(deletes.Add(1)) == step+1 {
				server.ServeHTTP(httptest.NewRecorder(), req)
				(<-started).Kill()
				return
			}
			server.ServeHTTP(w, req)
		})
		d := r.start("--once", "--apply")
		started <- d
		if d.ExitCode() != -1 || d.Count("msg=deleting") != step+1 {
			t.Fatalf("step %d: exit status %d:\n%s", step, d.ExitCode(), d.Output())
		}
		r.holds(id, reaper.Kinds[step+1:]...)
		r.apply(0)
		r.gone(id)
	}
}

func TestLiveLeasesWithoutAWorkloadAreReported(t *testing.T) {
	overTransports(t, func(r *rig) {
		var absent []akash.LeaseID
		for i := range 250 {
			absent = append(absent, r.id(100+i))
			r.node.Put(fakechain.ID(absent[i]), fakechain.Lease{State: []string{"active", "reclaiming"}[i%2], CreatedAt: 100})
		}
		running, brandNew, podless, manifestOnly := r.lease(1, active), r.id(2), r.id(3), r.id(4)
		r.node.Put(fakechain.ID(brandNew), fakechain.Lease{State: "active", CreatedAt: fakechain.Height - 10})
		r.node.Put(fakechain.ID(podless), active)
		r.node.Put(fakechain.ID(manifestOnly), active)
		r.create(podless, reaper.Kinds...)
		r.create(manifestOnly, reaper.Manifest)

		r.apply(0).rules(reaper.NoWorkload, append(absent, podless, manifestOnly)...).rules(reaper.Live, running).rules("", brandNew)
		if r.writes.Load() != 0 {
			r.Errorf("%d writes", r.writes.Load())
		}

		leftover := r.lease(5, closed)
		r.node.Change(func(s *fakechain.State) { s.ListFails = true })
		r.apply(1).rules(reaper.Removed, leftover).says("were not looked for")
	})
}

func TestAFailedListIsNotAnEmptyCluster(t *testing.T) {
	t.Parallel()
	r := newRig(t, "node", "v1beta5")
	live, leftover := r.lease(1, active), r.lease(2, closed)
	for _, suffix := range []string{"/v2beta2", "/manifests", "/providerhosts", "/providerleasedips", "/namespaces", "/pods"} {
		r.intercept(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
			if strings.HasSuffix(req.URL.Path, suffix) {
				http.Error(w, "etcd is down", http.StatusInternalServerError)
			} else {
				server.ServeHTTP(w, req)
			}
		})
		if res := r.apply(1).says("nothing was deleted"); res.Stdout != "" {
			t.Errorf("%s failed, and it reported %s", suffix, res.Stdout)
		}
	}
	r.intercept(nil)
	r.apply(1, "--manifest-namespace=misspelt").says("a permission is missing", "resources: [manifests]")
	r.intact(live, leftover)
}

func TestWhatIsAlreadyGoneCountsAsRemoved(t *testing.T) {
	t.Parallel()
	r := newRig(t, "node", "v1beta5")
	id := r.lease(1, closed)
	teardown := sync.OnceFunc(func() {
		for _, kind := range reaper.Kinds[:3] {
			if err := r.resource(kind).Delete(t.Context(), nameOf(id, kind), metav1.DeleteOptions{}); err != nil {
				t.Error(err)
			}
		}
	})
	r.node.Change(func(s *fakechain.State) { s.Asked = func(fakechain.ID) { teardown() } })
	r.apply(0).rules(reaper.Removed, id)
	r.gone(id)
}

func TestDeletionsAreVerified(t *testing.T) {
	t.Parallel()
	r := newRig(t, "node", "v1beta5")
	ignored, proxied, denied, other := r.lease(1, closed), r.lease(2, closed), r.lease(3, closed), r.lease(4, closed)
	r.intercept(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		switch deleting := req.Method == http.MethodDelete; {
		case deleting && strings.HasSuffix(req.URL.Path, ignored.Namespace()):
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, `{"kind":"Status","apiVersion":"v1","status":"Success"}`)
		case strings.HasSuffix(req.URL.Path, proxied.Namespace()):
			http.NotFound(w, req)
		case deleting && strings.HasSuffix(req.URL.Path, denied.Namespace()):
			http.Error(w, "a policy forbids it", http.StatusForbidden)
		default:
			server.ServeHTTP(w, req)
		}
	})
	r.apply(1).rules(reaper.Failed, ignored, proxied, denied).rules(reaper.Removed, other).says("is still there", "a permission is missing")
	r.intact(ignored, proxied, denied)
}

func TestPodsAreOptional(t *testing.T) {
	t.Parallel()
	r := newRig(t, "node", "v1beta5")
	live, leftover := r.lease(1, active), r.lease(2, closed)
	r.intercept(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		if strings.HasSuffix(req.URL.Path, "/pods") {
			http.Error(w, "no", http.StatusForbidden)
		} else {
			server.ServeHTTP(w, req)
		}
	})
	r.apply(0).rules(reaper.Live, live).rules(reaper.Removed, leftover).says("resources: [pods], verbs: [list]")
}

func TestAnOutageOfAnyLengthIsOutlasted(t *testing.T) {
	t.Parallel()
	r := newRig(t, "node", "v1beta5")
	id := r.lease(1, closed)
	var down, healed atomic.Bool
	r.intercept(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		if req.Method == http.MethodDelete && strings.Contains(req.URL.Path, akash.LeasedIPs) {
			down.Store(true)
		}
		if down.Load() && !healed.Load() {
			http.Error(w, "no healthy upstream", http.StatusServiceUnavailable)
			return
		}
		server.ServeHTTP(w, req)
	})
	d := r.start("--apply", "--interval=1s")
	testenv.Eventually(t, "three passes have failed", func() bool { return d.Count("list manifests") >= 3 })
	r.holds(id, reaper.LeasedIP, reaper.Namespace)
	healed.Store(true)
	testenv.Eventually(t, "the job is finished", func() bool { return len(r.held(id)) == 0 })
}
