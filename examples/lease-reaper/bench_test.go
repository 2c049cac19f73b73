package main

import (
	"fmt"
	"testing"
	"time"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/reaper"
	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/fakechain"
	"github.com/keelson/keelson/internal/testing/process"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// BenchmarkPass is a whole run of the program over 2,000 leases of four objects and a
// pod each, against a node that answers in 50ms. Each run removes 20 closed leases.
// KEELSON_SCALE multiplies both numbers.
func BenchmarkPass(b *testing.B) {
	scale := testenv.Scale(b)
	leases, closing, target := 2000*scale, 20*scale, time.Duration(scale)*20*time.Second
	r := newRig(b, "", "v1beta5")
	process.Binary(b, "examples/lease-reaper") // Or the first pass would be timed with its build.
	added := 0
	add := func(n int, lease fakechain.Lease) []akash.LeaseID {
		ids := make([]akash.LeaseID, n)
		testenv.InParallel(n, func(i int) { ids[i] = r.lease(added+i+1, lease) })
		added += n
		return ids
	}
	live := add(leases-closing, active)
	r.node.Change(func(s *fakechain.State) { s.Latency = 50 * time.Millisecond })

	for _, transport := range []string{"node", "rest"} {
		b.Run(transport, func(b *testing.B) {
			r.TB, r.transport = b, transport
			for b.Loop() {
				b.StopTimer()
				leftovers := add(closing, closed)
				requests, queries := apptest.CountRequests(b, r.plane, akash.Manifests, akash.Hosts, akash.LeasedIPs, "namespaces", "pods"), r.node.Requests()
				b.StartTimer()
				start := time.Now()
				res := r.apply(0, fmt.Sprint("--max-deletions=", closing))
				if took := time.Since(start); took > target {
					b.Errorf("a pass took %v, and the target is %v", took, target)
				}
				b.StopTimer()
				res.Cost.Report(b, "", requests()+r.node.Requests()-queries)
				res.rules(reaper.Removed, leftovers...).rules(reaper.Live, live...)
				b.StartTimer()
			}
		})
	}
}
