package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/keelson/keelson/internal/apptest"
	"github.com/keelson/keelson/internal/fakehcloud"
	"github.com/keelson/keelson/internal/testenv"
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

// BenchmarkMemory reports the cost of 500 Services and 5,000 pods on 50 nodes, from
// the start, through the attach of every address, until nine syncs later.
// KEELSON_SCALE multiplies all three. It needs Linux.
func BenchmarkMemory(b *testing.B) {
	const podsEach = 10
	scale := testenv.Scale(b)
	services, nodes := 500*scale, 50*scale
	w := newWorld(b, "lenient")
	template, err := os.ReadFile("testdata/pod.yaml")
	w.must(nil, err)
	template, err = yaml.ToJSON(template)
	w.must(nil, err)
	address := func(i int) string { return fmt.Sprintf("198.19.%d.%d", i/250, i%250) }
	testenv.InParallel(services, func(i int) {
		w.service(fmt.Sprint("app-", i), address(i))
		for part := range podsEach {
			var pod corev1.Pod
			decoder := json.NewDecoder(strings.NewReader(strings.NewReplacer("APP", fmt.Sprint("app-", i), "NODE", fmt.Sprint("node-", (i+part)%nodes)).Replace(string(template))))
			decoder.DisallowUnknownFields()
			w.must(nil, decoder.Decode(&pod))
			w.must(w.core.Pods(w.ns).Create(b.Context(), &pod, metav1.CreateOptions{}))
			w.must(w.core.Pods(w.ns).UpdateStatus(b.Context(), &pod, metav1.UpdateOptions{FieldManager: "kubelet"}))
		}
	})
	sample, err := w.core.RESTClient().Get().Namespace(w.ns).Resource("pods").Name("app-0-node-0").SetHeader("Accept", "application/json").DoRaw(b.Context())
	w.must(nil, err)

	for _, streaming := range []bool{true, false} { // An older server cannot stream a list.
		b.Run(fmt.Sprint("streaming=", streaming), func(b *testing.B) {
			w := *w
			w.tb, w.Cloud = b, fakehcloud.New(fakehcloud.Quirks{})
			w.LiftLimits()
			for i := range nodes {
				w.AddServer(fmt.Sprint("node-", i), "fsn1")
			}
			for i := range services {
				w.AddIP(address(i), nil)
			}
			requests := apptest.CountRequests(b, w.plane, "services", "pods")
			r := w.exec([]string{fmt.Sprint("KUBE_FEATURE_WatchListClient=", streaming)},
				"--hcloud-token", fakehcloud.Token, "--service-label-selector", "world="+w.ns, fmt.Sprint("--sync-interval=", 2*scale), "-l", "info",
				fmt.Sprint("--hcloud-requests-per-hour=", 100000*scale), "--metrics-address", apptest.Address(b))
			testenv.EventuallyAtScale(b, "all are attached", func() bool { return r.Count("attached a floating IP") >= services })
			syncs := func() int { return len(w.Requests("floating_ips/actions")) }
			last := syncs() + 9
			testenv.EventuallyAtScale(b, "it has synced", func() bool { return syncs() >= last })
			cost := r.Cost()
			r.Stop()
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(len(sample)), "JSON-bytes/pod")
			b.ReportMetric(float64(len(w.Requests(""))), "hetzner-requests")
			if cost.Report(b, "", requests()); cost.Peak >= int64(scale)*64<<20 {
				b.Errorf("the peak is not under %d MiB", scale*64)
			}
		})
	}
}
