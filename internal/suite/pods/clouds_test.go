//go:build pods

package pods

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/testing/fakehcloud"
	"github.com/keelson/keelson/internal/testing/node"
	"github.com/keelson/keelson/lbwait/lbwaittest"
)

func TestHcloudFloaterChart(t *testing.T) {
	t.Parallel()
	s, cloud := newSpace(t, ""), fakehcloud.New(fakehcloud.Variants["strict"])
	cloud.AddServer(node.Name, "fsn1")
	var ips []int64
	for round := range 4 {
		ips = append(ips, cloud.AddIP(fmt.Sprint("203.0.113.", round), nil))
	}
	s.kubectl("create", "secret", "generic", "hetzner", "--from-literal=api-token="+fakehcloud.Token)
	s.install("hcloud-floater", "tokenSecret.name=hetzner", "tokenSecret.key=api-token",
		"extraArgs={--hcloud-endpoint="+node.Serve(t, cloud)+"/v1}",
	).exercise(func(round int) {
		name := fmt.Sprint("web-", round)
		s.apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s},
			spec: {type: LoadBalancer, selector: {app.kubernetes.io/name: hcloud-floater}, ports: [{port: 80}]}}`, name))
		s.kubectl("patch", "service", name, "--subresource=status", // as MetalLB would
			fmt.Sprintf(`--patch={"status":{"loadBalancer":{"ingress":[{"ip":"203.0.113.%d"}]}}}`, round))
		s.await("the address is on the node", func() bool { return cloud.Holder(ips[round]) == node.Name })
	})
}

func TestOctaviaOperatorChart(t *testing.T) {
	t.Parallel()
	s, octavia := newSpace(t, ""), &lbwaittest.Octavia{Takes: 10 * time.Millisecond}
	url := node.Serve(t, openStack(octavia))
	s.kubectl("create", "secret", "generic", "octavia-operator", fmt.Sprintf(`--from-literal=clouds.yaml=clouds: {test: {auth: {auth_url: "%s/v3",
		username: user, password: secret, project_name: project, user_domain_name: default, project_domain_name: default}}}`, url))
	r := s.install("octavia-operator", "cloud=test", "clusterName=test", "subnet=private", "shards=true", "extraArgs={--poll-interval=100ms}")
	services := 0
	works := func(int) {
		services++
		name := fmt.Sprint("web-", services)
		s.apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s},
			spec: {type: LoadBalancer, loadBalancerClass: keelson/octavia, ports: [{port: 80}]}}`, name))
		s.await("the Service has an address", func() bool {
			service, err := s.Client.CoreV1().Services(s.namespace).Get(t.Context(), name, metav1.GetOptions{})
			return err == nil && len(service.Status.LoadBalancer.Ingress) == 1
		})
		listed := httptest.NewRecorder()
		octavia.ServeHTTP(listed, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/v2.0/lbaas/loadbalancers", nil))
		if n := strings.Count(listed.Body.String(), "keelson.v1:"); n != services {
			t.Errorf("%d load balancers for %d Services", n, services)
		}
	}

	s.await("under shards, each replica has served a Service", func() bool {
		works(0)
		return !slices.ContainsFunc(s.pods(), func(pod corev1.Pod) bool { return !strings.Contains(s.log(pod.Name), "changing a load balancer") })
	})
	r.upgrade("--set", "shards=false")
	r.exercise(works)
}

// openStack puts octavia behind a login, beside a Neutron with one subnet and no floating IPs.
func openStack(octavia http.Handler) http.Handler {
	mux := http.NewServeMux()
	reply := func(pattern, body string) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) })
	}
	reply("GET /{$}", `{"versions": [{"id": "v2.0", "status": "CURRENT"}]}`)
	reply("GET /v2.0/subnets", `{"subnets": [{"id": "subnet", "name": "private", "ip_version": 4}]}`)
	reply("GET /v2.0/floatingips", `{"floatingips": []}`)
	mux.Handle("/v2.0/lbaas/", octavia)
	mux.HandleFunc("POST /v3/auth/tokens", func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); !strings.Contains(string(body), `"password":"secret"`) {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.Header().Set("X-Subject-Token", "token")
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, `{"token": {"project": {"id": "project"}, "catalog": [{"type": "network", %s}, {"type": "load-balancer", %[1]s}]}}`,
			fmt.Sprintf(`"endpoints": [{"interface": "public", "url": "http://%s/"}]`, r.Host))
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		mux.ServeHTTP(w, r)
	})
}
