package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/testenv"
)

const podsEach = 10

// A fleet is 500 Services, 5,000 pods and 50 nodes, times KEELSON_SCALE.
type fleet struct {
	*world
	b                      *testing.B
	scale, services, nodes int
}

func newFleet(b *testing.B) *fleet {
	scale := testenv.Scale(b)
	return &fleet{newWorld(b, "lenient"), b, scale, 500 * scale, 50 * scale}
}

func (*fleet) app(i int) string          { return fmt.Sprint("app-", i) }
func (*fleet) address(i int) string      { return fmt.Sprintf("198.19.%d.%d", i/250, i%250) }
func (f *fleet) node(i, part int) string { return fmt.Sprint("node-", (i+part)%f.nodes) }

// store creates the first n Services, with their pods.
func (f *fleet) store(n int) {
	template, err := os.ReadFile("testdata/pod.yaml")
	f.must(nil, err)
	template, err = yaml.ToJSON(template)
	f.must(nil, err)
	testenv.InParallel(n, func(i int) {
		f.service(f.app(i), f.address(i))
		for part := range podsEach {
			var pod corev1.Pod
			decoder := json.NewDecoder(strings.NewReader(strings.NewReplacer("APP", f.app(i), "NODE", f.node(i, part)).Replace(string(template))))
			decoder.DisallowUnknownFields()
			f.must(nil, decoder.Decode(&pod))
			f.must(f.core.Pods(f.ns).Create(f.b.Context(), &pod, metav1.CreateOptions{}))
			f.must(f.core.Pods(f.ns).UpdateStatus(f.b.Context(), &pod, metav1.UpdateOptions{FieldManager: "kubelet"}))
		}
	})
}

// measure reports the cost from the start, through the attach of every address,
// until nine syncs later.
func (f *fleet) measure(requests func() int) {
	f.LiftLimits()
	for i := range f.nodes {
		f.AddServer(f.node(i, 0), "fsn1")
	}
	for i := range f.services {
		f.AddIP(f.address(i), nil)
	}
	r := f.start(fmt.Sprint("--sync-interval=", 2*f.scale), fmt.Sprint("--hcloud-requests-per-hour=", 100000*f.scale), "--metrics-address", apptest.Address(f.b))
	testenv.EventuallyAtScale(f.b, "all are attached", func() bool { return r.Count("attached a floating IP") >= f.services })
	syncs := func() int { return len(f.Requests("floating_ips/actions")) }
	last := syncs() + 9
	testenv.EventuallyAtScale(f.b, "it has synced", func() bool { return syncs() >= last })
	cost := r.Cost()
	r.Stop()
	f.b.ReportMetric(0, "ns/op")
	f.b.ReportMetric(float64(len(f.Requests(""))), "hetzner-requests")
	f.b.ReportMetric(float64(syncs()), "syncs")
	if cost.Report(f.b, "", requests()); cost.Peak >= int64(f.scale)*64<<20 {
		f.b.Errorf("the peak is not under %d MiB", f.scale*64)
	}
}

// BenchmarkMemory has the whole fleet in the API server.
func BenchmarkMemory(b *testing.B) {
	f := newFleet(b)
	f.store(f.services)
	sample, err := f.core.RESTClient().Get().Namespace(f.ns).Resource("pods").Name("app-0-node-0").SetHeader("Accept", "application/json").DoRaw(b.Context())
	f.must(nil, err)
	b.ReportMetric(float64(len(sample)), "JSON-bytes/pod")
	f.measure(apptest.CountRequests(b, f.plane, "services", "pods"))
}

// BenchmarkCopies is BenchmarkMemory with the lists made by a proxy, from copies of
// one stored Service and pod. Storing a fleet costs over ten times as much as
// serving it, so this is the one to run at a large scale.
func BenchmarkCopies(b *testing.B) {
	f := newFleet(b)
	f.store(1)
	service, err := f.core.Services(f.ns).Get(b.Context(), f.app(0), metav1.GetOptions{})
	f.must(nil, err)
	pods, err := f.core.Pods(f.ns).List(b.Context(), metav1.ListOptions{})
	f.must(nil, err)

	copyService := func(i int) runtime.Object {
		s := service.DeepCopy()
		s.Name, s.Spec.Selector["app"], s.Status.LoadBalancer.Ingress[0].IP = f.app(i), f.app(i), f.address(i)
		return s
	}
	copyPod := func(n int) runtime.Object {
		p, i := pods.Items[0], n/podsEach
		p.Spec.NodeName, p.Labels = f.node(i, n%podsEach), maps.Clone(p.Labels)
		p.Name = f.app(i) + "-" + p.Spec.NodeName
		for key, value := range p.Labels {
			p.Labels[key] = strings.ReplaceAll(value, f.app(0), f.app(i))
		}
		return &p
	}
	var requests atomic.Int64
	proxy := apptest.Proxy(b, f.account.Config, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		requests.Add(1)
		switch paged := r.URL.Query().Has("limit"); {
		case paged && r.URL.Path == "/api/v1/services":
			f.servePage(w, r, &corev1.ServiceList{}, f.services, copyService)
		case paged && r.URL.Path == "/api/v1/pods":
			f.servePage(w, r, &corev1.PodList{}, f.services*podsEach, copyPod)
		default:
			server.ServeHTTP(w, r)
		}
	})
	f.account.Config = &rest.Config{Host: proxy.URL}
	f.measure(func() int { return int(requests.Load()) })
}

type list interface {
	runtime.Object
	metav1.ListInterface
}

func (f *fleet) servePage(w http.ResponseWriter, r *http.Request, page list, total int, item func(int) runtime.Object) {
	offset, version, continued := strings.Cut(r.URL.Query().Get("continue"), "@")
	if !continued { // A list that is older than a watch's bookmark would be taken for a restore.
		current, err := f.core.Pods(f.ns).List(r.Context(), metav1.ListOptions{Limit: 1})
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		offset, version = "0", current.ResourceVersion
	}
	page.SetResourceVersion(version)
	next, _ := strconv.Atoi(offset)
	var items []runtime.Object
	for ; next < total && len(items) < pageSize; next++ {
		items = append(items, item(next))
	}
	if next < total {
		page.SetContinue(strconv.Itoa(next) + "@" + version)
	}
	if err := meta.SetList(page, items); err != nil {
		f.b.Error(err)
	}
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
	encoder := scheme.Codecs.EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), corev1.SchemeGroupVersion)
	_ = encoder.Encode(page, w) // The client may have gone.
}
