package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/pager"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/operator"
	"github.com/keelson/keelson/examples/internal/reaper"
)

const requestTimeout = 30 * time.Second

var plurals = map[reaper.Kind]string{
	reaper.Manifest: akash.Manifests, reaper.Host: akash.Hosts, reaper.LeasedIP: akash.LeasedIPs, reaper.Namespace: "namespaces",
}

// A cluster is a [reaper.Cluster] on a Kubernetes API server. It keeps no cache:
// every pass reads the server's current state.
type cluster struct {
	op        *operator.Operator
	core      typedcorev1.CoreV1Interface
	dynamic   dynamic.Interface
	namespace string
	// resources are as the latest List discovered them.
	resources map[reaper.Kind]dynamic.ResourceInterface
}

func newCluster(op *operator.Operator, namespace string) (c *cluster, err error) {
	config := op.FencedConfig()
	config.Timeout = requestTimeout
	c = &cluster{op: op, namespace: namespace, resources: map[reaper.Kind]dynamic.ResourceInterface{}}
	if c.core, err = typedcorev1.NewForConfig(config); err != nil {
		return nil, err
	}
	c.dynamic, err = dynamic.NewForConfig(config)
	return c, err
}

func (c *cluster) List(ctx context.Context) (inventory reaper.Inventory, err error) {
	for _, kind := range reaper.Kinds {
		resource, err := c.discover(ctx, kind)
		if errors.Is(err, akash.ErrNotServed) && kind != reaper.Manifest {
			// Only Manifests are required. Discover them again before skipping this
			// kind, in case all of discovery has begun to answer 404.
			if _, err = c.discover(ctx, reaper.Manifest); err == nil {
				continue
			}
		}
		if err == nil {
			c.resources[kind] = resource
			err = each(ctx, resource.List, metav1.ListOptions{}, func(u *unstructured.Unstructured) {
				inventory.Objects = append(inventory.Objects, describe(kind, u))
			})
		}
		if err != nil {
			c.denied(err, kind)
			return reaper.Inventory{}, fmt.Errorf("list %s: %w", plurals[kind], err)
		}
	}
	// A list in a misspelt namespace succeeds, and would hide three of the four kinds.
	if !slices.ContainsFunc(inventory.Objects, func(o reaper.Object) bool { return o.Kind == reaper.Namespace && o.Name == c.namespace }) {
		return reaper.Inventory{}, fmt.Errorf("the cluster has no namespace %q: see --manifest-namespace", c.namespace)
	}
	inventory.Usage, err = c.usage(ctx)
	return inventory, err
}

func (c *cluster) discover(ctx context.Context, kind reaper.Kind) (dynamic.ResourceInterface, error) {
	if kind == reaper.Namespace {
		return c.dynamic.Resource(schema.GroupVersionResource{Version: "v1", Resource: plurals[kind]}), nil
	}
	resource, err := akash.Discover(ctx, c.core.RESTClient(), plurals[kind])
	return c.dynamic.Resource(resource).Namespace(c.namespace), err
}

func (c *cluster) usage(ctx context.Context) (map[string]reaper.Usage, error) {
	usage := map[string]reaper.Usage{}
	unfinished := metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"}
	err := each(ctx, c.core.Pods("").List, unfinished, func(pod *corev1.Pod) {
		sum := usage[pod.Namespace]
		sum.Pods++
		for _, container := range pod.Spec.Containers {
			for name, limit := range container.Resources.Limits {
				if strings.Contains(string(name), "/gpu") { // nvidia.com/gpu, amd.com/gpu, nvidia.com/gpu.shared
					sum.GPUs += limit.Value()
				}
			}
		}
		usage[pod.Namespace] = sum
	})
	if c.op.Denied(err, operator.Rule{Resource: "pods", Verbs: "list"}, "GPUs are read from Manifests alone, and any namespace counts as a workload") {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("list pods: %w", err)
	}
	return usage, nil
}

// each visits a list page by page, so that only what visit keeps stays in memory.
func each[L, T runtime.Object](ctx context.Context, list func(context.Context, metav1.ListOptions) (L, error), options metav1.ListOptions, visit func(T)) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return list(ctx, options)
	})
	pages.PageBufferSize = 1
	return pages.EachListItem(ctx, options, func(item runtime.Object) error {
		typed, ok := item.(T)
		if !ok {
			return fmt.Errorf("the list holds a %T", item)
		}
		visit(typed)
		return nil
	})
}

func describe(kind reaper.Kind, u *unstructured.Unstructured) reaper.Object {
	o := reaper.Object{Kind: kind, Name: u.GetName(), UID: string(u.GetUID()), ResourceVersion: u.GetResourceVersion(), Labels: u.GetLabels()}
	o.HasFinalizers = len(u.GetFinalizers()) > 0
	if since := u.GetDeletionTimestamp(); since != nil {
		o.Deleting = since.Time
	}
	if kind != reaper.Namespace {
		o.Spec, o.SpecErr = akash.LeaseFromSpec(u)
	}
	field, _, _ := unstructured.NestedFieldNoCopy(u.Object, "spec", "group", "services")
	services, _ := field.([]any) // What is unreadable counts as none.
	for _, service := range services {
		if service, ok := service.(map[string]any); ok {
			count, _, _ := unstructured.NestedInt64(service, "count")
			units, _, _ := unstructured.NestedInt64(service, "resources", "gpu", "units")
			o.GPUs += count * units
		}
	}
	return o
}

func (c *cluster) Delete(ctx context.Context, o reaper.Object) error {
	uid := types.UID(o.UID)
	err := c.resources[o.Kind].Delete(ctx, o.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &uid, ResourceVersion: &o.ResourceVersion},
	})
	switch {
	case absent(err, o):
		return reaper.ErrGone
	case apierrors.IsConflict(err):
		// The change may be that the provider has just deleted it too.
		if now, err := c.resources[o.Kind].Get(ctx, o.Name, metav1.GetOptions{}); absent(err, o) ||
			err == nil && now.GetUID() == uid && now.GetDeletionTimestamp() != nil {
			return reaper.ErrGone
		}
		return reaper.ErrChanged
	case apierrors.IsInternalError(err) && strings.Contains(err.Error(), "failed calling webhook"): // Admission comes before any write.
		return fmt.Errorf("%w: %w", reaper.ErrRefused, err)
	case apierrors.IsForbidden(err):
		c.denied(err, o.Kind)
		return fmt.Errorf("%w: %w", reaper.ErrRefused, err)
	case apierrors.IsInvalid(err), apierrors.IsBadRequest(err), apierrors.IsUnauthorized(err):
		return fmt.Errorf("%w: %w", reaper.ErrRefused, err)
	}
	return err
}

func (c *cluster) Removed(ctx context.Context, o reaper.Object) (bool, error) {
	current, err := c.resources[o.Kind].Get(ctx, o.Name, metav1.GetOptions{})
	if absent(err, o) {
		return true, nil
	} else if err != nil {
		c.denied(err, o.Kind)
		return false, err
	}
	return string(current.GetUID()) != o.UID || current.GetDeletionTimestamp() != nil, nil
}

// absent tells a missing object from the 404 of a proxy, or of a version that is no longer served.
func absent(err error, o reaper.Object) bool {
	var status *apierrors.StatusError
	return errors.As(err, &status) && apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) &&
		status.ErrStatus.Details != nil && status.ErrStatus.Details.Name == o.Name
}

func (c *cluster) denied(err error, kind reaper.Kind) {
	rule := operator.Rule{Group: akash.Group, Resource: plurals[kind], Verbs: "get, list, delete"}
	if kind == reaper.Namespace {
		rule.Group = ""
	}
	c.op.Denied(err, rule, "leases cannot be removed")
}
