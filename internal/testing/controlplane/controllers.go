package controlplane

import (
	"os/exec"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/testing/process"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// RunNamespaceController runs kube-controller-manager's namespace controller until
// the test ends, so that deleted namespaces are emptied and go. It listens on no
// port, and skips the test if the binary is missing.
//
// The controller takes some seconds to start, and waits five more before it touches
// a namespace. The function that is returned waits until the named ones are gone.
func (p *Plane) RunNamespaceController(tb testing.TB) (awaitGone func(tb testing.TB, namespaces ...string)) {
	tb.Helper()
	binary, err := exec.LookPath(filepath.Join(p.bin, "kube-controller-manager"))
	if err != nil {
		testenv.Missing(tb, "kube-controller-manager", "put it beside kube-apiserver, as conda-forge's kubernetes-server does")
	}
	manager := process.StartForTest(tb, exec.CommandContext(tb.Context(), binary,
		"--kubeconfig="+Kubeconfig(tb, p.Admin), "--controllers=namespace", "--leader-elect=false",
		"--secure-port=0", "--bind-address=127.0.0.1",
	))

	return func(tb testing.TB, namespaces ...string) {
		tb.Helper()
		for _, name := range namespaces {
			testenv.Eventually(tb, "the namespace "+name+" is gone", func() bool {
				if err := manager.CheckRunning(); err != nil {
					tb.Fatal(err)
				}
				ns, err := p.Client.CoreV1().Namespaces().Get(tb.Context(), name, metav1.GetOptions{})
				if err == nil && ns.Status.Phase != corev1.NamespaceTerminating {
					tb.Fatalf("the namespace %s has not been deleted", name)
				}
				return apierrors.IsNotFound(err)
			})
		}
	}
}
