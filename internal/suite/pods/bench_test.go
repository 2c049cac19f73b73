//go:build pods

package pods

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/testing/node"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// These benchmarks take their own samples, so run them with -benchtime 1x.

// BenchmarkCrash times from just before a leader's crash to its successor's first
// reconcile, with two replicas that each cache 1,000 ConfigMaps of 1 kB.
func BenchmarkCrash(b *testing.B) {
	for _, test := range []struct {
		name    string
		crash   crash
		stock   bool
		samples int
	}{
		{"crash=panic/impl=keelson", byPanic, false, 31},
		{"crash=oom/impl=keelson", byOOMKill, false, 31},
		{"crash=panic/impl=client-go", byPanic, true, 7},
	} {
		b.Run(test.name, func(b *testing.B) {
			s := newSpace(b, "")
			testenv.InParallel(999, func(i int) { // Every namespace has one already.
				if _, err := s.Client.CoreV1().ConfigMaps(s.namespace).Create(b.Context(), &corev1.ConfigMap{
					ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("c", i)}, Data: map[string]string{"text": strings.Repeat("x", 1000)},
				}, metav1.CreateOptions{}); err != nil {
					b.Error(err)
				}
			})
			o := startOperator(s, 2, withArgs(fmt.Sprint("--stock=", test.stock)))
			leader := o.nextLeader()
			var samples []time.Duration
			for b.Loop() {
				for range test.samples {
					var took time.Duration
					leader, took = o.timeTakeover(leader, test.crash)
					samples = append(samples, took)
				}
			}
			slices.Sort(samples)
			median, worst := samples[len(samples)/2], slices.Max(samples)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(median.Milliseconds()), "median-ms")
			b.ReportMetric(float64(worst.Milliseconds()), "max-ms")
			if !test.stock && (median >= time.Second || worst >= 2*time.Second) {
				b.Errorf("the takeovers took %v", samples)
			}
		})
	}
}

func (o *operator) timeTakeover(old *corev1.Pod, prepare crash) (next *corev1.Pod, took time.Duration) {
	o.awaitReady(o.replicas)
	crash := prepare(o, o.pod(old.Name))
	time.Sleep(rand.N(2 * time.Second)) // At any phase of the renewals, and of the kubelet's polling.
	started := time.Now()
	crash()
	name := testenv.Receive(o, "a first reconcile", o.began)
	took = time.Since(started)
	if name != old.Name { // A new pod spares the next sample the kubelet's backoff.
		o.kubectl("delete", "pod", old.Name)
	}
	return o.pod(name), took
}

// BenchmarkRequests counts those of a leader and two standbys in the audit log, but for the
// checks of caches.
func BenchmarkRequests(b *testing.B) {
	o := startOperator(newSpace(b, ""), 3)
	o.nextLeader()
	for b.Loop() {
		from := time.Now()
		time.Sleep(time.Minute)
		requests := slices.DeleteFunc(node.Requests(b, o.namespace), func(r node.Request) bool {
			return r.At.Before(from) || r.Resource == "configmaps"
		})
		b.ReportMetric(0, "ns/op")
		if b.ReportMetric(float64(len(requests)), "requests/min"); len(requests) > 35 || o.lease().Annotations[holderPod] == "" {
			b.Errorf("the requests were %v, and the Lease is %v", requests, o.lease())
		}
	}
}
