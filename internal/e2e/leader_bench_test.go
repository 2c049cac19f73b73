package e2e

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/testenv"
	"github.com/keelson/keelson/leader"
)

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func median(samples []time.Duration) float64 {
	return milliseconds(slices.Sorted(slices.Values(samples))[len(samples)/2])
}

// direct keeps the relay out of a measurement.
func (e *election) direct(cfg *leader.Config) { cfg.RESTConfig, cfg.Logger = e.api, testenv.Quiet }

// BenchmarkHandover times from the leader's cancellation to the start of its
// successor's work, interleaved with plain writes of a Lease that nobody watches.
func BenchmarkHandover(b *testing.B) {
	e := newElection(b)
	e.timings = standard
	old, next := e.keelson(skipHold, e.direct), e.keelson(e.direct)
	old.drain, next.drain = 0, 0
	old.start().leads()
	lease, err := e.leases().Get(b.Context(), leaseName, metav1.GetOptions{})
	if err != nil {
		b.Fatal(err)
	}
	lease.Name, lease.UID = "plain", ""

	const settle = 100 * time.Millisecond
	var handovers, writes []time.Duration
	for b.Loop() {
		next.start().follows(old.Status().Identity)
		time.Sleep(settle)
		started := time.Now()
		lease.Spec.RenewTime = new(metav1.NowMicro())
		if lease, err = e.leases().Update(context.Background(), lease, metav1.UpdateOptions{}); err != nil {
			b.Fatal(err)
		}
		writes = append(writes, time.Since(started))

		time.Sleep(settle)
		started = time.Now()
		old.run.Cancel()
		next.leads()
		handovers = append(handovers, time.Since(started))
		old.stop()
		old, next = next, old
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(handovers), "handover-ms")
	b.ReportMetric(median(writes), "write-ms")
	b.ReportMetric(median(handovers)/median(writes), "writes/handover")
	if median(handovers) > 3*median(writes) {
		b.Error("a handover takes over three writes")
	}
}

// BenchmarkTakeover times from a black hole to the start of the successor's work.
// The first begins just after a write, which is the worst case.
func BenchmarkTakeover(b *testing.B) {
	e := newElection(b)
	e.timings = standard
	old, next := e.keelson(skipHold), e.keelson()
	old.start().leads()
	next.start().follows(old.Status().Identity)

	var takeovers []time.Duration
	for b.Loop() {
		started := time.Now()
		old.relay.BlackHole()
		next.leads()
		takeovers = append(takeovers, time.Since(started))
		old.relay.Heal()
		old.follows(next.Status().Identity)
		time.Sleep(2*standard.retry + rand.N(standard.retry))
		old, next = next, old
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(takeovers), "median-ms")
	b.ReportMetric(milliseconds(slices.Max(takeovers)), "max-ms")
	if slices.Max(takeovers) > standard.lease+100*time.Millisecond {
		b.Error("a takeover took over LeaseDuration plus 100ms")
	}
}
