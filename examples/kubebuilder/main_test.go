package main

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/process"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// Not parallel: it watches every namespace, and would do the other tests' work.
func TestBinaryWorksUnderItsManifestsAndReleasesOnSIGTERM(t *testing.T) {
	for _, mode := range []string{"--exit-on-loss=false", "--exit-on-loss"} {
		t.Run(mode, func(t *testing.T) { testBinary(t, mode) })
	}
}

func testBinary(t *testing.T, mode string) {
	t.Helper()
	c, manifests := newCluster(t), controlplane.Manifests(t, "deploy")
	c.plane.DryRun(t, manifests)
	account := c.plane.Account(t, c.namespace)
	account.GrantBound(t, manifests, c.namespace)
	address := apptest.Address(t)

	operator := process.StartForTest(t, apptest.Command(t, "kubebuilder", mode,
		"--kubeconfig", controlplane.Kubeconfig(t, account.Config), "--metrics-address", address,
		"--leader-elect", "--leader-elect-namespace", c.namespace))
	testenv.Eventually(t, "it is ready", func() bool { return ready(t, address) })
	c.works(nil)

	operator.Stop()
	lease, err := c.plane.Client.CoordinationV1().Leases(c.namespace).Get(t.Context(), "kubebuilder", metav1.GetOptions{})
	if c.must(err); *lease.Spec.HolderIdentity != "" {
		t.Errorf("the holder is %q", *lease.Spec.HolderIdentity)
	}
}
