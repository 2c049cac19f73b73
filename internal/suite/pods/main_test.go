//go:build pods

package pods

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/node"
	"github.com/keelson/keelson/internal/testing/process"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// The working directory is the module's root.
func TestMain(m *testing.M) {
	if os.Getenv("NODE_DIR") == "" {
		binary, err := filepath.Abs(os.Args[0])
		if os.Args[0] = binary; err != nil || os.Chdir("../../..") != nil {
			panic("cannot find the module's root")
		}
	}
	node.Main(m, buildImages)
}

// tag is that of every image. The released commit's is in the layout "released".
const tag = "test"

func buildImages(ctx context.Context, dir string) error {
	cmd := exec.CommandContext(ctx, "bash", "-euo", "pipefail", "-c", `
		mkdir "$DIST/source" "$DIST/linux-$ARCHS"
		git archive "$(cat .ci/api-base)" | tar -x -C "$DIST/source"
		CGO_ENABLED=0 go build -C "$DIST/source" -trimpath -ldflags '-s -w' -o "$DIST/released" ./examples/kubebuilder
		make images DIST="$DIST" ARCHS="$ARCHS" VERSION="$VERSION"
		mv "$DIST/released" "$DIST/linux-$ARCHS"
		CGO_ENABLED=0 go build -modfile=newest.mod -trimpath -ldflags '-s -w' -o "$DIST/linux-$ARCHS" ./internal/suite/pods/operator
		go run -modfile=newest.mod ./internal/cmd/images -dist "$DIST" -archs "$ARCHS" -version "$VERSION" released operator`)
	cmd.Env = append(os.Environ(), "DIST="+dir, "ARCHS="+runtime.GOARCH, "VERSION="+tag)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build the images: %w\n%s", err, out)
	}
	return nil
}

// A space is one test's namespace, under the restricted Pod Security level.
type space struct {
	testing.TB
	*controlplane.Plane
	namespace string
}

// newSpace makes the namespace if it has not been made, with a random name if that is empty.
func newSpace(tb testing.TB, namespace string) *space {
	tb.Helper()
	s := &space{TB: tb, Plane: node.Plane(tb), namespace: namespace}
	if namespace == "" {
		s.namespace = s.Namespace(tb)
	}
	s.apply(fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %q, labels: {pod-security.kubernetes.io/enforce: restricted}}}`, s.namespace))
	tb.Cleanup(func() {
		if tb.Failed() {
			out, _ := exec.CommandContext(context.Background(), "sh", "-c", `kubectl -n "$0" get pods,leases,events
				for pod in $(kubectl -n "$0" get pods -o name); do kubectl -n "$0" logs --prefix --tail=30 "$pod"; done`, s.namespace).CombinedOutput()
			tb.Logf("%s", out)
		}
	})
	return s
}

func (s *space) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// command returns one of helm or kubectl, in the namespace.
func (s *space) command(program string, args ...string) *exec.Cmd {
	return exec.CommandContext(s.Context(), program, append([]string{"--namespace", s.namespace}, args...)...)
}

func (s *space) kubectl(args ...string) string {
	s.Helper()
	return process.Run(s, s.command("kubectl", args...), 0).Stdout
}

func (s *space) apply(manifests string) {
	s.Helper()
	cmd := s.command("kubectl", "apply", "--filename=-")
	cmd.Stdin = strings.NewReader("---\n" + manifests) // Or a leading brace would make it JSON.
	process.Run(s, cmd, 0)
}

// await polls less often than testenv.Eventually, since the pods need the cores.
func (s *space) await(what string, condition func() bool) {
	s.Helper()
	if err := testenv.Poll(s.Context(), pollInterval, 2*testenv.Timeout, condition); err != nil {
		s.Fatalf("%v until %s", err, what)
	}
}

func (s *space) pods() []corev1.Pod {
	s.Helper()
	list, err := s.Client.CoreV1().Pods(s.namespace).List(s.Context(), metav1.ListOptions{})
	s.must(err)
	return list.Items
}

func (s *space) pod(name string) *corev1.Pod {
	s.Helper()
	pod, err := s.Client.CoreV1().Pods(s.namespace).Get(s.Context(), name, metav1.GetOptions{})
	s.must(err)
	return pod
}

// awaitReady waits until there are exactly so many pods, and all are ready.
func (s *space) awaitReady(replicas int) {
	s.Helper()
	s.await(fmt.Sprint(replicas, " pods are ready"), func() bool {
		pods := s.pods()
		for _, pod := range pods {
			if statuses := pod.Status.ContainerStatuses; pod.DeletionTimestamp != nil || len(statuses) == 0 || !statuses[0].Ready {
				return false
			}
		}
		return len(pods) == replicas
	})
}

func (s *space) log(pod string) string {
	text, _ := s.Client.CoreV1().Pods(s.namespace).GetLogs(pod, &corev1.PodLogOptions{Container: s.pod(pod).Spec.Containers[0].Name}).DoRaw(s.Context())
	return string(text) // It is empty while the container restarts.
}

// lease returns the namespace's one Lease.
func (s *space) lease() *coordinationv1.Lease {
	s.Helper()
	list, err := s.Client.CoordinationV1().Leases(s.namespace).List(s.Context(), metav1.ListOptions{})
	if s.must(err); len(list.Items) != 1 {
		s.Fatalf("the Leases are %v", list.Items)
	}
	return &list.Items[0]
}

// holder returns the Lease's holder, and the name of its pod.
func (s *space) holder() (identity, pod string) {
	s.Helper()
	identity = ptr.Deref(s.lease().Spec.HolderIdentity, "")
	pod, _, _ = strings.Cut(identity, "_")
	return identity, pod
}

const (
	pollInterval = 100 * time.Millisecond
	holderPod    = "keelson/holder-pod"
	proved       = "the holder's container has exited"
)
