package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/requeue"
	"github.com/keelson/keelson/requeue/informer"
)

// BenchmarkFirstReconcile times from the start of a term, with a current cache of 1 kB
// objects, of a type that is quiet while the rest of the cluster is not. The client may
// send 5 requests a second.
func BenchmarkFirstReconcile(b *testing.B) {
	e := newElectionOn(b, controlplane.Alone(b))
	objects, created := e.configMaps(), 0
	for _, size := range []struct {
		objects int
		millis  float64 // the most that the median may be
		small   bool    // it is listed
	}{{1000, 250, true}, {10_000, 2500, false}, {100_000, 2500, false}} {
		b.Run(fmt.Sprint("objects=", size.objects), func(b *testing.B) {
			testenv.InParallel(size.objects-created, func(i int) { objects.create(fmt.Sprint("object-", created+i), strings.Repeat("x", 1000)) })
			created = size.objects
			limited := rest.CopyConfig(e.api)
			limited.QPS, limited.Burst = 5, 10
			api, traffic := newTraffic(limited, "configmaps")
			sub := election{tb: b, namespace: e.namespace}
			source, _ := sub.warmSource(api)
			first := make(chan time.Time, 1)
			queue, err := informer.NewQueue(requeue.Config[cache.ObjectName]{Reconcile: func(context.Context, cache.ObjectName) (requeue.Result, error) {
				select {
				case first <- time.Now():
				default:
				}
				return requeue.Result{}, nil
			}}, source)
			objects.check(err)

			var waits []time.Duration
			var bytes []int64
			for range 21 {
				e.plane.Namespace(b)
				time.Sleep(200 * time.Millisecond) // Terms do not follow each other faster than the client's rate.
				traffic.bytes.Store(0)
				started, run := time.Now(), testenv.Go(b, queue.Run)
				waits = append(waits, testenv.Receive(b, "a reconcile", first).Sub(started))
				bytes = append(bytes, traffic.bytes.Load())
				for objects.check(run.Stop()); len(first) > 0; {
					<-first
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(waits), "median-ms")
			b.ReportMetric(milliseconds(slices.Max(waits)), "max-ms")
			b.ReportMetric(float64(slices.Max(bytes)), "max-bytes")
			if median(waits) > size.millis {
				b.Errorf("the first reconcile takes over %vms", size.millis)
			}
			if !size.small && slices.Max(bytes) >= 64<<10 {
				b.Error("a handover took 64 KiB or more")
			}
		})
	}
}
