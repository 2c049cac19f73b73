package main

import (
	"context"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/requeue/requeuetest"
)

// docs/requeuetest.md shows this test.
func TestReconcilerConverges(t *testing.T) {
	restConfig := controlplane.Shared(t).Admin
	requeuetest.Sweep(t, requeuetest.Config{Setup: func(t testing.TB, wrap requeuetest.Wrapper) requeuetest.World {
		cfg := rest.CopyConfig(restConfig) // of envtest, for one
		cfg.Wrap(wrap)
		c, err := client.New(cfg, client.Options{})
		cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "test-"}}
		if err != nil {
			t.Fatal(err)
		} else if err := c.Create(t.Context(), cm); err != nil {
			t.Fatal(err)
		}
		r, key := &checksumReconciler{c}, client.ObjectKeyFromObject(cm)
		return requeuetest.World{
			Reconcile: requeuetest.ForKeys(r.Reconcile, ctrl.Request{NamespacedName: key}),
			Check: func(ctx context.Context) error {
				if err := c.Get(ctx, key, cm); err != nil || cm.Annotations[checksumAnnotation] != "" {
					return err
				}
				return fmt.Errorf("the annotations are %v", cm.Annotations)
			},
		}
	}})
}
