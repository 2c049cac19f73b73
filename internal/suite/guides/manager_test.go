package guides

import (
	"context"
	"database/sql"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/requeue/ctrlruntime"
)

type WidgetReconciler struct{ client.Client }

func (*WidgetReconciler) Reconcile(context.Context, ctrl.Request) (ctrl.Result, error) {
	return ctrl.Result{}, nil
}

func (r *WidgetReconciler) SetupWithManager(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(r)
}

func managerBefore(ctx context.Context, restConfig *rest.Config, options ctrl.Options) error {
	mgr, err := ctrl.NewManager(restConfig, options)
	if err != nil {
		return err
	}
	if err := (&WidgetReconciler{Client: mgr.GetClient()}).SetupWithManager(mgr); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func managerInOneLine(ctx context.Context, restConfig *rest.Config, options ctrl.Options) error {
	mgr, err := ctrlruntime.NewManager(restConfig, options, ctrlruntime.Config{})
	if err != nil {
		return err
	}
	if err := (&WidgetReconciler{Client: mgr.GetClient()}).SetupWithManager(mgr); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func managerAfter(ctx context.Context, restConfig *rest.Config, options ctrl.Options) error {
	mgr, err := ctrlruntime.NewManager(restConfig, options, ctrlruntime.Config{
		Setup: func(mgr ctrl.Manager) error {
			return (&WidgetReconciler{Client: mgr.GetClient()}).SetupWithManager(mgr)
		},
	})
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func managerWithBarrier(ctx context.Context, restConfig *rest.Config, options ctrl.Options, setup func(ctrl.Manager) error, db *sql.DB) error {
	deps, err := barrier.New(barrier.Config{
		Checks: map[string]func(context.Context) error{"database": db.PingContext},
	})
	if err != nil {
		return err
	}
	mgr, err := ctrlruntime.NewManager(restConfig, options, ctrlruntime.Config{Setup: setup, Barrier: deps})
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}
