package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/fakehcloud"
)

var addressesGiven atomic.Uint32

// unsharedAddress returns one that no other world has. A replica without a
// selector sees the Services of them all.
func unsharedAddress() string {
	n := addressesGiven.Add(1)
	return fmt.Sprintf("198.18.%d.%d", n/256, n%256)
}

func TestImageSwap(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "strict")
	both := map[string]string{"team": "web", "tier": "edge"}
	first, second, third := unsharedAddress(), unsharedAddress(), unsharedAddress()
	served, ignored, unselected := w.AddIP(first, both), w.AddIP(second, both), w.AddIP(third, map[string]string{"tier": "edge"})
	w.service("web", first, third)
	w.pods("web", nodeA, nodeB, nodeC)
	w.service("ignored", second)
	w.patch("ignored", `{"metadata": {"labels": {"hcloud-ip-floater.cstl.dev/ignore": "true"}}}`)
	w.pods("ignored", nodeA)

	env := []string{"HCLOUD_IP_FLOATER_HCLOUD_TOKEN=" + fakehcloud.Token + "\n", "HCLOUD_IP_FLOATER_SYNC_INTERVAL=1", "HCLOUD_IP_FLOATER_METALLB_CONFIG_NAME=config"}
	args := []string{"-l", "Warning", "--floating-label-selector", "team=web", "--floating-label-selector=tier=edge", "--placement=legacy"}
	r := w.exec(env, args...)
	want := lowest([]string{nodeA, nodeB, nodeC}, w.ns+"/web")
	w.reaches(served, want)
	w.syncs()
	w.moved(served, want)
	w.moved(ignored)
	w.moved(unselected)

	r.Kill()
	w.exec(append(env, "HCLOUD_IP_FLOATER_SERVICE_LABEL_SELECTOR="), args...)
	w.reaches(ignored, nodeA)
}

func TestDryRunWithATokenFile(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "lenient")
	w.AddIP(ip10, nil)
	w.service("web", ip10)
	w.pods("web", nodeB)
	file := filepath.Join(t.TempDir(), "token")
	w.must(nil, os.WriteFile(file, []byte(fakehcloud.Token+"\r\n"), 0o600))
	r := w.start("--dry-run", "--hcloud-token=", "--hcloud-token-file", file, "--sync-interval=1s",
		"--leader-elect", "--leader-elect-namespace", w.ns) // It may not touch a Lease, so it would never lead.
	r.Says("would attach 203.0.113.10 to node-b")
	if w.syncs(); r.writes.Load() != 0 || r.Count("would attach") != 1 || strings.Contains(r.Output(), "[events]") {
		t.Error("it wrote, or repeated itself")
	}
}

func TestAMissingPermissionIsNamedAndAwaited(t *testing.T) {
	t.Parallel()
	w := newBareWorld(t, "lenient")
	w.account.Grant(t, "", reading("", "services"))
	ip := w.AddIP(ip10, nil)
	w.service("web", ip10)
	w.pods("web", nodeB)
	w.start().Says("resources: [pods], verbs: [list, watch]")
	w.account.Grant(t, "", reading("", "pods"))
	w.reaches(ip, nodeB)
}

func TestExits(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "strict")
	for _, c := range []struct {
		args   string
		status int
		text   string
	}{
		{"--help", 0, "Examples:"},
		{"--version", 0, "\n"},
		{"--hcloud-token=", 2, "no Hetzner token"},
		{"--hcloud-token=" + fakehcloud.Token[1:], 1, "the token was rejected"},
		{"--hcloud-token=é", 2, "--hcloud-token"},
		{"--hcloud-token-file=f", 2, "not both"},
		{"--hcloud-token= --hcloud-token-file=" + fakehcloud.Token, 2, "--hcloud-token-file: no such file"},
		{"--hcloud-endpoint=127.0.0.1", 2, "--hcloud-endpoint"},
		{"--floating-label-selector=((", 1, "--floating-label-selector"},
		{"--service-label-selector=((", 2, "--service-label-selector"},
		{"--node-selector=((", 2, "--node-selector"},
		{"--metallb-namespace=a/b", 2, "--metallb-namespace"},
		{"--sync-interval=0", 2, "--sync-interval"},
		{"--hcloud-timeout=2562047h", 2, "--hcloud-timeout must be at most"},
		{"--placement=random", 2, "--placement"},
		{fakehcloud.Token, 2, "only flags"},
	} {
		r := w.start(strings.Fields(c.args)...)
		if r.Wait() != c.status || !strings.Contains(r.Output(), c.text) {
			t.Errorf("%s: exit status %d", c.args, r.ExitCode())
		}
	}
}

// grantManifests gives the account the rules of deploy/, but for those that start
// with one of the resources.
func (w *world) grantManifests(without ...string) {
	for _, object := range controlplane.Manifests(w.tb, "deploy") {
		if strings.HasSuffix(object.GetKind(), "Role") {
			var role rbacv1.Role
			w.must(nil, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &role))
			if role.Namespace != "" {
				role.Namespace = w.ns
			}
			w.account.Grant(w.tb, role.Namespace, slices.DeleteFunc(role.Rules, func(r rbacv1.PolicyRule) bool { return slices.Contains(without, r.Resources[0]) })...)
		}
	}
}

func TestManifestsAreAcceptedAndTheirArgumentsParse(t *testing.T) {
	t.Parallel()
	w, objects := newBareWorld(t, "lenient"), controlplane.Manifests(t, "deploy")
	w.plane.DryRun(t, objects)
	container := apptest.Container(t, objects)
	dockerfile, err := os.ReadFile("Dockerfile")
	if w.must(nil, err); !strings.Contains(string(dockerfile), fmt.Sprintf("\nCMD %q\n", container.Command)) || container.Command[0] != "/main" {
		t.Errorf("the image does not run %v", container.Command)
	}
	if r := w.start(append(container.Args, "--version")...); r.ExitCode() != 0 {
		t.Errorf("exit status %d", r.ExitCode())
	}
}
