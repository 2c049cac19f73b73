package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/keelson/keelson/diffset"
	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/lbwait/lbwaittest"
	"github.com/keelson/keelson/requeue/requeuetest"
)

const cleanupFinalizer = "keelson.example/cleanup"

// A sweptWorld is a namespace with the ConfigMap "parent", and a cloud that hands out addresses.
type sweptWorld struct {
	client.Client
	cloud *gophercloud.ServiceClient
	key   client.ObjectKey
}

// A sweptCase is a small reconciler with a well-known bug, which fixed turns off.
type sweptCase struct {
	prepare   func(context.Context, sweptWorld, *corev1.ConfigMap) error
	reconcile func(ctx context.Context, w sweptWorld, parent *corev1.ConfigMap, fixed bool) error
	check     func(context.Context, sweptWorld, *corev1.ConfigMap) error
	finding   string
}

func (c sweptCase) config(fixed bool) requeuetest.Config {
	return requeuetest.Config{Setup: func(t testing.TB, wrap requeuetest.Wrapper) requeuetest.World {
		plane := controlplane.Shared(t)
		cfg := rest.CopyConfig(plane.Admin)
		cfg.Wrap(wrap)
		kube, err := client.New(cfg, client.Options{Scheme: scheme.Scheme})
		w := sweptWorld{kube, &gophercloud.ServiceClient{
			ProviderClient: &gophercloud.ProviderClient{HTTPClient: http.Client{Transport: wrap(&lbwaittest.Octavia{})}}, Endpoint: "http://octavia.invalid/v2.0/",
		}, client.ObjectKey{Namespace: plane.Namespace(t), Name: "parent"}}
		parent := w.child("parent")
		parent.Finalizers, parent.Data = []string{cleanupFinalizer}, map[string]string{"spec": "new"}
		if err == nil {
			err = w.Create(t.Context(), parent)
		}
		if err == nil && c.prepare != nil {
			err = c.prepare(t.Context(), w, parent)
		}
		if err != nil {
			t.Fatal(err)
		}
		return requeuetest.World{
			Reconcile: requeuetest.ForKeys(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
				parent := &corev1.ConfigMap{}
				if err := w.Get(ctx, req.NamespacedName, parent); err != nil {
					return ctrl.Result{}, client.IgnoreNotFound(err)
				}
				return ctrl.Result{}, c.reconcile(ctx, w, parent, fixed)
			}, ctrl.Request{NamespacedName: w.key}),
			Check: func(ctx context.Context) error {
				parent := &corev1.ConfigMap{}
				return errors.Join(client.IgnoreNotFound(w.Get(ctx, w.key, parent)), c.check(ctx, w, parent))
			},
		}
	}}
}

func (w sweptWorld) child(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: w.key.Namespace, Name: name}}
}

func (w sweptWorld) record(ctx context.Context, parent *corev1.ConfigMap, field, value string) error {
	if parent.Data[field] == value {
		return nil
	}
	parent.Data[field] = value
	return w.Update(ctx, parent)
}

func (w sweptWorld) addresses(ctx context.Context) ([]loadbalancers.LoadBalancer, error) {
	page, err := loadbalancers.List(w.cloud, nil).AllPages(ctx)
	if err != nil {
		return nil, err
	}
	return loadbalancers.ExtractLoadBalancers(page)
}

func hasConfigMaps(n int) func(context.Context, sweptWorld, *corev1.ConfigMap) error {
	return func(ctx context.Context, w sweptWorld, _ *corev1.ConfigMap) error {
		var all corev1.ConfigMapList
		if err := w.List(ctx, &all, client.InNamespace(w.key.Namespace)); err != nil || len(all.Items) == n {
			return err
		}
		return fmt.Errorf("there are %d ConfigMaps", len(all.Items))
	}
}

func hasField(field, want string) func(context.Context, sweptWorld, *corev1.ConfigMap) error {
	return func(_ context.Context, _ sweptWorld, parent *corev1.ConfigMap) error {
		if got := parent.Data[field]; got != want {
			return fmt.Errorf("%s is %q", field, got)
		}
		return nil
	}
}

var wellKnownBugs = map[string]sweptCase{
	"an address is created and then recorded": {
		reconcile: func(ctx context.Context, w sweptWorld, parent *corev1.ConfigMap, fixed bool) error {
			have, err := w.addresses(ctx)
			switch {
			case err != nil, !fixed && parent.Data["address"] != "":
				return err
			case fixed && len(have) > 1:
				return loadbalancers.Delete(ctx, w.cloud, have[1].ID, nil).ExtractErr()
			case fixed && len(have) == 1:
				return w.record(ctx, parent, "address", have[0].VipAddress)
			}
			lb, err := loadbalancers.Create(ctx, w.cloud, loadbalancers.CreateOpts{VipSubnetID: "private"}).Extract()
			if err != nil {
				return err
			}
			return w.record(ctx, parent, "address", lb.VipAddress)
		},
		check: func(ctx context.Context, w sweptWorld, parent *corev1.ConfigMap) error {
			have, err := w.addresses(ctx)
			if err != nil || len(have) != 1 {
				return errors.Join(err, fmt.Errorf("there are %d addresses", len(have)))
			}
			return hasField("address", have[0].VipAddress)(ctx, w, parent)
		},
		finding: "write 1, term ends after: the check failed: there are 2 addresses",
	},
	"generateName": {
		reconcile: func(ctx context.Context, w sweptWorld, parent *corev1.ConfigMap, fixed bool) error {
			if parent.Data["child"] != "" {
				return nil
			}
			child := w.child("child")
			if !fixed {
				child.Name, child.GenerateName = "", "child-"
			}
			if err := client.IgnoreAlreadyExists(w.Create(ctx, child)); err != nil {
				return err
			}
			return w.record(ctx, parent, "child", child.Name)
		},
		check:   hasConfigMaps(2),
		finding: "write 1, reply lost: the check failed: there are 3 ConfigMaps",
	},
	"the finalizer is removed before the cleanup": {
		prepare: func(ctx context.Context, w sweptWorld, parent *corev1.ConfigMap) error {
			return errors.Join(w.Create(ctx, w.child("child")), w.Delete(ctx, parent))
		},
		reconcile: func(ctx context.Context, w sweptWorld, parent *corev1.ConfigMap, fixed bool) error {
			controllerutil.RemoveFinalizer(parent, cleanupFinalizer)
			steps := []func() error{
				func() error { return w.Update(ctx, parent) },
				func() error { return client.IgnoreNotFound(w.Delete(ctx, w.child("child"))) },
			}
			if fixed {
				slices.Reverse(steps)
			}
			if err := steps[0](); err != nil {
				return err
			}
			return steps[1]()
		},
		check:   hasConfigMaps(0),
		finding: "write 2, refused: the check failed: there are 1 ConfigMaps",
	},
	"a list is compared in order": {
		reconcile: func(ctx context.Context, w sweptWorld, parent *corev1.ConfigMap, fixed bool) error {
			want, have := []string{"192.0.2.0/24", "10.0.0.0/8"}, strings.Fields(parent.Data["allowed"])
			if slices.Equal(want, have) || fixed && diffset.Equal(want, have) {
				return nil
			}
			parent.Data["allowed"] = strings.Join(slices.Sorted(slices.Values(want)), " ") // As Octavia sorts them.
			return w.Update(ctx, parent)
		},
		check:   hasField("allowed", "10.0.0.0/8 192.0.2.0/24"),
		finding: "with no fault: it never goes quiet",
	},
	"a counter is raised on each retry": {
		reconcile: func(ctx context.Context, w sweptWorld, parent *corev1.ConfigMap, fixed bool) error {
			if parent.Data["seen"] == parent.Data["spec"] {
				return nil
			}
			if fixed {
				parent.Data["seen"] = parent.Data["spec"]
			}
			revision, _ := strconv.Atoi(parent.Data["revision"])
			if err := w.record(ctx, parent, "revision", strconv.Itoa(revision+1)); err != nil {
				return err
			}
			return w.record(ctx, parent, "seen", parent.Data["spec"])
		},
		check:   hasField("revision", "1"),
		finding: `write 1, reply lost: the check failed: revision is "2"`,
	},
	"a conflict is swallowed": {
		reconcile: func(ctx context.Context, w sweptWorld, parent *corev1.ConfigMap, fixed bool) error {
			// These are sent each time, and change nothing after the first.
			if err := errors.Join(
				w.Patch(ctx, w.child("applied"), client.RawPatch(types.ApplyPatchType, []byte("{apiVersion: v1, kind: ConfigMap, metadata: {name: applied}}")), client.FieldOwner("test")),
				client.IgnoreAlreadyExists(w.Create(ctx, w.child("created"))),
				w.DeleteAllOf(ctx, &corev1.Secret{}, client.InNamespace(w.key.Namespace)),
			); err != nil {
				return err
			}
			if err := w.record(ctx, parent, "seen", "new"); fixed || !apierrors.IsConflict(err) {
				return err
			}
			return nil
		},
		check:   hasField("seen", "new"),
		finding: "reported success although write 4 had failed",
	},
	"a passing error is terminal": {
		reconcile: func(ctx context.Context, w sweptWorld, parent *corev1.ConfigMap, fixed bool) error {
			if err := w.record(ctx, parent, "seen", "new"); fixed || !apierrors.IsServiceUnavailable(err) {
				return err
			}
			return fmt.Errorf("wrapped: %w", reconcile.TerminalError(errors.New("it is down")))
		},
		check:   hasField("seen", "new"),
		finding: "the error was terminal",
	},
}

func TestKitCatchesWellKnownBugsAndPassesTheirFixes(t *testing.T) {
	t.Parallel()
	controlplane.Shared(t)
	for name, c := range wellKnownBugs {
		t.Run(name, func(t *testing.T) {
			if output := testenv.Capture(t, func(t testing.TB) { requeuetest.Sweep(t, c.config(false)) }); !strings.Contains(output, c.finding) {
				t.Errorf("the sweep did not say %q:\n%s", c.finding, output)
			}
			requeuetest.Sweep(t, c.config(true))
		})
	}
}

func TestKitRunsAReconcilerAgainIfItsResultAsks(t *testing.T) {
	for result, asks := range map[ctrl.Result]bool{{}: false, {RequeueAfter: 1}: true, {Requeue: true}: true} {
		reconcile := requeuetest.ForKeys(func(context.Context, ctrl.Request) (ctrl.Result, error) { return result, nil }, ctrl.Request{})
		if err := reconcile(t.Context()); (err != nil) != asks {
			t.Errorf("%+v gives %v", result, err)
		}
	}
}

// BenchmarkSweep is a sweep of ten writes, with a new namespace and client for each of its 62 runs.
func BenchmarkSweep(b *testing.B) {
	controlplane.Shared(b)
	tenWrites := sweptCase{check: hasConfigMaps(11), reconcile: func(ctx context.Context, w sweptWorld, _ *corev1.ConfigMap, _ bool) error {
		for i := range 10 {
			if _, err := controllerutil.CreateOrUpdate(ctx, w, w.child(fmt.Sprint("child-", i)), func() error { return nil }); err != nil {
				return err
			}
		}
		return nil
	}}
	for b.Loop() {
		requeuetest.Sweep(b, tenWrites.config(true))
	}
}
