package main

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"

	"github.com/keelson/keelson/internal/testenv"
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

// peakMB is the most memory that the process has had resident. It needs Linux.
func (r *replica) peakMB() (mb float64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.cmd.Process.Pid))
	must(r.w, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &mb)
	must(r.w, err)
	return mb * 1024 / 1e6
}

// BenchmarkConverge times a cold start, against a client that creates the same
// Services with as many workers. That client runs before and after, to cancel drift.
// The API server's speed varies severalfold, so the result is the median of five.
func BenchmarkConverge(b *testing.B) {
	const n = 1000
	w := newIdleWorld(b, manifestAccount)
	endpoints := make([]endpoint, n)
	for i := range endpoints {
		endpoints[i] = web(w.lease(), fmt.Sprint("e", i), 80)
	}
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
	var peak, writes float64
	before := direct()
	for range 5 {
		w.declare(endpoints...)
		r := w.prepare()
		ours := w.timeCreations(n, func() { r.launch(w.account, "--listen="+r.api[len("http://"):]) })
		peak = max(peak, r.peakMB())
		r.stop()

		r = w.open("--prune-interval=200ms")
		r.awaitReconciles(3 * n)
		peak, writes = max(peak, r.peakMB()), writes+float64(r.writes.Load())
		r.stop()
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
	b.ReportMetric(peak, "peak-MB")
	b.ReportMetric(writes, "settled-writes")
	if ratio > 1.5 || peak >= 100 || writes > 0 {
		b.Errorf("%.2f times the direct time, %.0f MB and %v writes; the targets are 1.5, under 100 and none", ratio, peak, writes)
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
			r.launch(w.account, "--listen="+r.api[len("http://"):])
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
