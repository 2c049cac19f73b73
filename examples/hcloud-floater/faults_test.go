package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"

	"k8s.io/utils/ptr"

	"github.com/hetznercloud/hcloud-go/v2/hcloud/schema"

	"github.com/keelson/keelson/internal/testing/apptest/faults"
	"github.com/keelson/keelson/internal/testing/fakehcloud"
	"github.com/keelson/keelson/internal/testing/process"
)

// Each Service's pod keeps moving to a new node. So an assign to any other Service's
// node, or back to an earlier one, comes of a stale cache or a stale leader.
func TestKillsAndOutagesSendNoAddressAstray(t *testing.T) {
	t.Parallel()
	w := newBareWorld(t, "strict")
	w.grantManifests("nodes")
	w.LiftLimits()
	steady, bystander := w.AddIP(ip10, nil), w.AddIP(ip11, nil)
	w.Edit(steady, func(ip *schema.FloatingIP) { ip.Server = ptr.To(w.servers[nodeA]) })
	w.service("steady", ip10)
	w.pods("steady", nodeA)

	type traveller struct {
		app, node string
		ip        int64
		steps     map[int64]int // by server, from 1
	}
	advance := func(s *traveller) {
		old := s.node
		s.node = fmt.Sprint(s.app, "-", len(s.steps))
		s.steps[w.AddServer(s.node, "fsn1")] = len(s.steps) + 1
		if w.pods(s.app, s.node); old != "" {
			w.lose(s.app, old)
		}
	}
	travellers := make([]*traveller, 4)
	for i := range travellers {
		address := fmt.Sprint("198.51.100.", i+1)
		travellers[i] = &traveller{app: fmt.Sprint("web", i), ip: w.AddIP(address, nil), steps: map[int64]int{}}
		w.service(travellers[i].app, address)
		advance(travellers[i])
	}

	faults.Run(t, faults.Application{
		Account: w.account.Config, Namespace: w.ns, Lease: name,
		Start: func(env []string, args ...string) *process.TestProcess {
			return w.exec(append(w.settings(), env...), append(args, "--hcloud-timeout=3s", "--hcloud-requests-per-hour=100000")...).TestProcess
		},
		Outage: func(random *rand.Rand) func() {
			fault := []fakehcloud.Fault{{Status: http.StatusServiceUnavailable}, {Stall: true}, {Commit: true, Status: http.StatusBadGateway}}[random.IntN(3)]
			w.Intercept(func(r *http.Request) fakehcloud.Fault {
				if fault.Commit && r.Method == http.MethodGet { // Or it would never get as far as a write.
					return fakehcloud.Fault{}
				}
				return fault
			})
			return func() { w.Intercept(nil) }
		},
		Change: func(random *rand.Rand) { advance(travellers[random.IntN(len(travellers))]) },
		Pending: func() string {
			for _, s := range travellers {
				if holder := w.Holder(s.ip); holder != s.node {
					return fmt.Sprintf("the address of %s is on %q, want %s", s.app, holder, s.node)
				}
			}
			return ""
		},
	})

	for _, s := range travellers {
		reached := 1
		for _, request := range w.assigns(s.ip) {
			var assign schema.FloatingIPActionAssignRequest
			if json.Unmarshal([]byte(request.Body), &assign) != nil {
				continue // Its sender was killed half-way.
			}
			if s.steps[assign.Server] < reached {
				t.Errorf("%s was sent to its node %d after its node %d", s.app, s.steps[assign.Server], reached)
			}
			reached = max(reached, s.steps[assign.Server])
		}
	}
	if n := len(w.assigns(steady)) + len(w.assigns(bystander)); n > 0 {
		t.Errorf("%d assigns of addresses that had no reason to move", n)
	}
}
