package akash

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// The provider's custom resources, which all live in the manifest namespace.
const (
	Group = "akash.network"

	Manifests = "manifests"
	Hosts     = "providerhosts"
	LeasedIPs = "providerleasedips"

	// ManifestNamespace is the provider's default.
	ManifestNamespace = "lease"
)

// versions are those whose schema is known, newest first.
var versions = []string{"v2beta2", "v2beta1"}

// ErrNotServed means that the API server answered, and has a resource in no known version.
var ErrNotServed = errors.New("not served")

// Discover asks the API server, afresh, for the newest known version in which
// it serves one of the resources above. The client is usually a clientset's
// Discovery().RESTClient(), and needs no permission.
func Discover(ctx context.Context, client rest.Interface, resource string) (schema.GroupVersionResource, error) {
	for _, version := range versions {
		var list metav1.APIResourceList
		body, err := client.Get().AbsPath("/apis", Group, version).SetHeader("Accept", "application/json").Do(ctx).Raw()
		if apierrors.IsNotFound(err) {
			continue
		}
		if err == nil {
			err = json.Unmarshal(body, &list)
		}
		if err != nil {
			return schema.GroupVersionResource{}, fmt.Errorf("discover %s/%s: %w", Group, version, err)
		}
		if slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == resource }) {
			return schema.GroupVersionResource{Group: Group, Version: version, Resource: resource}, nil
		}
	}
	return schema.GroupVersionResource{}, fmt.Errorf("%s.%s is %w as %s: install the provider's CRDs",
		resource, Group, ErrNotServed, strings.Join(versions, " or "))
}

// LeaseFromSpec reads the lease in the spec of a Manifest, a ProviderLeasedIP
// or a ProviderHost. The first two nest it under lease_id.
func LeaseFromSpec(object *unstructured.Unstructured) (LeaseID, error) {
	path := []string{"spec", "lease_id"}
	if object.GetKind() == "ProviderHost" {
		path = path[:1]
	}
	where := strings.Join(path, ".")
	var parts [5]string
	for i, name := range [...]string{"owner", "dseq", "gseq", "oseq", "provider"} {
		// A parent of the wrong type leaves the value nil too.
		value, _, _ := unstructured.NestedFieldNoCopy(object.Object, slices.Concat(path, []string{name})...)
		switch value := value.(type) {
		case string:
			parts[i] = value
		case int64:
			parts[i] = strconv.FormatInt(value, 10)
		default:
			return LeaseID{}, fmt.Errorf("%s: %s is missing, or neither text nor an integer", where, name)
		}
	}
	id, err := ParseLeaseID(parts[0], parts[1], parts[2], parts[3], parts[4])
	if err != nil {
		return LeaseID{}, fmt.Errorf("%s: %w", where, err)
	}
	return id, nil
}
