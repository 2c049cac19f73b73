package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/keelson/keelson/internal/testing/controlplane"
)

// These benchmarks take their own samples, so run them with -benchtime 1x. All
// use the default timings, and reach the server through a relay. client-go has
// ReleaseOnCancel, its quickest setting.

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func median(samples []time.Duration) float64 {
	return milliseconds(slices.Sorted(slices.Values(samples))[len(samples)/2])
}

// eachElector runs a benchmark for Keelson and for client-go. A joining candidate
// has started to campaign when join returns.
func eachElector(b *testing.B, bench func(b *testing.B, ours bool, join func(*election) *candidate)) {
	b.Helper()
	var joined atomic.Int64
	for _, impl := range []string{"keelson", "client-go"} {
		b.Run("impl="+impl, func(b *testing.B) {
			for b.Loop() {
				bench(b, impl == "keelson", func(e *election) *candidate {
					if impl == "keelson" {
						return e.keelson(skipHold).start()
					}
					e.racy = true
					return e.clientGo(fmt.Sprint("client-go-", joined.Add(1)))
				})
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

func standardElection(b *testing.B) *election {
	b.Helper()
	e := newElection(b)
	e.timings, e.drain = standard, 0
	return e
}

// sideBySide takes samples on separate Leases at once. They spend their time waiting.
func sideBySide(b *testing.B, n int, join func(*election) *candidate, sample func(i int, old, next *candidate) time.Duration) []time.Duration {
	b.Helper()
	samples := make([]time.Duration, n)
	var sampling sync.WaitGroup
	for i := range samples {
		e := standardElection(b)
		old := join(e)
		old.leads()
		next := join(e)
		sampling.Go(func() { samples[i] = sample(i, old, next) })
	}
	sampling.Wait()
	return samples
}

// BenchmarkHandover times from the leader's cancellation to the start of its
// successor's work. Keelson's samples alternate with plain writes of a Lease.
func BenchmarkHandover(b *testing.B) {
	handOver := func(old, next *candidate) time.Duration {
		started := time.Now()
		old.run.Cancel()
		next.leads()
		return time.Since(started)
	}
	eachElector(b, func(b *testing.B, ours bool, join func(*election) *candidate) {
		if !ours {
			b.ReportMetric(median(sideBySide(b, 41, join, func(_ int, old, next *candidate) time.Duration {
				time.Sleep(standard.retry + rand.N(4*standard.retry)) // At any phase of its polling.
				return handOver(old, next)
			})), "median-ms")
			return
		}

		const settle = 100 * time.Millisecond
		e := standardElection(b)
		old := join(e)
		old.leads()
		lease, err := e.leases().Get(b.Context(), leaseName, metav1.GetOptions{})
		if err != nil {
			b.Fatal(err)
		}
		lease.Name, lease.UID = "plain", ""
		api, _ := controlplane.Relay(b, e.api)
		plain := typedv1.NewForConfigOrDie(api).Leases(e.namespace)
		var handovers, writes []time.Duration
		for range 41 {
			next := join(e).follows(old.Status().Identity)
			time.Sleep(settle)
			started := time.Now()
			lease.Spec.RenewTime = ptr.To(metav1.NowMicro())
			if lease, err = plain.Update(context.Background(), lease, metav1.UpdateOptions{}); err != nil {
				b.Fatal(err)
			}
			writes = append(writes, time.Since(started))
			time.Sleep(settle)
			handovers, old = append(handovers, handOver(old, next)), next
		}
		b.ReportMetric(median(handovers), "median-ms")
		b.ReportMetric(median(writes), "write-ms")
		if median(handovers) > 3*median(writes) {
			b.Errorf("a handover takes %.1fms, over three writes of %.1fms", median(handovers), median(writes))
		}
	})
}

// BenchmarkTakeover times from a black hole to the start of the successor's work,
// at every twentieth of the time between renewals, the worst included.
func BenchmarkTakeover(b *testing.B) {
	eachElector(b, func(b *testing.B, ours bool, join func(*election) *candidate) {
		takeovers := sideBySide(b, 21, join, func(i int, old, next *candidate) time.Duration {
			time.Sleep(2*standard.retry + standard.retry*time.Duration(i)/20)
			started := time.Now()
			old.relay.BlackHole()
			next.leads()
			defer old.relay.Refuse()
			return time.Since(started)
		})
		b.ReportMetric(median(takeovers), "median-ms")
		b.ReportMetric(milliseconds(slices.Max(takeovers)), "max-ms")
		if ours && slices.Max(takeovers) > standard.lease+100*time.Millisecond {
			b.Errorf("a takeover took %v", slices.Max(takeovers))
		}
	})
}

// BenchmarkRequests counts those of a settled leader and two standbys.
func BenchmarkRequests(b *testing.B) {
	eachElector(b, func(b *testing.B, _ bool, join func(*election) *candidate) {
		var requests atomic.Int64
		e := standardElection(b)
		e.api = rest.CopyConfig(e.api)
		e.api.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(req *http.Request) (*http.Response, error) {
				requests.Add(1)
				return next.RoundTrip(req)
			})
		})
		join(e).leads()
		join(e)
		join(e)
		time.Sleep(standard.retry * 3 / 2)
		requests.Store(0)
		time.Sleep(30 * time.Second)
		b.ReportMetric(float64(2*requests.Load()), "requests/min")
	})
}
