package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/keelson/keelson/internal/termcheck"
)

// internal/e2e and examples/kubebuilder have the tests on a real server.

type expiredTerm struct{}

func (expiredTerm) Check() error { return errors.New("expired") }

func TestControllerStartsNothingInAnExpiredTerm(t *testing.T) {
	calls := 0
	c, err := controller.NewUnmanaged("name", controller.Options{
		SkipNameValidation: new(true),
		Reconciler: reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
			calls++
			return reconcile.Result{}, nil
		}),
	})
	if err != nil {
		t.Fatal(err)
	}
	guardReconciles(c)
	for _, ctx := range []context.Context{t.Context(), termcheck.With(t.Context(), expiredTerm{})} {
		if _, err := c.Reconcile(ctx, reconcile.Request{}); err != nil || calls != 1 {
			t.Errorf("%d calls: %v", calls, err)
		}
	}
	if got := describe(c); got != `the controller "name"` || len(queueGauges()) != 3 {
		t.Errorf("controller-runtime has changed: %s, with %d gauges", got, len(queueGauges()))
	}
}

func TestNewManagerNamesWhatIsWrong(t *testing.T) {
	setup := Config{Setup: func(manager.Manager) error { return nil }}
	for want, test := range map[string]struct {
		options manager.Options
		cfg     Config
	}{
		"Config.Setup":  {},
		"Name is requ":  {manager.Options{LeaderElection: true}, setup},
		"RenewDeadline": {manager.Options{LeaderElection: true, LeaderElectionID: "a", LeaderElectionNamespace: "b", RenewDeadline: new(14 * time.Second)}, setup},
	} {
		if _, err := NewManager(&rest.Config{Host: "127.0.0.1:1"}, test.options, test.cfg); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
