package peers

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// BenchmarkQueue times 100,000 keys from the first add to the last reconcile.
func BenchmarkQueue(b *testing.B) {
	add := func(q queue, _ int, k key) { q.add(k) }
	addAfter := func(q queue, i int, k key) { q.addAfter(k, time.Duration(i*7919%1000)*time.Microsecond) }
	for _, work := range []struct {
		name string
		job  job
		add  func(queue, int, key)
		keys int
	}{
		{"plain", job{}, add, 100_000},
		{"timeout", job{timeout: time.Minute, term: true}, add, 100_000},
		{"timeout-used", job{timeout: time.Minute, term: true}, add, 100_000}, // The reconcile makes a request.
		{"delayed", job{}, addAfter, 100_000},
		{"plain-x10", job{}, add, 1_000_000},
		{"delayed-x10", job{}, addAfter, 1_000_000},
	} {
		b.Run("work="+work.name, func(b *testing.B) {
			keys := makeKeys(work.keys)
			eachQueue(b, func(b *testing.B, start func(job) queue) {
				var left atomic.Int64
				done := make(chan struct{})
				var filling sync.WaitGroup
				waits := work.name == "timeout-used"
				work.job.reconcile = func(ctx context.Context, _ key) {
					if waits {
						ctx.Done()
					}
					filling.Wait()
					if left.Add(-1) == 0 {
						done <- struct{}{}
					}
				}
				q := start(work.job)
				defer q.stop()
				fill := func() {
					left.Store(int64(len(keys)))
					for i, k := range keys {
						work.add(q, i, k)
					}
				}
				filling.Add(1) // Reach the steady state, by holding all the keys at once.
				fill()
				filling.Done()
				<-done
				b.ReportAllocs()
				for b.Loop() {
					fill()
					<-done
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(keys)), "ns/key")
			})
		})
	}
}
