package main

import (
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/reaper"
	"github.com/keelson/keelson/examples/internal/reaper/reapertest"
	"github.com/keelson/keelson/internal/testing/crds"
	"github.com/keelson/keelson/internal/testing/fakechain"
)

// fields are a JSON object.
type fields = map[string]any

func (r *rig) id(dseq int) akash.LeaseID {
	return akash.LeaseID{Owner: tenant, DSeq: uint64(dseq), GSeq: 1, OSeq: 1, Provider: r.provider}
}

// lease puts a lease on the chain, and deploys it.
func (r *rig) lease(dseq int, lease fakechain.Lease) akash.LeaseID {
	r.Helper()
	r.node.Put(fakechain.ID(r.id(dseq)), lease)
	return r.deploy(r.id(dseq))
}

// deploy creates what a provider does, with a pod that holds two GPUs.
func (r *rig) deploy(id akash.LeaseID) akash.LeaseID {
	r.Helper()
	r.create(id, reaper.Kinds...)
	_, err := r.plane.Client.CoreV1().Pods(id.Namespace()).Create(r.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Name: "web", Image: "web", Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("2")}},
		}}},
	}, metav1.CreateOptions{})
	r.must(err)
	return id
}

func (r *rig) create(id akash.LeaseID, kinds ...reaper.Kind) {
	r.Helper()
	for _, kind := range kinds {
		u := &unstructured.Unstructured{Object: fields{"apiVersion": "v1", "kind": string(kind)}}
		u.SetName(nameOf(id, kind))
		labels := id.Labels()
		if kind == reaper.Namespace {
			labels[akash.LabelNamespace] = id.Namespace()
		} else {
			u.SetAPIVersion(crds.Manifest.GroupVersion().String())
			u.Object["spec"] = specOf(id, kind)
		}
		u.SetLabels(labels)
		_, err := r.resource(kind).Create(r.Context(), u, metav1.CreateOptions{})
		r.must(err)
	}
}

func nameOf(id akash.LeaseID, kind reaper.Kind) string {
	return reapertest.Objects(id)[slices.Index(reaper.Kinds, kind)].Name
}

func specOf(id akash.LeaseID, kind reaper.Kind) fields {
	spec := fields{"owner": id.Owner, "dseq": int64(id.DSeq), "gseq": int64(id.GSeq), "oseq": int64(id.OSeq), "provider": id.Provider}
	if kind == reaper.Host {
		return spec
	}
	spec["dseq"] = fmt.Sprint(id.DSeq)
	return fields{"lease_id": spec}
}

func (r *rig) resource(kind reaper.Kind) dynamic.ResourceInterface {
	if kind == reaper.Namespace {
		return r.admin.Resource(corev1.SchemeGroupVersion.WithResource("namespaces"))
	}
	return r.admin.Resource(crds.Manifest.GroupVersion().WithResource(plurals[kind])).Namespace(r.namespace)
}

// patch may be called from a server's goroutine.
func (r *rig) patch(kind reaper.Kind, name string, patch fields) {
	body, err := json.Marshal(patch)
	if err == nil {
		_, err = r.resource(kind).Patch(r.Context(), name, types.MergePatchType, body, metav1.PatchOptions{})
	}
	if err != nil {
		r.Error(err)
	}
}

// migrate hands a hostname or an IP to another lease, as a provider does.
func (r *rig) migrate(kind reaper.Kind, from, to akash.LeaseID) {
	r.patch(kind, nameOf(from, kind), fields{"metadata": fields{"labels": to.Labels()}, "spec": specOf(to, kind)})
}

// held returns the kinds of which the lease's object exists, and is not being deleted.
func (r *rig) held(id akash.LeaseID) (kinds []reaper.Kind) {
	r.Helper()
	for _, kind := range reaper.Kinds {
		u, err := r.resource(kind).Get(r.Context(), nameOf(id, kind), metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		if r.must(err); u.GetDeletionTimestamp() == nil {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

func (r *rig) holds(id akash.LeaseID, want ...reaper.Kind) {
	r.Helper()
	if got := r.held(id); !slices.Equal(got, want) {
		r.Errorf("lease %d/%d/%d holds %v, want %v", id.DSeq, id.GSeq, id.OSeq, got, want)
	}
}

func (r *rig) intact(ids ...akash.LeaseID) {
	r.Helper()
	for _, id := range ids {
		r.holds(id, reaper.Kinds...)
	}
}

func (r *rig) gone(ids ...akash.LeaseID) {
	r.Helper()
	for _, id := range ids {
		r.holds(id)
	}
}

// finalize lets a terminating namespace go without the controller's wait of five seconds.
func (r *rig) finalize(id akash.LeaseID) {
	r.Helper()
	core := r.plane.Client.CoreV1()
	r.must(core.Pods(id.Namespace()).DeleteCollection(r.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	ns, err := core.Namespaces().Get(r.Context(), id.Namespace(), metav1.GetOptions{})
	r.must(err)
	ns.Spec.Finalizers = nil
	_, err = core.Namespaces().Finalize(r.Context(), ns, metav1.UpdateOptions{})
	r.must(err)
}
