// Package crds installs, for tests, the custom resources of Akash and MetalLB
// that the applications read.
//
// The definitions here are minimal. If KEELSON_UPSTREAM_CRDS names a directory,
// those of the projects themselves are taken from its *.yaml files instead.
package crds

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"

	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// The resources that [Install] knows, for use with a dynamic client too.
var (
	Manifest         = schema.GroupVersionResource{Group: "akash.network", Version: "v2beta2", Resource: "manifests"}
	ProviderHost     = schema.GroupVersionResource{Group: "akash.network", Version: "v2beta2", Resource: "providerhosts"}
	ProviderLeasedIP = schema.GroupVersionResource{Group: "akash.network", Version: "v2beta2", Resource: "providerleasedips"}
	IPAddressPool    = schema.GroupVersionResource{Group: "metallb.io", Version: "v1beta1", Resource: "ipaddresspools"}
	ServiceL2Status  = schema.GroupVersionResource{Group: "metallb.io", Version: "v1beta1", Resource: "servicel2statuses"}
)

const upstreamVariable = "KEELSON_UPSTREAM_CRDS"

//go:embed *.yaml
var minimal embed.FS

var definitions = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

// Install defines the resources that are not defined yet, and waits until all
// are served. They outlast the test. Each is served in the given version alone,
// so a copy of a variable above with another Version stands for an older release.
func Install(tb testing.TB, plane *controlplane.Plane, resources ...schema.GroupVersionResource) {
	tb.Helper()
	client := dynamic.NewForConfigOrDie(plane.Admin)
	for _, resource := range resources {
		crd, err := definition(resource)
		if err == nil {
			_, err = client.Resource(definitions).Create(tb.Context(), crd, metav1.CreateOptions{})
		}
		if err != nil && !apierrors.IsAlreadyExists(err) {
			tb.Fatalf("install %s: %v", resource.GroupResource(), err)
		}
	}
	for _, resource := range resources {
		testenv.Eventually(tb, resource.Resource+" are served", func() bool {
			_, err := client.Resource(resource).List(tb.Context(), metav1.ListOptions{Limit: 1})
			return err == nil && discovered(plane, resource)
		})
	}
}

// Remove deletes the resources' definitions with all their objects, and waits
// until they are gone.
func Remove(tb testing.TB, plane *controlplane.Plane, resources ...schema.GroupVersionResource) {
	tb.Helper()
	client := dynamic.NewForConfigOrDie(plane.Admin).Resource(definitions)
	for _, resource := range resources {
		name := resource.GroupResource().String()
		if err := client.Delete(tb.Context(), name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			tb.Fatal(err)
		}
		testenv.Eventually(tb, name+" is gone", func() bool {
			_, err := client.Get(tb.Context(), name, metav1.GetOptions{})
			return apierrors.IsNotFound(err) && !discovered(plane, resource)
		})
	}
}

func discovered(plane *controlplane.Plane, resource schema.GroupVersionResource) bool {
	list, err := plane.Client.Discovery().ServerResourcesForGroupVersion(resource.GroupVersion().String())
	return err == nil && slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource })
}

func definition(resource schema.GroupVersionResource) (*unstructured.Unstructured, error) {
	files, origin := fs.FS(minimal), "this package"
	if dir := os.Getenv(upstreamVariable); dir != "" {
		files, origin = os.DirFS(dir), upstreamVariable+"="+dir
	}
	names, err := fs.Glob(files, "*.yaml")
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		text, err := fs.ReadFile(files, name)
		if err != nil {
			return nil, err
		}
		for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(text)); ; {
			var crd unstructured.Unstructured
			if err := decoder.Decode(&crd.Object); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			if crd.GetName() == resource.GroupResource().String() {
				return &crd, serveOnly(&crd, resource.Version)
			}
		}
	}
	return nil, fmt.Errorf("no *.yaml file of %s defines it", origin)
}

// serveOnly keeps the named version, or else the first under that name.
func serveOnly(crd *unstructured.Unstructured, name string) error {
	versions, _, err := unstructured.NestedSlice(crd.Object, "spec", "versions")
	if err != nil {
		return err
	}
	var kept map[string]any
	for _, version := range versions {
		if version, ok := version.(map[string]any); ok && (kept == nil || version["name"] == name) {
			kept = version
		}
	}
	if kept == nil {
		return errors.New("the definition has no version")
	}
	kept["name"], kept["served"], kept["storage"] = name, true, true
	return unstructured.SetNestedSlice(crd.Object, []any{kept}, "spec", "versions")
}
