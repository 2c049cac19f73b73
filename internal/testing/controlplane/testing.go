package controlplane

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/keelson/keelson/internal/testing/process"
	"github.com/keelson/keelson/internal/testing/relay"
	"github.com/keelson/keelson/internal/testing/testenv"
)

var shared struct {
	once  sync.Once
	plane *Plane
	err   error
}

// Shared returns the plane that a package's tests share, starting it on first
// use. It skips the test if the binaries are missing. The package's TestMain
// must call [Main].
func Shared(tb testing.TB) *Plane {
	tb.Helper()
	bin := Binaries(tb)
	shared.once.Do(func() { shared.plane, shared.err = start(bin, "etcd", false) })
	if shared.err != nil {
		tb.Fatal(shared.err)
	}
	return shared.plane
}

// Own starts a durable plane for one test, which may restart or restore it.
func Own(tb testing.TB) *Plane {
	tb.Helper()
	return own(tb, "etcd", true)
}

// Alone starts a plane for one test, which may fill it up.
func Alone(tb testing.TB) *Plane {
	tb.Helper()
	return own(tb, "etcd", false)
}

// OnEtcd34 starts a plane for one test, on the older etcd.
func OnEtcd34(tb testing.TB) *Plane {
	tb.Helper()
	if _, err := exec.LookPath(filepath.Join(Binaries(tb), Etcd34)); err != nil {
		testenv.Missing(tb, "etcd 3.4", `"make test" fetches it if micromamba is installed, or put it in KUBEBUILDER_ASSETS as `+Etcd34)
	}
	return own(tb, Etcd34, false)
}

func own(tb testing.TB, etcdName string, durable bool) *Plane {
	tb.Helper()
	p, err := start(Binaries(tb), etcdName, durable)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(p.Stop)
	return p
}

// Binaries returns the directory that holds kube-apiserver and etcd, or skips
// the test if they are missing.
func Binaries(tb testing.TB) string {
	tb.Helper()
	bin, err := locate()
	if errors.Is(err, errNotInstalled) {
		testenv.Missing(tb, "a real kube-apiserver", `"make test" fetches one, or set KUBEBUILDER_ASSETS`)
	}
	if err != nil {
		tb.Fatal(err)
	}
	return bin
}

// Main runs a package's tests, and then stops the shared plane.
func Main(m *testing.M) {
	m.Run()
	process.RemoveBinaries()
	if shared.plane != nil {
		shared.plane.Stop()
	}
}

// Namespace creates a namespace for one test.
func (p *Plane) Namespace(tb testing.TB) string {
	tb.Helper()
	ns, err := p.Client.CoreV1().Namespaces().Create(tb.Context(),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}, metav1.CreateOptions{})
	if err != nil {
		tb.Fatal(err)
	}
	return ns.Name
}

// Relay returns a copy of cfg that reaches the server through a relay of its own.
func Relay(tb testing.TB, cfg *rest.Config) (*rest.Config, *relay.Relay) {
	tb.Helper()
	r, err := relay.New(strings.TrimPrefix(cfg.Host, "https://"))
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(r.Close)
	cfg = rest.CopyConfig(cfg)
	cfg.Host = "https://" + r.Addr()
	return cfg, r
}

// Kubeconfig writes cfg to a file for a child process, and returns its path.
func Kubeconfig(tb testing.TB, cfg *rest.Config) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "kubeconfig")
	if err := clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: cfg.Host, CertificateAuthorityData: cfg.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {Token: cfg.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	}, path); err != nil {
		tb.Fatal(err)
	}
	return path
}
