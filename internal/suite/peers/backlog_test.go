package peers

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/testing/testenv"
)

const million = 1_000_000

// A gate holds every worker in its first reconcile, so that a backlog builds up.
type gate struct {
	open    chan struct{}
	started atomic.Int64
}

func newGate() *gate { return &gate{open: make(chan struct{})} }

func (g *gate) reconcile(context.Context, key) {
	g.started.Add(1)
	<-g.open
}

func (g *gate) await(b *testing.B, n int) {
	b.Helper()
	testenv.Eventually(b, "the keys have been reconciled", func() bool { return g.started.Load() >= int64(n) })
}

// BenchmarkOnceMemory measures the live heap for a million keys, without their
// strings, and what is left of it 30s after they have drained.
func BenchmarkOnceMemory(b *testing.B) {
	keys := makeKeys(million)
	for name, delay := range map[string]time.Duration{"ready": 0, "delayed": time.Hour} {
		b.Run("keys="+name, func(b *testing.B) {
			eachQueue(b, func(b *testing.B, start func(job) queue) {
				for b.Loop() {
					g := newGate()
					q := start(job{reconcile: g.reconcile})
					before := testenv.LiveHeap()
					for _, k := range keys {
						q.addAfter(k, delay)
					}
					q.flush()
					b.ReportMetric(float64(testenv.LiveHeap()-before)/million, "B/key")
					if close(g.open); delay == 0 {
						g.await(b, million)
						time.Sleep(30 * time.Second)
						b.ReportMetric(float64(max(0, testenv.LiveHeap()-before))/1e6, "kept-MB")
					}
					q.stop()
				}
				b.ReportMetric(0, "ns/op")
			})
		})
	}
	runtime.KeepAlive(keys)
}

// BenchmarkTermEnd ends a term with a million keys queued. It times until the
// workers have stopped, and counts the reconciles that start meanwhile.
func BenchmarkTermEnd(b *testing.B) {
	keys := makeKeys(million)
	eachQueue(b, func(b *testing.B, start func(job) queue) {
		for b.Loop() {
			g := newGate()
			q := start(job{reconcile: g.reconcile, term: true})
			for _, k := range keys {
				q.add(k)
			}
			q.flush()
			g.await(b, workers)
			runtime.GC()

			ended := time.Now()
			q.cancel()
			close(g.open)
			q.wait()
			b.ReportMetric(float64(time.Since(ended).Microseconds()), "stop-us")
			b.ReportMetric(float64(g.started.Load()-workers), "late-reconciles")
		}
		b.ReportMetric(0, "ns/op")
	})
}

// BenchmarkOvertake times from an add to the start of its reconcile, while the
// workers are busy with a resync of 100,000 keys that take 20µs of CPU each.
func BenchmarkOvertake(b *testing.B) {
	keys := makeKeys(100_000)
	eachQueue(b, func(b *testing.B, start func(job) queue) {
		var waits []time.Duration
		var background atomic.Int64
		started := make(chan time.Time)
		for b.Loop() {
			background.Store(0)
			var over atomic.Bool
			q := start(job{resync: keys, reconcile: func(_ context.Context, k key) {
				if k.Namespace == "added" {
					started <- time.Now()
				} else if background.Add(1); !over.Load() {
					for start := time.Now(); time.Since(start) < 20*time.Microsecond; {
						runtime.Gosched()
					}
				}
			}})
			for i := 0; i < 200 && background.Load() < int64(len(keys)); i++ {
				time.Sleep(time.Duration(i%7) * 130 * time.Microsecond)
				added := time.Now()
				q.add(key{Namespace: "added", Name: keys[i].Name})
				waits = append(waits, (<-started).Sub(added))
			}
			over.Store(true)
			q.stop()
		}
		slices.Sort(waits)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(waits[len(waits)/2])/1e3, "wait-us")
	})
}
