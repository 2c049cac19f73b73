package main

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// timeCreations returns how long it takes from calling start until n Services exist.
func (w *world) timeCreations(n int, start func()) time.Duration {
	services := w.Client.CoreV1().Services("")
	list, err := services.List(w.Context(), metav1.ListOptions{})
	must(w, err)
	events, err := services.Watch(w.Context(), metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	must(w, err)
	defer events.Stop()
	began := time.Now()
	for start(); n > 0; n-- {
		if event := testenv.Receive(w, "a Service", events.ResultChan()); event.Type != watch.Added {
			w.Fatalf("got the event %q", event.Type)
		}
	}
	return time.Since(began)
}

// BenchmarkConverge times a cold start, against a client that creates the same
// Services with as many workers. That client runs before and after, to cancel drift.
// The API server's speed varies severalfold, so the result is the median of five,
// or of fewer under KEELSON_SCALE. The costs are the last round's.
func BenchmarkConverge(b *testing.B) {
	scale := testenv.Scale(b)
	n := 1000 * scale
	w := newIdleWorld(b, manifestAccount)
	endpoints := make([]endpoint, n)
	testenv.InParallel(n, func(i int) { endpoints[i] = web(w.lease(), fmt.Sprint("e", i), 80) })
	client := kubernetes.NewForConfigOrDie(w.account)
	direct := func() time.Duration {
		defer w.clear()
		var creating, feeding errgroup.Group
		creating.SetLimit(workers)
		took := w.timeCreations(n, func() {
			feeding.Go(func() error {
				for _, e := range endpoints {
					creating.Go(func() error {
						_, err := client.CoreV1().Services(e.lease.Namespace()).Create(b.Context(), e.original(), metav1.CreateOptions{})
						return err
					})
				}
				return creating.Wait()
			})
		})
		must(b, feeding.Wait())
		return took
	}

	var ratios []float64
	var peak, writes int64
	before := direct()
	for range max(1, 5/scale) {
		testenv.InParallel(n, func(i int) { w.declare(endpoints[i]) })
		r, requests := w.prepare(), apptest.CountRequests(b, w.Plane, "services", akash.LeasedIPs)
		ours := w.timeCreations(n, func() { r.launch(w.account, "--listen="+r.api) })
		cold := r.Cost()
		r.Stop()
		cold.Report(b, "cold-", requests())

		// The default delay, or checks that come with the clock would be most of the requests.
		r = w.open("--retry-delay=3s", fmt.Sprint("--prune-interval=", time.Duration(scale)*200*time.Millisecond))
		r.awaitReconciles(float64(3 * n))
		settled := r.Cost()
		settled.Report(b, "settled-", int(r.requests.Load()))
		peak, writes = max(peak, cold.Peak, settled.Peak), writes+r.writes.Load()
		r.Stop()
		w.clear()
		after := direct()
		b.Logf("%v, between %v and %v directly", ours, before, after)
		ratios, before = append(ratios, 2*ours.Seconds()/(before+after).Seconds()), after
	}
	slices.Sort(ratios)
	ratio := ratios[len(ratios)/2]
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ratio, "ratio")
	b.ReportMetric(slices.Max(ratios), "worst-ratio")
	b.ReportMetric(float64(writes), "settled-writes")
	if mb := peak / 1e6; ratio > 1.5 || mb >= int64(100*scale) || writes > 0 {
		b.Errorf("%.2f times the direct time, %d MB and %d writes; the targets are 1.5, under %d and none", ratio, mb, writes, 100*scale)
	}
}

// BenchmarkRecovery times the reopening with the default flags, at its worst: DNS
// comes back just after it has refused, or has lost, a look-up.
func BenchmarkRecovery(b *testing.B) {
	for _, outage := range []string{"refusing", "silent"} {
		b.Run(outage, func(b *testing.B) {
			w := newIdleWorld(b, stockAccount)
			down := &w.metalLB.dnsDown
			if outage == "silent" {
				down = &w.metalLB.dnsSilent
			}
			r := w.prepare()
			r.launch(w.account, "--listen="+r.api)
			r.awaitStatus(r.api+"/health", http.StatusOK)
			var worst time.Duration
			for b.Loop() {
				down.Store(true)
				r.awaitStatus(r.api+"/health", http.StatusServiceUnavailable)
				time.Sleep(100 * time.Millisecond) // Into the next look-up, if it follows at once.
				down.Store(false)
				back := time.Now()
				r.awaitStatus(r.api+"/health", http.StatusOK)
				worst = max(worst, time.Since(back))
			}
			b.ReportMetric(0, "ns/op")
			if b.ReportMetric(worst.Seconds(), "worst-s"); worst > 5*time.Second {
				b.Errorf("it took %v, and the target is 5s", worst)
			}
		})
	}
}
