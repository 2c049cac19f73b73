package apptest

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// Container returns the first container of the Deployment among some manifests.
func Container(tb testing.TB, objects []*unstructured.Unstructured) corev1.Container {
	tb.Helper()
	for _, object := range objects {
		if object.GetKind() == "Deployment" {
			var deployment appsv1.Deployment
			must(tb, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &deployment))
			return deployment.Spec.Template.Spec.Containers[0]
		}
	}
	tb.Fatal("the manifests have no Deployment")
	panic("unreachable")
}
