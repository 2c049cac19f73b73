package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/keelson/keelson/internal/daemon"
	"github.com/keelson/keelson/internal/fakehcloud"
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
		w.until("the move is over", func() bool { return strings.Count(r.Output(), "attached a floating IP") == moves })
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
		w.until("all are attached", func() bool { return strings.Count(r.Output(), "attached a floating IP") == min(n, len(ips)) })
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

// BenchmarkMemory reports the peak resident memory, from the start, through the
// attach of 500 addresses, until nine syncs later. It needs Linux.
func BenchmarkMemory(b *testing.B) {
	const services, podsEach, nodes = 500, 10, 50
	w := newWorld(b, "lenient")
	template, err := os.ReadFile("testdata/pod.yaml")
	w.must(nil, err)
	address := func(i int) string { return fmt.Sprintf("198.19.%d.%d", i/250, i%250) }
	for i := range services {
		w.service(fmt.Sprint("app-", i), address(i))
	}
	var creating sync.WaitGroup
	for part := range podsEach {
		creating.Go(func() {
			for i := range services {
				var pod corev1.Pod
				text := strings.NewReplacer("APP", fmt.Sprint("app-", i), "NODE", fmt.Sprint("node-", (i+part)%nodes)).Replace(string(template))
				err := yaml.UnmarshalStrict([]byte(text), &pod)
				if err == nil {
					_, err = w.core.Pods(w.ns).Create(b.Context(), &pod, metav1.CreateOptions{})
				}
				if err == nil {
					_, err = w.core.Pods(w.ns).UpdateStatus(b.Context(), &pod, metav1.UpdateOptions{FieldManager: "kubelet"})
				}
				if err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	creating.Wait()
	sample, err := w.core.RESTClient().Get().Namespace(w.ns).Resource("pods").Name("app-0-node-0").SetHeader("Accept", "application/json").DoRaw(b.Context())
	w.must(nil, err)

	for _, streaming := range []bool{true, false} { // An older server cannot stream a list.
		b.Run(fmt.Sprint("streaming=", streaming), func(b *testing.B) {
			w := *w
			w.tb, w.Cloud = b, fakehcloud.New(fakehcloud.Quirks{})
			for i := range nodes {
				w.AddServer(fmt.Sprint("node-", i), "fsn1")
			}
			for i := range services {
				w.AddIP(address(i), nil)
			}
			ports, err := daemon.FreePorts(1)
			w.must(nil, err)
			r := w.exec([]string{fmt.Sprint("KUBE_FEATURE_WatchListClient=", streaming)},
				"--hcloud-token", fakehcloud.Token, "--service-label-selector", "world="+w.ns, "--sync-interval=2", "-l", "info",
				"--hcloud-requests-per-hour=100000", "--metrics-address", fmt.Sprint("127.0.0.1:", ports[0]))
			w.until("all are attached", func() bool { return strings.Count(r.Output(), "attached a floating IP") >= services })
			for range 3 {
				w.syncs()
			}
			peak := peakMiB(&w, r)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(len(sample)), "JSON-bytes/pod")
			if b.ReportMetric(peak, "peak-MiB"); peak >= 64 {
				b.Errorf("the peak is %.1f MiB", peak)
			}
		})
	}
}

func peakMiB(w *world, r *replica) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.pid))
	w.must(nil, err)
	kib, err := strconv.ParseFloat(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindStringSubmatch(string(status))[1], 64)
	w.must(nil, err)
	return kib / 1024
}
