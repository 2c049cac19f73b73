package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/keelson/keelson/internal/termcheck"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/shard"
)

// internal/suite/e2e and examples/kubebuilder have the tests on a real server.

type expiredTerm struct{}

func (expiredTerm) Check() error { return errors.New("expired") }

func TestControllerStartsNothingInAnExpiredTerm(t *testing.T) {
	calls := 0
	c, err := controller.NewUnmanaged("name", controller.Options{
		SkipNameValidation: ptr.To(true),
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

func TestWatchedTypesAreFoundWithoutStartingASource(t *testing.T) {
	c, err := controller.NewUnmanaged("name", controller.Options{SkipNameValidation: ptr.To(true), Reconciler: reconcile.Func(nil)})
	if err != nil {
		t.Fatal(err)
	}
	want := []client.Object{
		&corev1.Pod{},
		&metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}},
		&unstructured.Unstructured{Object: map[string]any{"apiVersion": "example.com/v1", "kind": "Widget"}},
	}
	err = errors.Join(c.Watch(source.Func(nil)), c.Watch(source.Kind[client.Object](nil, &corev1.Node{}, nil)))
	for _, obj := range want {
		err = errors.Join(err, c.Watch(source.Kind(&termCache{}, obj, nil)))
	}
	if got := watchedTypes(c, nil); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

type warmed chan any

func (w warmed) Warmup(ctx context.Context) error {
	w <- ctx.Value(w)
	return nil
}

func (w warmed) Start(context.Context) error { return fmt.Errorf("warmed with %v", <-w) }

func TestWarmupIsCalledAndBaseContextIsKept(t *testing.T) {
	r := make(warmed)
	mgr, err := NewManager(&rest.Config{Host: "127.0.0.1:1"}, manager.Options{
		Metrics:     metricsserver.Options{BindAddress: "0"},
		BaseContext: func() context.Context { return context.WithValue(t.Context(), r, "a value") },
	}, Config{Setup: func(mgr manager.Manager) error { return mgr.Add(r) }})
	if err != nil {
		t.Fatal(err)
	}
	if err := mgr.Start(t.Context()); !strings.Contains(fmt.Sprint(err), "warmed with a value") {
		t.Errorf("Start returned %v", err)
	}
}

func TestNewManagerNamesWhatIsWrong(t *testing.T) {
	setup := Config{Setup: func(manager.Manager) error { return nil }}
	for want, test := range map[string]struct {
		options manager.Options
		cfg     Config
	}{
		`Config.Pod "a b"`:                           {manager.Options{LeaderElection: true, LeaderElectionID: "a", LeaderElectionNamespace: "b"}, Config{Pod: "a b"}},
		"Config.Pod has no effect":                   {manager.Options{}, Config{Pod: "a", Elector: &leader.Elector{}}},
		"Config.Shards needs Options.LeaderElection": {manager.Options{}, Config{Shards: true}},
		"Config.Group excludes":                      {manager.Options{}, Config{Shards: true, Group: &shard.Group{}}},
		"Name is requ":                               {manager.Options{LeaderElection: true}, setup},
		"RenewDeadline":                              {manager.Options{LeaderElection: true, LeaderElectionID: "a", LeaderElectionNamespace: "b", RenewDeadline: ptr.To(16 * time.Second)}, setup},
	} {
		if _, err := NewManager(&rest.Config{Host: "127.0.0.1:1"}, test.options, test.cfg); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
