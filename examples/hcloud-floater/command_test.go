package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"

	"github.com/keelson/keelson/internal/fakehcloud"
	"github.com/keelson/keelson/internal/testenv"
)

func TestImageSwap(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "strict")
	both := map[string]string{"team": "web", "tier": "edge"}
	served, ignored, unselected := w.AddIP("198.51.100.1", both), w.AddIP("198.51.100.2", both), w.AddIP("198.51.100.3", map[string]string{"tier": "edge"})
	w.service("web", "198.51.100.1", "198.51.100.3")
	w.pods("web", nodeA, nodeB, nodeC)
	w.service("ignored", "198.51.100.2")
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
	w.says(r, "would attach 203.0.113.10 to node-b")
	if w.syncs(); r.writes.Load() != 0 || strings.Count(r.Output(), "would attach") != 1 || strings.Contains(r.Output(), "[events]") {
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
	w.says(w.start(), "resources: [pods], verbs: [list, watch]")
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
		testenv.Receive(t, "its exit", r.Exited())
		if r.ExitCode() != c.status || !strings.Contains(r.Output(), c.text) {
			t.Errorf("%s: exit status %d", c.args, r.ExitCode())
		}
	}
}

// manifests returns the objects of deploy/, moved to this world's namespace.
func (w *world) manifests() (objects []*unstructured.Unstructured) {
	var kustomization struct{ Resources []string }
	text, err := os.ReadFile("deploy/kustomization.yaml")
	w.must(nil, errors.Join(err, yaml.Unmarshal(text, &kustomization)))
	for _, file := range kustomization.Resources {
		text, err := os.ReadFile(filepath.Join("deploy", file))
		w.must(nil, err)
		decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(strings.ReplaceAll(string(text), "namespace: "+name, "namespace: "+w.ns)))
		for {
			object := &unstructured.Unstructured{}
			if err := decoder.Decode(object); errors.Is(err, io.EOF) {
				break
			} else if w.must(nil, err); object.GetKind() != "" {
				objects = append(objects, object)
			}
		}
	}
	return objects
}

// grantManifests gives the account those rules of deploy/ whose first resource is kept.
func (w *world) grantManifests(keep func(resource string) bool) {
	for _, object := range w.manifests() {
		if strings.HasSuffix(object.GetKind(), "Role") {
			var role rbacv1.Role
			w.must(nil, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &role))
			w.account.Grant(w.tb, role.Namespace, slices.DeleteFunc(role.Rules, func(r rbacv1.PolicyRule) bool { return !keep(r.Resources[0]) })...)
		}
	}
}

func TestManifestsAreAcceptedAndTheirArgumentsParse(t *testing.T) {
	t.Parallel()
	w := newBareWorld(t, "lenient")
	var deployment appsv1.Deployment
	for _, object := range w.manifests() {
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		w.must(dynamic.NewForConfigOrDie(w.plane.Admin).Resource(resource).Namespace(object.GetNamespace()).Create(t.Context(), object,
			metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}, FieldValidation: metav1.FieldValidationStrict}))
		if object.GetKind() == "Deployment" {
			w.must(nil, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &deployment))
		}
	}
	container := deployment.Spec.Template.Spec.Containers[0]
	dockerfile, err := os.ReadFile("Dockerfile")
	if w.must(nil, err); !strings.Contains(string(dockerfile), fmt.Sprintf("\nCMD %q\n", container.Command)) || container.Command[0] != "/main" {
		t.Errorf("the image does not run %v", container.Command)
	}
	if r := w.start(append(container.Args, "--version")...); r.ExitCode() != 0 {
		t.Errorf("exit status %d", r.ExitCode())
	}
}
