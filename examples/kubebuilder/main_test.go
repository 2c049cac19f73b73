package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/controlplane"
	"github.com/keelson/keelson/internal/daemon"
	"github.com/keelson/keelson/internal/testenv"
)

// Not parallel: it watches every namespace, and would do the other tests' work.
func TestBinaryWorksUnderItsManifestsAndReleasesOnSIGTERM(t *testing.T) {
	c, manifests := newCluster(t), controlplane.Manifests(t, "deploy")
	c.plane.DryRun(t, manifests)
	account := c.plane.Account(t, c.namespace)
	account.GrantBound(t, manifests, c.namespace)
	ports, err := daemon.FreePorts(1)
	c.must(err)
	address := fmt.Sprint("127.0.0.1:", ports[0])

	operator, err := daemon.Start(exec.CommandContext(t.Context(), testenv.Binary(t, "examples/kubebuilder"),
		"--kubeconfig", controlplane.Kubeconfig(t, account.Config), "--metrics-address", address,
		"--leader-elect", "--leader-elect-namespace", c.namespace), filepath.Join(t.TempDir(), "log"))
	c.must(err)
	t.Cleanup(operator.Kill)
	testenv.Eventually(t, "it is ready", func() bool { return ready(t, address) })
	c.works(nil)

	c.must(operator.Signal(syscall.SIGTERM))
	status := operator.ExitCode()
	lease, err := c.plane.Client.CoordinationV1().Leases(c.namespace).Get(t.Context(), "kubebuilder", metav1.GetOptions{})
	if c.must(err); status != 0 || *lease.Spec.HolderIdentity != "" {
		t.Errorf("exit status %d, and the holder is %q:\n%s", status, *lease.Spec.HolderIdentity, operator.Output())
	}
}
