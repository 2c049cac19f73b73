package e2e

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/requeue/ctrlruntime"
)

// Flux, Kueue and Crossplane start work in this way.
func TestWorkBehindElectedNeverRunsOnTwoReplicas(t *testing.T) {
	t.Parallel()
	e := newElection(t)
	var working atomic.Int32
	start := func(api *rest.Config) (ctrl.Manager, *testenv.Call) {
		mgr, err := ctrlruntime.NewManager(&rest.Config{Host: "server.invalid"}, ctrl.Options{
			Scheme:         runtime.NewScheme(), // LeaderElectionConfig makes controller-runtime write to it.
			LeaderElection: true, LeaderElectionNamespace: e.namespace, LeaderElectionID: leaseName, LeaderElectionConfig: api,
			LeaderElectionLabels: map[string]string{"team": "a"}, Metrics: metricsserver.Options{BindAddress: "0"},
			LeaseDuration: &quick.lease, RenewDeadline: &quick.renew, RetryPeriod: ptr.To(quick.retry),
		}, ctrlruntime.Config{})
		if err != nil {
			t.Fatal(err)
		}
		return mgr, testenv.Go(t, func(ctx context.Context) error {
			returned := make(chan error, 1)
			go func() { returned <- mgr.Start(ctx) }()
			select {
			case err := <-returned:
				return err
			case <-mgr.Elected():
			}
			if working.Add(1) > 1 {
				t.Error("two replicas are working")
			}
			defer working.Add(-1) // The process exits.
			return <-returned
		})
	}
	api, cable := controlplane.Relay(t, e.api)
	a, runA := start(api)
	testenv.Receive(t, "an election", a.Elected())
	b, runB := start(e.api)
	cable.BlackHole()
	testenv.Receive(t, "the next election", b.Elected())
	if err := runA.Wait(); !errors.Is(err, leader.ErrExpired) {
		t.Errorf("Start returned %v", err)
	}

	if err := runB.Stop(); err != nil {
		t.Error(err)
	}
	lease, err := e.leases().Get(t.Context(), leaseName, metav1.GetOptions{})
	if err != nil || e.holder() == "" || lease.Labels["team"] != "a" || *lease.Spec.LeaseDurationSeconds != int32(quick.lease.Seconds()) {
		t.Errorf("the Lease is %v: %v", lease, err)
	}
}
