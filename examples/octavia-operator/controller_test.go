package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"pgregory.net/rapid"

	"github.com/keelson/keelson/examples/internal/balancer"
	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/process"
	"github.com/keelson/keelson/lbwait/lbwaittest"
)

const (
	ready, notReady = corev1.ConditionTrue, corev1.ConditionUnknown

	plainPort = "80/TCP [] ROUND_ROBIN TCP [10.0.0.11]"
)

func TestLifeOfAService(t *testing.T) {
	f := newFixture(t)
	f.setNode("a", "10.0.0.11", ready)
	f.setNode("b", "10.0.0.12", notReady)
	f.create("other", func(s *corev1.Service) { s.Spec.LoadBalancerClass = ptr.To("example.com/other") })
	f.create("classless", func(s *corev1.Service) { s.Spec.LoadBalancerClass = nil })
	f.create("web")
	f.start()
	f.awaitServing("web", plainPort)
	f.awaitEvent("web Normal Ready")
	address := f.get("web").Status.LoadBalancer.Ingress[0].IP
	if lbs, _ := f.inCloud(""); len(lbs) != 1 || f.octavia.Writes() != 5 || !slices.Equal(f.get("web").Finalizers, []string{f.options.class}) {
		t.Fatalf("%d load balancers after %d writes, and the finalizers %q", len(lbs), f.octavia.Writes(), f.get("web").Finalizers)
	}

	f.setNode("b", "10.0.0.12", ready)
	f.edit("web", func(s *corev1.Service) {
		s.Spec.Ports = []corev1.ServicePort{{Name: "tcp", Port: 53}, {Name: "udp", Port: 54, Protocol: corev1.ProtocolUDP}}
		s.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24", "2001:db8::/32", "10.0.0.0/8"}
	})
	const ranges = " [10.0.0.0/8 192.0.2.0/24] ROUND_ROBIN "
	f.awaitServing("web", "53/TCP"+ranges+"TCP [10.0.0.11 10.0.0.12]", "54/UDP"+ranges+"UDP-CONNECT [10.0.0.11 10.0.0.12]")
	f.setNode("a", "10.0.0.11", notReady)
	f.awaitServing("web", "53/TCP"+ranges+"TCP [10.0.0.12]", "54/UDP"+ranges+"UDP-CONNECT [10.0.0.12]")
	if now := f.get("web").Status.LoadBalancer.Ingress[0].IP; now != address || strings.Contains(f.events.String(), "Warning") {
		t.Errorf("%s became %s, with the Events:\n%s", address, now, f.events.String())
	}

	f.delete("web")
	f.awaitReleased("web")
	f.awaitEvent("web Normal Deleted")
}

func TestMembersStayWhileNoNodeIsReady(t *testing.T) {
	f := newFixture(t)
	f.setNode("a", "10.0.0.11", ready)
	f.create("web")
	first := f.start()
	f.awaitServing("web", plainPort)
	must(t, first.Stop())

	f.setNode("a", "10.0.0.11", notReady)
	f.edit("web", func(s *corev1.Service) {
		s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Name: "tls", Port: 443})
	})
	f.start()
	f.awaitServing("web", plainPort, "443/TCP [] ROUND_ROBIN TCP [10.0.0.11]")
}

func TestWhatAServiceLeavesIsCollectedAndNothingElse(t *testing.T) {
	f := newFixture(t)
	f.setNode("a", "10.0.0.11", ready)
	first := f.start()
	for _, name := range []string{"forced", "retyped", "kept"} {
		f.create(name)
		f.awaitServing(name, plainPort)
	}
	must(t, first.Stop())
	for _, owner := range []string{f.options.class + "/another-cluster", "octavia-lb"} {
		mark, err := fipalloc.Mark{Owner: owner, Key: "default/theirs"}.Encode()
		must(t, err)
		must(t, loadbalancers.Create(t.Context(), f.env.api, loadbalancers.CreateOpts{Description: mark, ProjectID: "project"}).Err)
		_, err = f.neutron.Create(t.Context(), fipalloc.CreateRequest{Owner: owner, Key: "default/theirs"})
		must(t, err)
	}
	f.edit("forced", func(s *corev1.Service) { s.Finalizers = nil })
	f.delete("forced")
	f.edit("retyped", func(s *corev1.Service) { s.Spec.Type, s.Spec.LoadBalancerClass = corev1.ServiceTypeNodePort, nil })

	f.start()
	f.awaitReleased("forced")
	f.awaitReleased("retyped")
	f.awaitServing("kept", plainPort)
	if lbs, ips := f.inCloud("theirs"); len(lbs) != 2 || len(ips) != 2 {
		t.Errorf("others have %d load balancers and %d addresses left", len(lbs), len(ips))
	}
}

func TestNothingIsDeletedOnTheWordOfTheCache(t *testing.T) {
	f := newFixture(t)
	f.setNode("a", "10.0.0.11", ready)
	f.create("web")
	first := f.start()
	f.awaitServing("web", plainPort)
	must(t, first.Stop())

	empty, err := newController(f.options, f.env) // Its informers never run.
	must(t, err)
	if _, err := empty.reconcile(t.Context(), f.get("web").Namespace+"/web"); err == nil || f.serving("web") == nil {
		t.Errorf("got %v, and it serves %q", err, f.serving("web"))
	}
}

func TestWhatCannotBeServedIsRefusedWithAnEvent(t *testing.T) {
	f := newFixture(t)
	f.start()
	for want, edit := range map[string]func(*corev1.ServiceSpec){
		"loadBalancerIP":    func(s *corev1.ServiceSpec) { s.LoadBalancerIP = "203.0.113.9" },
		"only TCP and UDP":  func(s *corev1.ServiceSpec) { s.Ports[0].Protocol = corev1.ProtocolSCTP },
		"has no node port":  func(s *corev1.ServiceSpec) { s.AllocateLoadBalancerNodePorts = new(bool) },
		"has no range of t": func(s *corev1.ServiceSpec) { s.LoadBalancerSourceRanges = []string{"2001:db8::/32"} },
	} {
		f.create(fmt.Sprint("s", len(f.events.String())), func(s *corev1.Service) { edit(&s.Spec) })
		f.awaitEvent(want)
	}
	if n := f.octavia.Writes(); n != 0 {
		t.Errorf("%d writes", n)
	}
}

func TestOVN(t *testing.T) {
	f := newFixture(t)
	f.options.backend, f.env.memberSubnet = &balancer.Flags{Provider: "ovn"}, "nodes"
	f.setNode("a", "172.16.0.11", ready)
	f.create("web")
	f.create("restricted", func(s *corev1.Service) { s.Spec.LoadBalancerSourceRanges = []string{"10.0.0.0/8"} })
	f.start()
	f.awaitServing("web", "80/TCP [] SOURCE_IP_PORT TCP [172.16.0.11]")
	f.awaitEvent("restricted Warning SyncFailed the provider ovn cannot restrict")
}

func TestFailuresInOctaviaAreRepaired(t *testing.T) {
	f := newFixture(t)
	f.setNode("a", "10.0.0.11", ready)
	f.octavia.BreakNext()
	f.create("web")
	f.start()
	f.awaitEvent("web Warning Replacing")
	f.awaitServing("web", plainPort)

	for range 4 {
		f.octavia.BreakNext()
	}
	f.setNode("b", "10.0.0.12", ready)
	f.awaitServing("web", "80/TCP [] ROUND_ROBIN TCP [10.0.0.11 10.0.0.12]")

	f.octavia.BreakNext()
	f.delete("web")
	f.awaitReleased("web")
}

// An altering Octavia changes the fake's replies, or gives its own.
type altering struct {
	*lbwaittest.Octavia
	refuse func(*http.Request) bool
	edit   *strings.Replacer
}

func (a altering) RoundTrip(r *http.Request) (*http.Response, error) {
	fake, w := httptest.NewRecorder(), httptest.NewRecorder()
	if a.refuse(r) {
		http.Error(fake, `{"faultstring": "Quota has been met"}`, http.StatusForbidden)
	} else {
		a.ServeHTTP(fake, r)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(fake.Code)
	w.Body.WriteString(a.edit.Replace(fake.Body.String()))
	reply := w.Result()
	reply.Request = r
	return reply, nil
}

func TestPortThatIsRefusedHoldsUpNoOther(t *testing.T) {
	f := newFixture(t)
	var full atomic.Bool
	f.env.api.HTTPClient.Transport = altering{f.octavia, func(r *http.Request) bool {
		return full.Load() && r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/listeners")
	}, strings.NewReplacer()}
	f.setNode("a", "10.0.0.11", ready)
	f.create("web")
	f.start()
	f.awaitServing("web", plainPort)
	full.Store(true)
	f.edit("web", func(s *corev1.Service) {
		s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Name: "tls", Port: 443})
	})
	f.awaitEvent("Quota has been met")
	f.setNode("b", "10.0.0.12", ready)
	f.setNode("a", "10.0.0.11", notReady)
	f.awaitServing("web", "80/TCP [] ROUND_ROBIN TCP [10.0.0.12]")
}

func TestDeletionThatFailsOrHangsIsReported(t *testing.T) {
	f := newFixture(t)
	f.env.api.HTTPClient.Transport = altering{f.octavia, func(*http.Request) bool { return false },
		strings.NewReplacer(`"PENDING_DELETE"`, `"PENDING_DELETE", "updated_at": "2020-01-01T00:00:00"`)}
	f.setNode("a", "10.0.0.11", ready)
	f.start()
	for _, name := range []string{"hangs", "fails"} {
		f.create(name)
		f.awaitServing(name, plainPort)
	}
	lbs, _ := f.inCloud("hangs")
	f.octavia.Hold(lbs[0].ID)
	f.delete("hangs")
	f.awaitEvent("PENDING_DELETE for over 15m")
	for range 100 {
		f.octavia.BreakNext()
	}
	f.delete("fails")
	f.awaitEvent("it did not last")
}

func TestWithoutAnExternalNetworkNoFloatingIPsAreNeeded(t *testing.T) {
	f := newFixture(t)
	f.env.externalNetwork = ""
	f.neutron.Fail(fipalloc.ErrForbidden)
	f.create("web")
	f.start()
	f.awaitEvent("web Normal Ready The load balancer serves at 10.0.0.1")
	f.delete("web")
	f.await("it is gone", func() bool { return f.get("web") == nil })
}

func TestLoadBalancerThatStaysPendingHoldsNoWorker(t *testing.T) {
	f := newFixture(t)
	f.options.workers = 1
	f.setNode("a", "10.0.0.11", ready)
	f.create("slow")
	f.start()
	f.awaitServing("slow", plainPort)
	lbs, _ := f.inCloud("slow")
	release := f.octavia.Hold(lbs[0].ID)
	f.setNode("b", "10.0.0.12", ready)
	f.await("it is pending", func() bool { return f.serving("slow") == nil })

	const both = "80/TCP [] ROUND_ROBIN TCP [10.0.0.11 10.0.0.12]"
	f.create("quick")
	f.awaitServing("quick", both)
	release()
	f.awaitServing("slow", both)
}

func TestAnyHistoryEndsWithOneLoadBalancerForEachService(t *testing.T) {
	actions := rapid.SliceOfN(rapid.SampledFrom([]string{"toggle", "toggle", "toggle", "node", "restart", "lose", "late", "break", "refuse", "outage"}), 30, 30)
	for seed := range 3 {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			f := newFixture(t)
			f.options.resync = ptr.To(time.Second)
			f.setNode("a", "10.0.0.11", ready)
			running, wanted := f.start(), map[string]bool{}
			for i, action := range actions.Example(seed) {
				switch name := fmt.Sprint("s", i%4); action {
				case "toggle":
					if wanted[name] = f.get(name) == nil; wanted[name] {
						f.create(name)
					} else if err := f.services.Delete(t.Context(), name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
						must(t, err) // One that was terminating may have gone since.
					}
				case "node":
					f.setNode("b", "10.0.0.12", []corev1.ConditionStatus{ready, notReady}[i%2])
				case "restart":
					_ = running.Stop()
					running = f.start()
				case "lose":
					f.octavia.LoseReply()
				case "late":
					f.octavia.CommitLate(300 * time.Millisecond)
				case "break":
					f.octavia.BreakNext()
				case "refuse":
					f.neutron.FailNext(nil)
				case "outage":
					f.octavia.Fail(http.StatusBadGateway)
				}
				time.Sleep(25 * time.Millisecond) // Not to wait for anything: it lets the next action land in the middle of some work.
				f.octavia.Fail(0)
			}
			f.setNode("b", "10.0.0.12", notReady)
			for name, wanted := range wanted {
				if wanted {
					f.awaitServing(name, plainPort)
					f.delete(name)
				}
				f.awaitReleased(name)
			}
		})
	}
}

func TestManifestsAreValid(t *testing.T) {
	objects := controlplane.Manifests(t, "deploy")
	controlplane.Shared(t).DryRun(t, objects)
	process.Run(t, apptest.Command(t, name, apptest.Container(t, objects).Args...), 2).Says("--cluster-name is required")
}

func TestBadFlagsAreNamed(t *testing.T) {
	for flags, want := range map[string]string{
		"--cluster-name a_b": "--cluster-name",
		"--class octavia":    "--class",
		"--class " + strings.Repeat("a", 60) + "/" + strings.Repeat("b", 60): "together",
		"--subnet=":                              "--subnet is required",
		"--workers 0":                            "--workers",
		"--algorithm random":                     "--algorithm",
		"--provider OVN --algorithm round-robin": "only the algorithm",
		"again":                                  "unexpected argument",
	} {
		process.Run(t, apptest.Command(t, name, strings.Fields("--cluster-name Prod --subnet private "+flags)...), 2).Says(want)
	}
}
