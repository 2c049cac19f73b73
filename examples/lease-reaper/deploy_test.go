package main

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/keelson/keelson/internal/controlplane"
)

// shipped returns the objects that a kustomization lists, and those of its bases.
func shipped(tb testing.TB, path string) (objects []*unstructured.Unstructured) {
	tb.Helper()
	if filepath.Ext(path) != ".yaml" {
		resources, _, _ := unstructured.NestedStringSlice(shipped(tb, filepath.Join(path, "kustomization.yaml"))[0].Object, "resources")
		for _, resource := range resources {
			objects = append(objects, shipped(tb, filepath.Join(path, resource))...)
		}
		return objects
	}
	text, err := os.ReadFile(path)
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(text)); err == nil; {
		object := new(unstructured.Unstructured)
		if err = decoder.Decode(object); err == nil {
			objects = append(objects, object)
		}
	}
	if !errors.Is(err, io.EOF) {
		tb.Fatalf("%s: %v", path, err)
	}
	return objects
}

// grantShipped gives an account the roles that the manifests bind to theirs, with
// one namespace standing for the two that they name.
func grantShipped(tb testing.TB, account *controlplane.Account, namespace string) {
	tb.Helper()
	objects := shipped(tb, "deploy/deployment")
	for _, object := range objects {
		var binding rbacv1.RoleBinding
		var role rbacv1.Role
		if !strings.HasSuffix(object.GetKind(), "Binding") {
			continue
		}
		err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &binding)
		i := slices.IndexFunc(objects, func(o *unstructured.Unstructured) bool {
			return o.GetKind() == binding.RoleRef.Kind && o.GetName() == binding.RoleRef.Name && o.GetNamespace() == binding.Namespace
		})
		ours := rbacv1.Subject{Kind: "ServiceAccount", Name: "lease-reaper", Namespace: "akash-services"}
		if err != nil || i < 0 || !slices.Equal(binding.Subjects, []rbacv1.Subject{ours}) {
			tb.Fatalf("%s binds the wrong role or account: %v", binding.Name, err)
		}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(objects[i].Object, &role); err != nil {
			tb.Fatal(err)
		}
		if binding.Namespace == "" {
			account.Grant(tb, "", role.Rules...)
		} else {
			account.Grant(tb, namespace, role.Rules...)
		}
	}
}

func TestTheServerAcceptsTheManifests(t *testing.T) {
	t.Parallel()
	r := newRig(t, "node", "v1beta5")
	for _, name := range []string{"akash-services", "lease"} {
		_, err := r.plane.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		if !apierrors.IsAlreadyExists(err) {
			r.must(err)
		}
	}
	for dir, last := range map[string]string{"deploy/deployment": "Deployment", "deploy/cronjob": "CronJob"} {
		objects := shipped(t, dir)
		if kind := objects[len(objects)-1].GetKind(); kind != last {
			t.Errorf("%s ends with a %s", dir, kind)
		}
		for _, object := range objects {
			resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
			if _, err := r.admin.Resource(resource).Namespace(object.GetNamespace()).Create(t.Context(), object,
				metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}, FieldValidation: metav1.FieldValidationStrict}); err != nil {
				t.Errorf("%s: %s: %v", dir, object.GetKind(), err)
			}
		}
	}
}

func TestTheShippedSettingsAreADryRun(t *testing.T) {
	t.Parallel()
	r := newRig(t, "node", "v1beta5")
	id := r.lease(1, closed)
	settings, err := os.ReadFile("deploy/base/settings.env")
	r.must(err)
	cmd := r.command("--once")
	for line := range strings.Lines(string(settings)) {
		if !strings.HasPrefix(line, "#") {
			cmd.Env = append(cmd.Env, strings.TrimSpace(line))
		}
	}
	execute(t, cmd, 0).says("Dry run: nothing was deleted. Add --apply to remove 1 lease.")
	r.intact(id)
}
