package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Nothing in this file knows of Keelson.

const (
	optInLabel         = "keelson.example/checksum"
	checksumAnnotation = "keelson.example/sha256"
)

// checksumReconciler annotates ConfigMaps with a checksum of their data.
type checksumReconciler struct{ client.Client }

func (r *checksumReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var cm corev1.ConfigMap
	if err := r.Get(ctx, req.NamespacedName, &cm); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	hash := sha256.New()
	if err := json.NewEncoder(hash).Encode(corev1.ConfigMap{Data: cm.Data, BinaryData: cm.BinaryData}); err != nil {
		return ctrl.Result{}, err
	}
	sum := fmt.Sprintf("%x", hash.Sum(nil))
	if cm.Annotations[checksumAnnotation] == sum {
		return ctrl.Result{}, nil
	}
	metav1.SetMetaDataAnnotation(&cm.ObjectMeta, checksumAnnotation, sum)
	return ctrl.Result{}, r.Update(ctx, &cm)
}

func (r *checksumReconciler) SetupWithManager(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(r)
}
