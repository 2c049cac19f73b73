// Package node runs a package's tests beside a one-node cluster with a real kubelet and
// containerd. The tests and the cluster share a network namespace that has no route out.
package node

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/keelson/keelson/internal/testing/controlplane"
)

//go:embed run.sh
var script []byte

// Name is the name of the node.
const Name = "node"

const (
	address         = "10.96.0.1" // at which pods reach the tests
	layoutsVariable = "KEELSON_NODE_IMAGES"
)

// Main is the body of a TestMain. While there is still a network, it calls build, which
// must put OCI layouts in subfolders of dir/images. Then it starts the node with those
// images, and runs the tests beside it. They find helm and kubectl in PATH.
func Main(m *testing.M, build func(ctx context.Context, dir string) error) {
	var err error
	if layouts := os.Getenv(layoutsVariable); layouts == "" {
		err = runBesideNode(context.Background(), build)
	} else if err = importImages(context.Background(), layouts); err == nil {
		m.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runBesideNode(ctx context.Context, build func(context.Context, string) error) error {
	servers, serversErr := controlplane.Fetch(ctx)
	clients, clientsErr := controlplane.FetchClients(ctx)
	dir, dirErr := os.MkdirTemp("", "keelson-node-")
	defer func() { _ = os.RemoveAll(dir) }()
	if err := errors.Join(serversErr, clientsErr, dirErr); err != nil {
		return err
	}
	path := filepath.Join(dir, "run.sh")
	if err := errors.Join(os.WriteFile(path, script, 0o644), build(ctx, dir)); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "bash", append([]string{path}, os.Args...)...)
	cmd.Env = append(os.Environ(), layoutsVariable+"="+filepath.Join(dir, "images"), "PATH="+servers+":"+clients+":"+os.Getenv("PATH"))
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}

// Repository returns the repository of the image in the layout of that name. Its tag is the layout's.
func Repository(layout string) string { return "node.test/" + layout }

func importImages(ctx context.Context, layouts string) error {
	entries, err := os.ReadDir(layouts)
	for _, entry := range entries {
		cmd := exec.CommandContext(ctx, "bash", "-o", "pipefail", "-c", `tar -C "$1" -c . | ctr -n k8s.io images import --base-name "$2" -`,
			"import", filepath.Join(layouts, entry.Name()), Repository(entry.Name()))
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("import %s: %w\n%s", entry.Name(), err, out)
		}
	}
	return err
}

// Plane returns the cluster's API server. It cannot be stopped or restarted.
func Plane(tb testing.TB) *controlplane.Plane {
	tb.Helper()
	admin, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		tb.Fatal(err)
	}
	admin.QPS = -1
	return &controlplane.Plane{Admin: admin, Client: kubernetes.NewForConfigOrDie(admin)}
}

// Serve serves handler to pods until the test ends, and returns its URL.
func Serve(tb testing.TB, handler http.Handler) string {
	tb.Helper()
	listener, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", address+":0")
	if err != nil {
		tb.Fatal(err)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	server.Start()
	tb.Cleanup(server.Close)
	return server.URL
}

// runtimeID turns a Pod's containerID into containerd's.
func runtimeID(containerID string) string { return strings.TrimPrefix(containerID, "containerd://") }
