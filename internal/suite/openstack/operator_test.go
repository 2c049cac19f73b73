package openstack

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/process"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// An estate is a cluster whose Services octavia-operator serves.
type estate struct {
	*fixture
	plane                 *controlplane.Plane
	namespace, kubeconfig string
}

func newEstate(t *testing.T) *estate {
	t.Helper()
	e := &estate{fixture: newFixture(t), plane: controlplane.Shared(t)}
	e.namespace = e.plane.Namespace(t)
	account := e.plane.Account(t, e.namespace)
	account.GrantBound(t, controlplane.Manifests(t, "../../../examples/octavia-operator/deploy"), e.namespace)
	e.kubeconfig = controlplane.Kubeconfig(t, account.Config)
	_, err := e.plane.Client.CoreV1().Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: e.name}, Status: corev1.NodeStatus{
		Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "10.0.0.11"}},
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
	}}, metav1.CreateOptions{})
	must(t, err)
	return e
}

// withVIPPort gives a new load balancer a port in Neutron. Octavia's no-op network driver would
// make up its id.
func (e *estate) withVIPPort(r *http.Request) *http.Request {
	if r.Method != http.MethodPost || !strings.HasSuffix(r.URL.Path, "/loadbalancers") {
		return r
	}
	port, err := ports.Create(r.Context(), e.direct, ports.CreateOpts{NetworkID: servers.env["NETWORK_ID"]}).Extract()
	if err != nil {
		e.t.Error(err)
		return r
	}
	body, _ := io.ReadAll(r.Body)
	body = bytes.Replace(body, []byte(`"description"`), fmt.Appendf(nil, `"vip_port_id":%q,"vip_address":%q,"description"`, port.ID, port.FixedIPs[0].IPAddress), 1)
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return r
}

// A replica is one process of octavia-operator.
type replica struct {
	*process.TestProcess
	metrics string
}

func (e *estate) start() replica {
	e.t.Helper()
	address := apptest.Address(e.t)
	return replica{process.StartForTest(e.t, apptest.Command(e.t, "octavia-operator",
		"--kubeconfig", e.kubeconfig, "--leader-elect", "--leader-elect-namespace", e.namespace, "--metrics-address", address,
		"--octavia-url", e.url, "--neutron-url", e.url, "--project", e.project,
		"--cluster-name", e.name, "--subnet", "private", "--external-network", "public", "--workers=4", "--poll-interval=2s")), address}
}

func (e *estate) await(what string, condition func() bool) {
	e.t.Helper()
	if err := testenv.Poll(e.t.Context(), 250*time.Millisecond, 4*testenv.Timeout, condition); err != nil {
		e.t.Fatalf("%v until %s", err, what)
	}
}

func (e *estate) services() []corev1.Service {
	e.t.Helper()
	list, err := e.plane.Client.CoreV1().Services(e.namespace).List(e.t.Context(), metav1.ListOptions{})
	must(e.t, err)
	return list.Items
}

func (e *estate) served() int {
	return len(slices.DeleteFunc(e.services(), func(s corev1.Service) bool { return len(s.Status.LoadBalancer.Ingress) == 0 }))
}

func (e *estate) markOf(service string) string {
	return mark("keelson/octavia/"+e.name, e.namespace+"/"+service)
}

// balancers asks Octavia itself for those whose description has a prefix.
func (e *estate) balancers(prefix string) []loadbalancers.LoadBalancer {
	e.t.Helper()
	page, err := loadbalancers.List(e.direct, nil).AllPages(e.t.Context())
	must(e.t, err)
	lbs, err := loadbalancers.ExtractLoadBalancers(page)
	must(e.t, err)
	return slices.DeleteFunc(lbs, func(lb loadbalancers.LoadBalancer) bool { return !strings.HasPrefix(lb.Description, prefix) })
}

// successes is how many reconciles have ended with nothing left to do.
func (e *estate) successes(r replica) (n float64) {
	for line := range strings.Lines(apptest.Get(e.t, r.metrics+"/metrics").Body) {
		if strings.HasPrefix(line, "keelson_workqueue_reconciles_total") && strings.Contains(line, `"success"`) {
			must(e.t, json.Unmarshal([]byte(line[strings.LastIndex(line, " "):]), &n))
		}
	}
	return n
}

// A killer ends the leader at chosen writes, and loses their replies.
type killer struct {
	mu     sync.Mutex
	writes int
	at     []int
	killed chan struct{}
}

func (k *killer) plan(at ...int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.writes, k.at = 0, at
}

func (k *killer) due() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.writes++
	return slices.Contains(k.at, k.writes)
}

func TestOperatorKeepsOneLoadBalancerForEachServiceThroughCrashes(t *testing.T) {
	t.Parallel()
	const services, writesEach = 20, 6
	e, k := newEstate(t), &killer{killed: make(chan struct{}, 8)}
	var first sync.Once
	held := make(chan func(), 1)
	e.interceptWith(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/listeners") {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
			var sent struct {
				Listener struct {
					LB string `json:"loadbalancer_id"`
				}
			}
			_ = json.Unmarshal(body, &sent) // Octavia refuses what cannot be read.
			first.Do(func() { held <- hold(t, sent.Listener.LB) })
		}
		if r.Method != http.MethodGet && k.due() {
			k.killed <- struct{}{}
			next.ServeHTTP(httptest.NewRecorder(), e.withVIPPort(r))
			panic(http.ErrAbortHandler)
		}
		next.ServeHTTP(w, e.withVIPPort(r))
	})
	for i := range services {
		_, err := e.plane.Client.CoreV1().Services(e.namespace).Create(t.Context(), &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("s%02d", i)},
			Spec: corev1.ServiceSpec{
				Type: corev1.ServiceTypeLoadBalancer, LoadBalancerClass: ptr.To("keelson/octavia"), Ports: []corev1.ServicePort{{Port: 80}},
			},
		}, metav1.CreateOptions{})
		must(t, err)
	}

	// One kill falls among the creates of load balancers, one among their children, and one among the addresses.
	random := rand.New(rand.NewPCG(uint64(testenv.Seed(t)), 0))
	k.plan(1+random.IntN(services), 2*services+random.IntN(2*services), (writesEach-1)*services-random.IntN(5))
	leader := e.start()
	crashAndReplace := func() {
		select {
		case <-k.killed:
		case <-time.After(4 * testenv.Timeout):
			t.Fatal("the write at which to kill the leader never came")
		}
		leader.Kill()
		leader = e.start()
	}
	for range 3 {
		crashAndReplace()
	}

	e.await("all but one are served", func() bool { return e.served() == services-1 })
	if pending := slices.DeleteFunc(e.balancers(e.markOf("")), func(lb loadbalancers.LoadBalancer) bool { return lb.ProvisioningStatus == "ACTIVE" }); len(pending) != 1 {
		t.Fatalf("pending: %+v", pending)
	}
	(<-held)()
	e.await("all are served", func() bool { return e.served() == services })
	lbs := e.balancers(e.markOf(""))
	for _, s := range e.services() {
		i := slices.IndexFunc(lbs, func(lb loadbalancers.LoadBalancer) bool { return lb.Description == e.markOf(s.Name) })
		ips := e.described(e.markOf(s.Name))
		if len(lbs) != services || i < 0 || len(ips) != 1 || len(lbs[i].Listeners) != 1 || len(lbs[i].Pools) != 1 ||
			ips[0].PortID != lbs[i].VipPortID || ips[0].FloatingIP != s.Status.LoadBalancer.Ingress[0].IP {
			t.Fatalf("%s has %+v, among %+v", s.Name, ips, lbs)
		}
	}

	// A new leader looks at every Service, and finds nothing to write.
	leader.Stop()
	e.takeWrites()
	before := e.services()
	leader = e.start()
	e.await("each has been reconciled", func() bool { return e.successes(leader) >= services })
	if e.wantWrites(0); !slices.EqualFunc(before, e.services(), func(a, b corev1.Service) bool { return a.ResourceVersion == b.ResourceVersion }) {
		t.Error("a Service was written")
	}

	k.plan(1 + random.IntN(2*services))
	for _, s := range before {
		must(t, e.plane.Client.CoreV1().Services(e.namespace).Delete(t.Context(), s.Name, metav1.DeleteOptions{}))
	}
	crashAndReplace()
	e.await("all are deleted", func() bool { return len(e.services()) == 0 })
	for _, s := range before {
		if ips := e.described(e.markOf(s.Name)); len(ips) > 0 {
			t.Errorf("%s has left %+v", s.Name, ips)
		}
	}
	if lbs := e.balancers(e.markOf("")); len(lbs) > 0 {
		t.Errorf("left %+v", lbs)
	}
	leader.Stop()
}
