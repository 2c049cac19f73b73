package main

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/testing/fakehcloud"
)

// BenchmarkFailover times from sending a pod's deletion to the assign's arrival.
func BenchmarkFailover(b *testing.B) {
	w := newWorld(b, "lenient")
	ip := w.AddIP(ip12, nil)
	w.service("web", ip12)
	w.pods("web", nodeB)
	r := w.start()
	moves := 0
	settle := func() {
		moves++
		w.until("the move is over", func() bool { return r.Count("attached a floating IP") == moves })
	}
	settle()
	var took []time.Duration
	for range 31 {
		w.pods("web", nodeA)
		settle()
		start := time.Now()
		w.lose("web", nodeA)
		settle()
		took = append(took, w.assigns(ip)[moves-1].At.Sub(start))
	}
	slices.Sort(took)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took[len(took)-1].Seconds()*1000, "max-ms")
	if b.ReportMetric(took[len(took)/2].Seconds()*1000, "median-ms"); took[len(took)/2] >= 100*time.Millisecond {
		b.Errorf("the median is %v", took[len(took)/2])
	}
}

// BenchmarkIdleTraffic counts the requests of one sync, as Services are added to
// the same 40 floating IPs.
func BenchmarkIdleTraffic(b *testing.B) {
	w := newWorld(b, "lenient")
	var ips []int64
	for i := range 40 {
		ips = append(ips, w.AddIP(fmt.Sprint("203.0.113.", i), nil))
		w.AddServer(fmt.Sprint("node-", i), "fsn1")
	}
	r := w.start("--sync-interval=1")
	services, counts := 0, []int{}
	for _, n := range []int{1, 40, 400} {
		for ; services < n; services++ {
			w.service(fmt.Sprint("web-", services), fmt.Sprint("203.0.113.", services%len(ips)))
			w.pods(fmt.Sprint("web-", services), fmt.Sprint("node-", services%len(ips)))
		}
		w.until("all are attached", func() bool { return r.Count("attached a floating IP") == min(n, len(ips)) })
		w.syncs()
		before := len(w.Requests(""))
		w.syncs()
		since := w.Requests("")[before:]
		beginsSync := func(r fakehcloud.Request) bool { return r.Line == "GET /v1/floating_ips/actions" }
		count := 1 + slices.IndexFunc(since[slices.IndexFunc(since, beginsSync)+1:], beginsSync)
		b.ReportMetric(float64(count), fmt.Sprintf("requests/sync@%d", n))
		counts = append(counts, count)
	}
	if b.ReportMetric(0, "ns/op"); slices.Max(counts) != counts[0] {
		b.Errorf("requests in a sync: %v", counts)
	}
}
