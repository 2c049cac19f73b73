package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/ptr"

	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/crds"
	"github.com/keelson/keelson/internal/testing/fakehcloud"
	"github.com/keelson/keelson/internal/testing/process"
	"github.com/keelson/keelson/internal/testing/testenv"
)

func TestMain(m *testing.M) { controlplane.Main(m) }

// By MetalLB's hash, ip10 prefers c, a, b; ip11 a, c, b; and ip12 a, b, c.
const (
	nodeA, nodeB, nodeC = "node-a", "node-b", "node-c"
	ip10, ip11, ip12    = "203.0.113.10", "203.0.113.11", "203.0.113.12"
)

func reading(group string, resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: resources, Verbs: []string{"get", "list", "watch"}}
}

// A world is a namespace of the real API server, and a fake Hetzner project with
// three servers. Its account has the permissions of hcloud-ip-floater.
type world struct {
	*fakehcloud.Cloud
	tb      testing.TB
	plane   *controlplane.Plane
	core    coreclient.CoreV1Interface
	ns      string
	account *controlplane.Account
	servers map[string]int64
	plain   bool // replicas run without the race detector
}

func newWorld(tb testing.TB, variant string) *world {
	w := newBareWorld(tb, variant)
	w.account.Grant(tb, "", reading("", "services", "pods"))
	return w
}

func newBareWorld(tb testing.TB, variant string) *world {
	plane := controlplane.Shared(tb)
	w := &world{Cloud: fakehcloud.New(fakehcloud.Variants[variant]), tb: tb, plane: plane, core: plane.Client.CoreV1(), ns: plane.Namespace(tb), servers: map[string]int64{}}
	for _, name := range []string{nodeA, nodeB, nodeC} {
		w.servers[name] = w.AddServer(name, "fsn1")
	}
	w.account = plane.Account(tb, w.ns)
	return w
}

func inEachVariant(t *testing.T, test func(*testing.T, *world)) {
	t.Parallel()
	for variant := range fakehcloud.Variants {
		t.Run(variant, func(t *testing.T) {
			t.Parallel()
			test(t, newWorld(t, variant))
		})
	}
}

func (w *world) must(_ any, err error) {
	w.tb.Helper()
	if err != nil {
		w.tb.Fatal(err)
	}
}

// A replica is the built binary, with a way of its own to the fake.
type replica struct {
	*process.TestProcess
	writes atomic.Int32
}

// start runs a replica that sees only this world. It syncs once an hour, so
// whatever a test sees it do, it did without a sync.
func (w *world) start(args ...string) *replica { return w.exec(w.settings(), args...) }

func (w *world) settings() []string {
	return []string{
		"HCLOUD_IP_FLOATER_HCLOUD_TOKEN=" + fakehcloud.Token, "HCLOUD_IP_FLOATER_SERVICE_LABEL_SELECTOR=world=" + w.ns,
		"HCLOUD_IP_FLOATER_SYNC_INTERVAL=1h", "HCLOUD_IP_FLOATER_LOG_LEVEL=info",
	}
}

// exec inherits no variable, and always points the binary at the fake.
func (w *world) exec(env []string, args ...string) *replica {
	w.tb.Helper()
	r := &replica{}
	api := apptest.Serve(w.tb, http.HandlerFunc(func(rw http.ResponseWriter, req *http.Request) {
		if req.Method != http.MethodGet && !strings.Contains(req.URL.Path, "/floating_ips/0/") { // That is the check of the token.
			r.writes.Add(1)
		}
		w.ServeHTTP(rw, req)
	}))
	cmd := apptest.Command(w.tb, name, args...)
	if w.plain {
		cmd.Path = process.PlainBinary(w.tb, "examples/"+name)
	}
	cmd.Env = slices.Concat(cmd.Env, []string{
		"HCLOUD_ENDPOINT=" + api.URL + "/v1", "KUBECONFIG=" + controlplane.Kubeconfig(w.tb, w.account.Config),
		"HCLOUD_IP_FLOATER_METALLB_NAMESPACE=" + w.ns,
	}, env)
	r.TestProcess = process.StartForTest(w.tb, cmd)
	w.tb.Cleanup(func() {
		if r.Kill(); r.Count(fakehcloud.Token[4:14]) > 0 {
			w.tb.Error("the output shows the token")
		}
		for _, write := range slices.Concat(w.Requests("POST"), w.Requests("PUT"), w.Requests("DELETE")) {
			if !strings.HasSuffix(write.Line, "/assign") {
				w.tb.Errorf("it sent %s", write.Line)
			}
		}
	})
	return r
}

func (w *world) until(what string, condition func() bool) {
	w.tb.Helper()
	testenv.Eventually(w.tb, what, condition)
}

func (w *world) reaches(ip int64, server string) {
	w.tb.Helper()
	w.until("the address is on "+server, func() bool { return w.Holder(ip) == server })
}

func (w *world) assigns(ip int64) []fakehcloud.Request {
	return w.Requests(fmt.Sprintf("/%d/actions/assign", ip))
}

// moved fails unless the assigns that Hetzner accepted were to exactly these servers.
func (w *world) moved(ip int64, want ...string) {
	w.tb.Helper()
	var got []string
	for _, r := range w.assigns(ip) {
		for name, id := range w.servers {
			if r.Status == http.StatusCreated && strings.Contains(r.Body, fmt.Sprint(id)) {
				got = append(got, name)
			}
		}
	}
	if !slices.Equal(got, want) {
		w.tb.Fatalf("the address went to %v, want %v", got, want)
	}
}

// syncs waits for three more syncs, by when the reconciles of the first have run.
func (w *world) syncs() {
	w.tb.Helper()
	before := len(w.Requests("floating_ips/actions"))
	w.until("it has synced", func() bool { return len(w.Requests("floating_ips/actions")) >= before+3 })
}

func (w *world) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Namespace: w.ns, Labels: map[string]string{"world": w.ns}}
}

// service creates a LoadBalancer Service that selects the pods of its own name.
func (w *world) service(name string, addresses ...string) {
	w.tb.Helper()
	w.must(w.core.Services(w.ns).Create(w.tb.Context(), &corev1.Service{ObjectMeta: w.meta(name), Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, Selector: map[string]string{"app": name},
		Ports: []corev1.ServicePort{{Port: 80}}, AllocateLoadBalancerNodePorts: ptr.To(false),
	}}, metav1.CreateOptions{}))
	w.hold(name, addresses...)
}

func (w *world) hold(name string, addresses ...string) {
	w.tb.Helper()
	var status corev1.LoadBalancerStatus
	for _, address := range addresses {
		status.Ingress = append(status.Ingress, corev1.LoadBalancerIngress{IP: address})
	}
	ingress, _ := json.Marshal(status.Ingress)
	w.patch(name, fmt.Sprintf(`{"status": {"loadBalancer": {"ingress": %s}}}`, ingress), "status")
}

func (w *world) patch(name, patch string, subresource ...string) {
	w.tb.Helper()
	w.must(w.core.Services(w.ns).Patch(w.tb.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...))
}

// pods creates a ready pod on each node. Those of the app "speaker" are MetalLB's.
func (w *world) pods(app string, nodes ...string) {
	w.tb.Helper()
	for _, node := range nodes {
		pod := &corev1.Pod{ObjectMeta: w.meta(app + "-" + node), Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "c", Image: "i"}}}}
		if pod.Labels["app"] = app; app == speaker {
			pod.Labels, pod.Spec.HostNetwork = map[string]string{"app": "metallb", "component": "speaker"}, true
		}
		w.must(w.core.Pods(w.ns).Create(w.tb.Context(), pod, metav1.CreateOptions{}))
		w.ready(app, node, corev1.ConditionTrue)
	}
}

func (w *world) ready(app, node string, status corev1.ConditionStatus) {
	w.tb.Helper()
	patch := fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "status": %q}]}}`, status)
	w.must(w.core.Pods(w.ns).Patch(w.tb.Context(), app+"-"+node, types.MergePatchType, patch, metav1.PatchOptions{}, "status"))
}

// lose deletes a pod at once, while it is still ready.
func (w *world) lose(app, node string) {
	w.tb.Helper()
	w.must(nil, w.core.Pods(w.ns).Delete(w.tb.Context(), app+"-"+node, *metav1.NewDeleteOptions(0)))
}

// announce creates a ServiceL2Status for "web" in two writes, as a speaker does.
// Without a node, it makes only the first.
func (w *world) announce(node string) (withdraw func()) {
	w.tb.Helper()
	client := dynamic.NewForConfigOrDie(w.plane.Admin).Resource(crds.ServiceL2Status).Namespace(w.ns)
	status, err := client.Create(w.tb.Context(), &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "metallb.io/v1beta1", "kind": "ServiceL2Status", "metadata": map[string]any{"generateName": "l2-"},
	}}, metav1.CreateOptions{})
	if w.must(nil, err); node != "" {
		status.Object["status"] = map[string]any{"node": node, "serviceName": "web", "serviceNamespace": w.ns}
		w.must(client.UpdateStatus(w.tb.Context(), status, metav1.UpdateOptions{}))
	}
	return func() { w.must(nil, client.Delete(w.tb.Context(), status.GetName(), metav1.DeleteOptions{})) }
}

func (w *world) event(service, reason, text string) {
	w.tb.Helper()
	w.until("there is an Event "+reason, func() bool {
		list, err := w.core.Events(w.ns).List(w.tb.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=" + service + ",reason=" + reason})
		return err == nil && slices.ContainsFunc(list.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, text) })
	})
}
