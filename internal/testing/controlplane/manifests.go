package controlplane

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
	"k8s.io/client-go/dynamic"
)

// Manifests returns the objects of a YAML file, or those that a directory's
// kustomization lists, with its bases'. It applies no transformer.
func Manifests(tb testing.TB, path string) (objects []*unstructured.Unstructured) {
	tb.Helper()
	if filepath.Ext(path) != ".yaml" {
		resources, _, _ := unstructured.NestedStringSlice(Manifests(tb, filepath.Join(path, "kustomization.yaml"))[0].Object, "resources")
		for _, resource := range resources {
			objects = append(objects, Manifests(tb, filepath.Join(path, resource))...)
		}
		return objects
	}
	text, err := os.ReadFile(path)
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(text)); err == nil; {
		object := new(unstructured.Unstructured)
		if err = decoder.Decode(object); err == nil && len(object.Object) > 0 { // A document may hold only comments.
			objects = append(objects, object)
		}
	}
	if !errors.Is(err, io.EOF) {
		tb.Fatalf("%s: %v", path, err)
	}
	return objects
}

// DryRun passes the objects through a strict server-side dry run, creating only
// the namespaces that they are in.
func (p *Plane) DryRun(tb testing.TB, objects []*unstructured.Unstructured) {
	tb.Helper()
	for _, object := range objects {
		var err error
		if name := object.GetNamespace(); name != "" {
			_, err = p.Client.CoreV1().Namespaces().Create(tb.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		}
		if err == nil || apierrors.IsAlreadyExists(err) {
			resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
			_, err = dynamic.NewForConfigOrDie(p.Admin).Resource(resource).Namespace(object.GetNamespace()).Create(tb.Context(), object,
				metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}, FieldValidation: metav1.FieldValidationStrict})
		}
		// The server looks for an existing one only after it has validated this one.
		if err != nil && !apierrors.IsAlreadyExists(err) {
			tb.Errorf("%s %s: %v", object.GetKind(), object.GetName(), err)
		}
	}
}

// GrantBound gives the account the roles that the objects bind to their own
// ServiceAccount, with one namespace standing for all that they name.
func (a *Account) GrantBound(tb testing.TB, objects []*unstructured.Unstructured, namespace string) {
	tb.Helper()
	find := func(kind, namespace, name string) *unstructured.Unstructured {
		i := slices.IndexFunc(objects, func(o *unstructured.Unstructured) bool {
			return o.GetKind() == kind && o.GetNamespace() == namespace && o.GetName() == name
		})
		if i < 0 {
			tb.Fatalf("the manifests lack the %s %s/%s", kind, namespace, name)
		}
		return objects[i]
	}
	for _, object := range objects {
		if !strings.HasSuffix(object.GetKind(), "Binding") {
			continue
		}
		var binding rbacv1.RoleBinding
		var role rbacv1.Role
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &binding); err != nil || len(binding.Subjects) != 1 {
			tb.Fatalf("%s has the subjects %v: %v", object.GetName(), binding.Subjects, err)
		}
		find(binding.Subjects[0].Kind, binding.Subjects[0].Namespace, binding.Subjects[0].Name)
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(find(binding.RoleRef.Kind, binding.Namespace, binding.RoleRef.Name).Object, &role); err != nil {
			tb.Fatal(err)
		}
		if binding.Namespace == "" {
			a.Grant(tb, "", role.Rules...)
		} else {
			a.Grant(tb, namespace, role.Rules...)
		}
	}
}
