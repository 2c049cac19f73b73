package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/examples/internal/caches"
	"github.com/keelson/keelson/examples/internal/operator"
	"github.com/keelson/keelson/internal/testing/crds"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/requeue/requeuetest"
)

// read returns caches that are up to date.
func (w *world) read() view {
	v := view{cache.NewIndexer(cache.MetaNamespaceKeyFunc, claimIndexes), cache.NewIndexer(cache.MetaNamespaceKeyFunc, serviceIndexes)}
	claims, claimsErr := w.claims.List(w.Context(), metav1.ListOptions{})
	services, err := w.Client.CoreV1().Services("").List(w.Context(), metav1.ListOptions{})
	must(w, errors.Join(claimsErr, err))
	for _, c := range claims.Items {
		must(w, v.claims.Add(toClaim(provider)(&c)))
	}
	for _, s := range services.Items {
		must(w, v.services.Add(trimService(&s)))
	}
	return v
}

// swept starts from what prepare leaves, and must end with exactly the Services that it returns, at their addresses.
func (w *world) swept(prepare func() map[endpoint]string) requeuetest.Config {
	return requeuetest.Config{Timeout: testenv.Timeout, Setup: func(t testing.TB, wrap requeuetest.Wrapper) requeuetest.World {
		t.Cleanup(w.clear)
		want, config := prepare(), rest.CopyConfig(w.account)
		config.QPS = -1
		config.Wrap(wrap)
		a := &app{
			options: &options{provider: provider, pool: "default", manifestNamespace: "lease"}, log: testenv.Quiet, op: &operator.Operator{},
			kube: kubernetes.NewForConfigOrDie(config), dynamic: dynamic.NewForConfigOrDie(config),
		}
		a.served.Store(&crds.ProviderLeasedIP)
		var r *reconciler
		return requeuetest.World{
			StartTerm: func(context.Context) error {
				r = a.newReconciler(view{})
				return nil
			},
			Reconcile: func(ctx context.Context) error {
				w.metalLB.round(ctx, w.Client)
				r.view = w.read()
				return requeuetest.ForKeys(r.reconcile, r.allKeys()...)(ctx)
			},
			Check: func(context.Context) error {
				v := w.read()
				if have := caches.All[metav1.Object](v.services); len(have) != len(want)+1 { // The API server has one of its own.
					return fmt.Errorf("there are %d Services", len(have))
				}
				for e, ip := range want {
					if s := v.service(cache.MetaObjectToName(e.original())); s == nil || address(s) != ip || !maps.Equal(s.Annotations, e.original().Annotations) {
						return fmt.Errorf("the Service of %s, which should have %s, is %v", e.name, ip, s)
					}
				}
				return nil
			},
		}
	}}
}

func TestItConvergesWhereverItIsInterrupted(t *testing.T) {
	w := newIdleWorld(t, manifestAccount)
	from, to := w.lease(), w.lease()
	t.Run("a migration", func(t *testing.T) {
		requeuetest.Sweep(t, w.swept(func() map[endpoint]string {
			w.plant(web(from, "a", 80).original(), "192.0.2.9")
			w.declare(web(to, "a", 80))
			return map[endpoint]string{web(to, "a", 80): "192.0.2.9"}
		}))
	})
	t.Run("a swap", func(t *testing.T) {
		requeuetest.Sweep(t, w.swept(func() map[endpoint]string {
			w.plant(web(from, "a", 80).original(), "192.0.2.7")
			w.plant(web(to, "b", 80).original(), "192.0.2.9")
			w.declare(web(to, "a", 80), web(from, "b", 80))
			return map[endpoint]string{web(to, "a", 80): "192.0.2.7", web(from, "b", 80): "192.0.2.9"}
		}))
	})
}
