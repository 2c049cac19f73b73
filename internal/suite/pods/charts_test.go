//go:build pods

package pods

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/keelson/keelson/internal/testing/process"
)

// required has the values without which each chart does not install.
var required = map[string]string{
	"kubebuilder": "", "hcloud-floater": "", "ip-operator": "provider=" + provider,
	"lease-reaper": "provider=" + provider + ",node=http://node:26657", "octavia-operator": "cloud=a,clusterName=b,subnet=c",
}

func template(t *testing.T, status int, application string, flags ...string) *process.Result {
	t.Helper()
	return process.Run(t, exec.CommandContext(t.Context(), "helm", slices.Concat(
		[]string{"template", application, chart(application), "--namespace=ns", "--set", required[application]}, set(application), flags)...), status)
}

func TestGeneratedFilesAreCurrent(t *testing.T) {
	t.Parallel()
	copied := t.TempDir()
	if err := os.CopyFS(copied, os.DirFS("examples")); err != nil {
		t.Fatal(err)
	}
	process.Run(t, exec.CommandContext(t.Context(), "bash", filepath.Join(copied, "internal/chart/generate.sh")), 0)
	if err := fs.WalkDir(os.DirFS(copied), ".", func(name string, _ fs.DirEntry, err error) error {
		generated, _ := os.ReadFile(filepath.Join(copied, name)) // A directory gives nothing on both sides.
		if committed, _ := os.ReadFile(filepath.Join("examples", name)); !bytes.Equal(generated, committed) {
			t.Errorf(`examples/%s is out of date: run "make manifests"`, name)
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
}

func TestWrongValuesAreNamed(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ application, values, want string }{
		{"kubebuilder", "replica=3", "replica"},
		{"kubebuilder", "replicas=-1", "/replicas"},
		{"kubebuilder", "image.repository=", "set image.repository"},
		{"kubebuilder", "image.repository=team/operator:v1", "/image/repository"},
		{"kubebuilder", "image.tag=", "set image.tag or image.digest"},
		{"kubebuilder", "monitoring.alerts=true", "needs monitoring.podMonitor"},
		{"hcloud-floater", "token=secret", "token"},
		{"ip-operator", "provider=", "set provider"},
		{"ip-operator", "provider=cosmos1abc", "/provider"},
		{"lease-reaper", "apply=no", "/apply"},
		{"lease-reaper", "schedule=@hourly,monitoring.podMonitor=true", "a CronJob serves no metrics"},
		{"octavia-operator", "clusterName=", "set clusterName"},
	} {
		template(t, 1, test.application, "--set", test.values).Says(test.want)
	}
}

func TestCrashTakeoverCanBeTurnedOffWithItsPermission(t *testing.T) {
	t.Parallel()
	for application := range required {
		on, off := template(t, 0, application).Stdout, template(t, 0, application, "--set", "crashTakeover=false").Stdout
		for _, text := range []string{"_LEADER_ELECT_POD", "resources: [pods], verbs: [get, watch]"} {
			if !strings.Contains(on, text) || strings.Contains(off, text) {
				t.Errorf("%s: crashTakeover does not decide on %s", application, text)
			}
		}
	}
}

func TestReaperDeletesOnlyIfItsValueSaysSo(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{"envFrom[0].secretRef.name=any": `"false"`, "apply=true": `"true"`} {
		if text := template(t, 0, "lease-reaper", "--set", values).Stdout; !regexp.MustCompile(`LEASE_REAPER_APPLY\s+value: ` + want).MatchString(text) {
			t.Errorf("with %s:\n%s", values, text)
		}
	}
}

func TestAlertsAreThoseOfTheDocs(t *testing.T) {
	t.Parallel()
	type groups []struct {
		Rules []struct{ Alert, Expr, For string }
	}
	var want struct{ Groups groups }
	page, err := os.ReadFile("docs/metrics.md")
	if err == nil {
		err = yaml.Unmarshal(regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(page)[1], &want)
	}
	if err != nil || len(want.Groups) == 0 {
		t.Fatal(err, want)
	}
	for application := range required {
		text := template(t, 0, application, "--show-only=templates/monitoring.yaml", "--set", "monitoring.alerts=true,monitoring.selector=OURS").Stdout
		var got struct{ Spec struct{ Groups groups } }
		err := yaml.Unmarshal([]byte(strings.NewReplacer("{OURS}", "", "OURS,", "").Replace(text)), &got)
		if err != nil || !reflect.DeepEqual(got.Spec.Groups, want.Groups) || strings.Count(text, "OURS") != len(want.Groups[0].Rules) {
			t.Errorf("%s has these rules, and the error %v:\n%s", application, err, text)
		}
	}
}

func TestNodeSaysWhenUserNamespacesAreForbidden(t *testing.T) {
	t.Parallel()
	// The limit belongs to the new namespace, and so changes nothing outside it.
	process.Run(t, exec.CommandContext(t.Context(), "unshare", "--user", "--map-root-user", "sh", "-ec",
		"echo 0 >/proc/sys/user/max_user_namespaces; bash internal/testing/node/run.sh true"), 2).Says("user namespaces are forbidden here")
}
