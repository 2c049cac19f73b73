package main

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/crds"
	"github.com/keelson/keelson/internal/testing/testenv"
)

func TestMain(m *testing.M) { controlplane.Main(m) }

const (
	tenant        = "akash1eedv523xngwrx7sy7dznmslp9c75qe928477et"
	provider      = "akash143ypn84kuf379tv9wvcxsmamhj83d5pg2rfc8v"
	otherProvider = "akash19yhu3jgw8h0320av98h8n5qczje3pj3u9u2amp"
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// An endpoint is one port that a tenant has leased.
type endpoint struct {
	lease          akash.LeaseID
	name, workload string
	port           int32
	protocol       string
}

func web(lease akash.LeaseID, name string, port int32) endpoint {
	return endpoint{lease, name, "app", port, "TCP"}
}

func (e endpoint) key() string { return tenant + "-ip-" + e.name }

func (e endpoint) serviceName() string {
	return strings.ToLower(fmt.Sprintf("%s-ip-%d-%s", e.workload, e.port, e.protocol))
}

// object is what a provider writes.
func (e endpoint) object() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "akash.network/v2beta2", "kind": "ProviderLeasedIP",
		"metadata": map[string]any{"namespace": "lease", "name": strings.ToLower(fmt.Sprintf("%s-%s-%d", e.key(), e.protocol, e.port))},
		"spec": map[string]any{
			"lease_id": map[string]any{
				"owner": e.lease.Owner, "provider": e.lease.Provider,
				"dseq": fmt.Sprint(e.lease.DSeq), "gseq": int64(e.lease.GSeq), "oseq": int64(e.lease.OSeq),
			},
			"service_name": e.workload, "sharing_key": e.key(), "protocol": e.protocol, "external_port": int64(e.port), "port": int64(e.port + 8000),
		},
	}}
}

// original is what Akash's own operator makes of it, spelt out in full.
func (e endpoint) original() *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: e.lease.Namespace(), Name: e.serviceName(),
			Labels: map[string]string{
				"akash.network": "true", "akash.network/service-target": "metal-lb",
				"akash.network/lease.id.owner": e.lease.Owner, "akash.network/lease.id.provider": e.lease.Provider,
				"akash.network/lease.id.dseq": fmt.Sprint(e.lease.DSeq), "akash.network/lease.id.gseq": "1", "akash.network/lease.id.oseq": "2",
			},
			Annotations: map[string]string{"metallb.universe.tf/allow-shared-ip": e.key()},
		},
		Spec: corev1.ServiceSpec{
			Type:     corev1.ServiceTypeLoadBalancer,
			Selector: map[string]string{"akash.network": "true", "akash.network/manifest-service": e.workload},
			Ports: []corev1.ServicePort{{
				Name: e.serviceName(), Protocol: corev1.Protocol(e.protocol), Port: e.port, TargetPort: intstr.FromInt32(e.port + 8000),
			}},
		},
	}
}

var lastDSeq atomic.Uint64

func leaseNumber(dseq uint64) akash.LeaseID {
	return akash.LeaseID{Owner: tenant, DSeq: dseq, GSeq: 1, OSeq: 2, Provider: provider}
}

// A world is a provider's cluster. Tests take turns at it, under the real names.
type world struct {
	testing.TB
	*controlplane.Plane
	account       *rest.Config
	metalLB       *metalLB
	claims, pools dynamic.ResourceInterface
}

// underBothRoles runs a test with the chart's permissions and with our manifests'.
func underBothRoles(t *testing.T, test func(*testing.T, *world)) {
	t.Run("stock", func(t *testing.T) { test(t, newWorld(t, stockAccount)) })
	t.Run("manifests", func(t *testing.T) { test(t, newWorld(t, manifestAccount)) })
}

func newWorld(tb testing.TB, account func(*world) *rest.Config) *world {
	w := newIdleWorld(tb, account)
	w.metalLB.run(tb, w.Client)
	return w
}

// newIdleWorld assigns no addresses.
func newIdleWorld(tb testing.TB, account func(*world) *rest.Config) *world {
	plane := controlplane.Shared(tb)
	crds.Install(tb, plane, crds.ProviderLeasedIP, crds.IPAddressPool)
	client := dynamic.NewForConfigOrDie(plane.Admin)
	w := &world{
		TB: tb, Plane: plane, metalLB: newMetalLB(tb),
		claims: client.Resource(crds.ProviderLeasedIP).Namespace("lease"), pools: client.Resource(crds.IPAddressPool).Namespace("metallb-system"),
	}
	for _, name := range []string{"lease", "metallb-system", "akash-services"} {
		w.namespace(name)
	}
	w.account = account(w)
	w.setPool(poolCIDR)
	tb.Cleanup(w.clear)
	return w
}

func (w *world) clear() {
	ctx := context.WithoutCancel(w.Context())
	for more := true; more; { // In pages, or a benchmark's claims would outlast the server's timeout.
		if err := w.claims.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{Limit: 500}); apierrors.IsNotFound(err) {
			break
		} else if err != nil {
			w.Fatal(err)
		}
		left, err := w.claims.List(ctx, metav1.ListOptions{Limit: 1})
		must(w, err)
		more = len(left.Items) > 0
	}
	list, err := w.Client.CoreV1().Services("").List(ctx, metav1.ListOptions{FieldSelector: "metadata.namespace!=default"})
	must(w, err)
	testenv.InParallel(len(list.Items), func(i int) {
		if err := w.Client.CoreV1().Services(list.Items[i].Namespace).Delete(ctx, list.Items[i].Name, metav1.DeleteOptions{}); err != nil {
			w.Error(err)
		}
	})
}

func (w *world) namespace(name string) {
	_, err := w.Client.CoreV1().Namespaces().Create(w.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		must(w, err)
	}
}

// lease returns a new one, with its namespace.
func (w *world) lease() akash.LeaseID {
	id := leaseNumber(lastDSeq.Add(1))
	w.namespace(id.Namespace())
	return id
}

// setPool replaces the pool, or removes it.
func (w *world) setPool(addresses ...any) {
	must(w, w.pools.DeleteCollection(w.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	if len(addresses) > 0 {
		_, err := w.pools.Create(w.Context(), &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "metallb.io/v1beta1", "kind": "IPAddressPool",
			"metadata": map[string]any{"name": "default"}, "spec": map[string]any{"addresses": addresses},
		}}, metav1.CreateOptions{})
		must(w, err)
	}
}

// declare creates the endpoints' objects, or overwrites them as a migration does.
func (w *world) declare(endpoints ...endpoint) {
	for _, e := range endpoints {
		w.put(e.object())
	}
}

func (w *world) put(object *unstructured.Unstructured) {
	old, err := w.claims.Get(w.Context(), object.GetName(), metav1.GetOptions{})
	if err == nil {
		object.SetResourceVersion(old.GetResourceVersion())
		_, err = w.claims.Update(w.Context(), object, metav1.UpdateOptions{})
	} else {
		_, err = w.claims.Create(w.Context(), object, metav1.CreateOptions{})
	}
	must(w, err)
}

func (w *world) withdraw(e endpoint) {
	must(w, w.claims.Delete(w.Context(), e.object().GetName(), metav1.DeleteOptions{}))
}

// plant creates a Service that already has an address.
func (w *world) plant(s *corev1.Service, ip string) *corev1.Service {
	services := w.Client.CoreV1().Services(s.Namespace)
	_, err := services.Create(w.Context(), s, metav1.CreateOptions{})
	must(w, err)
	testenv.Eventually(w, "a status is written", func() bool {
		s, err = services.Get(w.Context(), s.Name, metav1.GetOptions{})
		must(w, err)
		assign(s, ip)
		written, err := services.UpdateStatus(w.Context(), s, metav1.UpdateOptions{})
		if err == nil {
			s = written
		}
		return err == nil
	})
	return s
}

// service returns nil if the endpoint has none.
func (w *world) service(e endpoint) *corev1.Service {
	s, err := w.Client.CoreV1().Services(e.lease.Namespace()).Get(w.Context(), e.serviceName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	must(w, err)
	return s
}

// await returns the endpoint's Service once it has an address, and nothing left to do.
func (w *world) await(e endpoint) (s *corev1.Service) {
	w.Helper()
	testenv.Eventually(w, e.serviceName()+" has settled", func() bool {
		s = w.service(e)
		return s != nil && address(s) != "" && s.Annotations[annotationJoining] == ""
	})
	return s
}

func (w *world) awaitGone(e endpoint) {
	w.Helper()
	testenv.Eventually(w, e.serviceName()+" is gone", func() bool { return w.service(e) == nil })
}
