//go:build pods

package pods

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/keelson/keelson/internal/testing/process"
)

// The manifests' names are those of other tests' releases, so this test runs before them. It needs
// no pod to start.
func TestPlainManifestsMayUseTheirLeaseAndGiveWayToTheChart(t *testing.T) {
	page, err := os.ReadFile("docs/deploying.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "## Plain manifests")
	steps := regexp.MustCompile("(?s)```sh\n(.*?)```").FindStringSubmatch(section)[1]
	newSpace(t, "lease")
	newSpace(t, "metallb-system")

	for _, app := range []struct{ name, folder, namespace, deployment string }{
		{"hcloud-floater", "deploy", "hcloud-floater", "hcloud-floater"},
		{"ip-operator", "deploy", "akash-services", "operator-ip"},
		{"kubebuilder", "deploy", "keelson-example", "kubebuilder"},
		{"lease-reaper", "deploy/deployment", "akash-services", "lease-reaper"},
		{"octavia-operator", "deploy", "octavia-operator", "octavia-operator"},
	} {
		s := newSpace(t, app.namespace)
		process.Run(t, exec.CommandContext(t.Context(), "kubectl", "apply", "--kustomize", filepath.Join("examples", app.name, app.folder)), 0)
		s.await(app.name+" may update its Lease", func() bool {
			return s.command("kubectl", "auth", "can-i", "update", "leases/"+s.lease().Name,
				"--as=system:serviceaccount:"+app.namespace+":"+app.deployment).Run() == nil
		})

		values := filepath.Join(t.TempDir(), "values.yaml")
		s.must(os.WriteFile(values, []byte("replicas: 0\nimage: {repository: node.test/absent, tag: v1}\n"+
			strings.NewReplacer("=", ": ", ",", "\n").Replace(required[app.name])), 0o600))
		move := exec.CommandContext(t.Context(), "sh", "-euc", steps)
		move.Env = append(os.Environ(), "APPLICATION="+app.name, "NAMESPACE="+app.namespace, "DEPLOYMENT="+app.deployment, "VALUES="+values)
		process.Run(t, move, 0)
		if left := s.kubectl("get", "deployment", app.deployment, "--output=jsonpath={..envFrom}"); left != "" {
			t.Errorf("%s has kept %s", app.name, left)
		}
		s.helm("uninstall", app.name)
	}
}
