package main

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"k8s.io/utils/ptr"

	"github.com/hetznercloud/hcloud-go/v2/hcloud/schema"

	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/fakehcloud"
)

// hcloud-ip-floater deadlocked when a placement changed while it was assigning.
func TestAHungActionHoldsUpNoOtherAddress(t *testing.T) {
	inEachVariant(t, func(_ *testing.T, w *world) {
		first, second := w.AddIP(ip10, nil), w.AddIP(ip11, nil)
		release := w.Hold(first)
		w.service("first", ip10)
		w.pods("first", nodeA)
		w.service("second", ip11)
		w.start("--hcloud-timeout=1h") // So the second cannot have waited for the first.
		w.until("the first assign is sent", func() bool { return len(w.assigns(first)) > 0 })

		w.pods("second", nodeB)
		w.reaches(second, nodeB)
		w.pods("second", nodeC)
		w.reaches(second, nodeC)
		release()
		w.reaches(first, nodeA)
		w.moved(first, nodeA)
	})
}

func TestAnActionThatLandsAfterItsTimeoutIsUndone(t *testing.T) {
	inEachVariant(t, func(_ *testing.T, w *world) {
		first, second := w.AddIP(ip10, nil), w.AddIP(ip11, nil)
		w.Edit(first, func(ip *schema.FloatingIP) { ip.Server = ptr.To(w.servers[nodeA]) })
		release := w.Hold(first)
		w.service("first", ip10)
		w.pods("first", nodeA, nodeC)
		r := w.start("--hcloud-timeout=3s")
		r.Says("is still running after")
		w.service("second", ip11)
		w.pods("second", nodeB)
		w.reaches(second, nodeB)

		// The address is wanted where it still is, but the old action will take it away.
		w.lose("first", nodeC)
		r.Says("node node-a, for the Service " + w.ns + "/first")
		release()
		w.until("it is assigned back", func() bool {
			return slices.ContainsFunc(w.assigns(first), func(r fakehcloud.Request) bool {
				return r.Status == http.StatusCreated && strings.Contains(r.Body, fmt.Sprint(w.servers[nodeA]))
			})
		})
		w.reaches(first, nodeA)
	})
}

func TestQuickMovesOutlastLocks(t *testing.T) {
	inEachVariant(t, func(_ *testing.T, w *world) {
		one, other := w.AddIP(ip12, nil), w.AddIP(ip11, nil)
		release := w.Hold(one)
		w.service("web", ip12, ip11)
		w.pods("web", nodeA, nodeB, nodeC)
		w.Intercept(func(r *http.Request) (fault fakehcloud.Fault) {
			if strings.HasSuffix(r.URL.Path, "floating_ips/actions") { // So only the lock tells of the action.
				fault.Status = http.StatusInternalServerError
			}
			return fault
		})
		w.start("--hcloud-timeout=1s")
		w.until("an assign meets a lock", func() bool {
			return slices.ContainsFunc(w.Requests("assign"), func(r fakehcloud.Request) bool { return r.Status == http.StatusLocked })
		})
		w.lose("web", nodeA)
		w.lose("web", nodeB)
		release()
		w.reaches(one, nodeC)
		w.reaches(other, nodeC)
	})
}

func TestAStalledAPIIsVisibleAndIsOutlasted(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "strict")
	address := apptest.Address(t)
	status := func(path string) int { return apptest.Get(t, address+path).Status }
	probes := func(want string) func() bool {
		return func() bool { return fmt.Sprint(status("/healthz"), status("/readyz")) == want }
	}
	var ips []int64
	var addresses []string
	for i := range 6 { // Enough to open the breaker at once.
		addresses = append(addresses, fmt.Sprint("203.0.113.", 12+i))
		ips = append(ips, w.AddIP(addresses[i], nil))
	}
	w.service("web", addresses...)
	w.pods("web", nodeA, nodeB)
	r := w.start("--hcloud-timeout=1s", "--metrics-address", address)
	w.until("all are attached", func() bool { return !slices.ContainsFunc(ips, func(ip int64) bool { return w.Holder(ip) != nodeA }) })
	w.until("it is ready", probes("200 200"))

	w.Intercept(func(*http.Request) fakehcloud.Fault { return fakehcloud.Fault{Stall: true} })
	w.lose("web", nodeA)
	r.Says("deadline exceeded")
	w.until("it is alive and not ready", probes("200 503"))
	w.Intercept(nil)
	for _, ip := range ips {
		w.reaches(ip, nodeB)
	}
	w.until("it is ready again", probes("200 200"))
}

func TestFailoverWithAnEmptyBucket(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "strict")
	ip := w.AddIP(ip12, nil)
	w.service("web", ip12)
	w.pods("web", nodeA, nodeB)
	w.start().Says("attached a floating IP")
	w.Intercept(func(*http.Request) fakehcloud.Fault {
		w.DrainBucket() // RateLimit-Reset is now an hour away.
		w.Intercept(nil)
		return fakehcloud.Fault{}
	})
	w.lose("web", nodeA)
	w.reaches(ip, nodeB)
	if !slices.ContainsFunc(w.Requests(""), func(r fakehcloud.Request) bool { return r.Status == http.StatusTooManyRequests }) {
		t.Error("it never met the limit")
	}
}

func TestWhatIsMissingOrFailsIsRetriedWithoutASync(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "strict")
	orphan, fine := w.AddIP(ip10, nil), w.AddIP(ip11, nil)
	w.FailNextAction(fine)
	w.service("orphan", ip10)
	w.pods("orphan", "node") // A prefix of the servers' names.
	w.service("fine", ip11, ip12)
	w.pods("fine", nodeB)
	r := w.start()
	r.Says("no server of that name")
	r.Says("action_failed")
	r.Says("is not a floating IP")
	w.reaches(fine, nodeB)

	server := w.AddServer("node", "hel1")
	w.reaches(w.AddIP(ip12, nil), nodeB)
	w.reaches(orphan, "node")

	w.DeleteServer(server)
	w.AddServer("node", "hel1")
	w.pods("fine", "node")
	w.lose("fine", nodeB)
	w.reaches(fine, "node")
}

func TestAStandbyTakesOverFromALeaderFrozenMidAssign(t *testing.T) {
	t.Parallel()
	w := newBareWorld(t, "lenient")
	w.grantManifests("nodes")
	moving, waiting := w.AddIP(ip12, nil), w.AddIP(ip11, nil)
	w.Edit(moving, func(ip *schema.FloatingIP) { ip.Server = ptr.To(w.servers[nodeB]) })
	release := w.Hold(moving)
	w.service("moving", ip12)
	w.pods("moving", nodeA, nodeB)
	w.service("waiting", ip11)

	args := []string{"--leader-elect", "--leader-elect-namespace", w.ns}
	old := w.start(args...)
	w.until("the leader assigns", func() bool { return len(w.assigns(moving)) > 0 })
	w.must(nil, old.Signal(syscall.SIGSTOP))
	standby := w.start(args...)
	w.lose("moving", nodeA)
	w.pods("waiting", nodeC)

	w.reaches(waiting, nodeC)
	standby.Says("an earlier action on the address is still running")
	before := old.writes.Load()
	w.must(nil, old.Signal(syscall.SIGCONT))
	release()
	standby.Says("address=" + ip12)
	w.moved(moving, nodeA, nodeB)
	w.event("waiting", "Attached", nodeC)
	if old.writes.Load() != before || strings.Contains(standby.Output(), "leases") {
		t.Errorf("the old leader sent %d more writes, or the Role lacks a permission", old.writes.Load()-before)
	}

	standby.Stop()
	w.pods("waiting", nodeA)
	w.reaches(waiting, nodeA)
}
