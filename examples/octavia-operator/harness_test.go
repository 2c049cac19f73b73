package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"

	"github.com/keelson/keelson/examples/internal/balancer"
	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/fipalloctest"
	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/lbwait/lbwaittest"
	"github.com/keelson/keelson/requeue/informer"
)

// These tests run the controller on a real kube-apiserver, with the library's own fakes for the
// cloud. internal/suite/openstack runs the program on real Octavia and Neutron. Nodes belong to
// the whole cluster, so no test here is parallel.

func TestMain(m *testing.M) { controlplane.Main(m) }

type fixture struct {
	t        testing.TB
	admin    coreclient.CoreV1Interface
	services coreclient.ServiceInterface
	options  *options
	env      environment
	octavia  *lbwaittest.Octavia
	neutron  *fipalloctest.Provider
	events   *eventLog
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	plane := controlplane.Shared(t)
	namespace := plane.Namespace(t)
	account := plane.Account(t, namespace)
	account.GrantBound(t, controlplane.Manifests(t, "deploy"), namespace)
	f := fixtureOn(t, plane.Client.CoreV1(), kubernetes.NewForConfigOrDie(account.Config).CoreV1(), namespace)
	t.Cleanup(func() {
		must(t, f.admin.Nodes().DeleteCollection(context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	})
	return f
}

func fixtureOn(t testing.TB, admin, own coreclient.CoreV1Interface, namespace string) *fixture {
	f := &fixture{
		t: t, admin: admin, services: admin.Services(namespace), events: &eventLog{},
		octavia: &lbwaittest.Octavia{Takes: 5 * time.Millisecond},
		neutron: fipalloctest.New(fipalloctest.Config{Traits: fipalloc.Traits{OnePerTarget: true}}),
		options: &options{
			class: "test/" + strings.ToLower(rand.Text()), cluster: "cluster", workers: 4, backend: &balancer.Flags{},
			resync: ptr.To(time.Hour), poll: ptr.To(10 * time.Millisecond),
		},
	}
	f.env = environment{
		placement: placement{subnet: "private", externalNetwork: "public"},
		kube:      own, events: f.events, project: "project", addresses: f.neutron, log: testenv.Quiet,
		api: &gophercloud.ServiceClient{
			ProviderClient: &gophercloud.ProviderClient{HTTPClient: http.Client{Transport: f.octavia, Timeout: time.Second}}, Endpoint: "http://octavia.invalid/v2.0/",
		},
	}
	return f
}

// start runs a controller that knows nothing of earlier ones.
func (f *fixture) start() *testenv.Call {
	f.t.Helper()
	c, err := newController(f.options, f.env)
	must(f.t, err)
	return testenv.Go(f.t, func(ctx context.Context) error {
		defer informer.Start(ctx, c.informers...)()
		return c.queue.Run(ctx)
	})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// An eventLog keeps each Event as a line.
type eventLog struct {
	record.EventRecorder
	testenv.Log
}

func (l *eventLog) Event(o runtime.Object, kind, reason, message string) {
	service, _ := o.(*corev1.Service)
	fmt.Fprintln(&l.Log, service.Name, kind, reason, message)
}

func (l *eventLog) Eventf(o runtime.Object, kind, reason, format string, args ...any) {
	l.Event(o, kind, reason, fmt.Sprintf(format, args...))
}

func (f *fixture) awaitEvent(text string) {
	f.t.Helper()
	f.await("an Event says "+text, func() bool { return strings.Contains(f.events.String(), text) })
}

func (f *fixture) await(what string, condition func() bool) {
	f.t.Helper()
	f.awaitEvery(10*time.Millisecond, what, condition)
}

func (f *fixture) awaitEvery(interval time.Duration, what string, condition func() bool) {
	f.t.Helper()
	if err := testenv.Poll(f.t.Context(), interval, testenv.Timeout, condition); err != nil {
		f.t.Fatalf("%v until %s; the Events are:\n%s", err, what, f.events.String())
	}
}

func (f *fixture) setNode(name, address string, ready corev1.ConditionStatus) {
	f.t.Helper()
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{
		Addresses:  []corev1.NodeAddress{{Type: corev1.NodeExternalIP, Address: "192.0.2.1"}, {Type: corev1.NodeInternalIP, Address: address}},
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}},
	}}
	_, err := f.admin.Nodes().Create(f.t.Context(), node, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = f.admin.Nodes().UpdateStatus(f.t.Context(), node, metav1.UpdateOptions{})
	}
	must(f.t, err)
}

func (f *fixture) create(name string, edits ...func(*corev1.Service)) {
	f.t.Helper()
	s := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, LoadBalancerClass: &f.options.class, Ports: []corev1.ServicePort{{Name: "http", Port: 80}},
	}}
	for _, edit := range edits {
		edit(s)
	}
	_, err := f.services.Create(f.t.Context(), s, metav1.CreateOptions{})
	must(f.t, err)
}

// get returns nil for a Service that is gone.
func (f *fixture) get(name string) *corev1.Service {
	f.t.Helper()
	s, err := f.services.Get(f.t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	must(f.t, err)
	return s
}

func (f *fixture) edit(name string, edit func(*corev1.Service)) {
	f.t.Helper()
	must(f.t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		s := f.get(name)
		edit(s)
		_, err := f.services.Update(f.t.Context(), s, metav1.UpdateOptions{})
		return err
	}))
}

func (f *fixture) delete(name string) {
	f.t.Helper()
	must(f.t, f.services.Delete(f.t.Context(), name, metav1.DeleteOptions{}))
}

// inCloud returns what bears the mark of a Service, or with no name, all that there is.
func (f *fixture) inCloud(name string) (lbs []loadBalancer, ips []fipalloc.IP) {
	f.t.Helper()
	page, lbErr := loadbalancers.List(f.env.api, nil).AllPages(f.t.Context())
	ips, err := f.neutron.List(f.t.Context(), fipalloc.Filter{})
	must(f.t, errors.Join(lbErr, err))
	lbs, err = loadbalancers.ExtractLoadBalancers(page)
	must(f.t, err)
	others := func(key string) bool { return name != "" && !strings.HasSuffix(key, "/"+name) }
	return slices.DeleteFunc(lbs, func(lb loadBalancer) bool { mark, _ := fipalloc.ParseMark(lb.Description); return others(mark.Key) }),
		slices.DeleteFunc(ips, func(ip fipalloc.IP) bool { return others(ip.Key) })
}

// serving describes a Service's ports, once it has one active load balancer, behind the one
// address that its status names. A member whose port is not the node port is left out.
func (f *fixture) serving(name string) (ports []string) {
	f.t.Helper()
	s := f.get(name)
	lbs, ips := f.inCloud(name)
	if ingress := s.Status.LoadBalancer.Ingress; len(lbs) != 1 || len(ips) != 1 || len(ingress) != 1 ||
		lbs[0].ProvisioningStatus != "ACTIVE" || ips[0].Target != lbs[0].VipPortID || ingress[0].IP != ips[0].Prefix.Addr().String() {
		return nil
	}
	have, err := balancer.Read(f.t.Context(), f.env.api, lbs[0].ID)
	if err != nil || len(have.Pools) != len(have.Listeners) {
		return nil // A child was deleted during the reading, or is about to be.
	}
	for _, l := range have.Listeners {
		pool := have.Pool(l.DefaultPoolID)
		var members []string
		for _, m := range pool.Members {
			if m.ProvisioningStatus == "ACTIVE" && slices.ContainsFunc(s.Spec.Ports, func(p corev1.ServicePort) bool {
				return int(p.Port) == l.ProtocolPort && int(p.NodePort) == m.ProtocolPort
			}) {
				members = append(members, m.Address)
			}
		}
		ports = append(ports, fmt.Sprint(l.ProtocolPort, "/", l.Protocol, " ", l.AllowedCIDRs, " ", pool.LBMethod, " ", pool.Monitor.Type, " ", members))
	}
	return ports
}

func (f *fixture) awaitServing(name string, ports ...string) {
	f.t.Helper()
	f.await(fmt.Sprintf("%s serves %q", name, ports), func() bool { return slices.Equal(f.serving(name), ports) })
}

func (f *fixture) awaitReleased(name string) {
	f.t.Helper()
	f.await(name+" has nothing in the cloud, and no finalizer", func() bool {
		lbs, ips := f.inCloud(name)
		s := f.get(name)
		return len(lbs)+len(ips) == 0 && (s == nil || len(s.Finalizers) == 0)
	})
}
