//go:build pods

package pods

import (
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson/keelson/internal/testing/node"
	"github.com/keelson/keelson/internal/testing/process"
)

// A release is one installation of an application's chart.
type release struct {
	*space
	name string // the application's too
}

func (s *space) helm(args ...string) string {
	s.Helper()
	return process.Run(s, s.command("helm", args...), 0).Stdout
}

func chart(application string) string { return "examples/" + application + "/chart" }

// set returns helm's flags for an image and some values, each NAME=VALUE.
func set(layout string, values ...string) (flags []string) {
	for _, value := range append(values, "image.repository="+node.Repository(layout), "image.tag="+tag) {
		flags = append(flags, "--set", value)
	}
	return flags
}

func (s *space) install(application string, values ...string) release {
	s.Helper()
	s.helm(slices.Concat([]string{"install", application, chart(application), "--wait"}, set(application, values...))...)
	return release{s, application}
}

// upgrade returns once every pod has been replaced.
func (r release) upgrade(flags ...string) {
	r.Helper()
	old := r.pods()
	r.helm(slices.Concat([]string{"upgrade", r.name, chart(r.name), "--reuse-values", "--wait"}, flags)...)
	r.awaitReplaced(old)
}

func (r release) awaitReplaced(old []corev1.Pod) {
	r.Helper()
	r.await("the old pods are gone", func() bool {
		return !slices.ContainsFunc(r.pods(), func(pod corev1.Pod) bool {
			return slices.ContainsFunc(old, func(o corev1.Pod) bool { return o.UID == pod.UID })
		})
	})
	r.awaitReady(len(old))
}

// exercise takes an installed release through its life. Each call of works gives it a new
// piece of its main job, and waits for that to be done.
func (r release) exercise(works func(round int)) {
	r.Helper()
	works(1)
	for _, pod := range r.pods() {
		if uid, readOnly := node.Confinement(r, containerID(&pod)); uid == 0 || !readOnly {
			r.Errorf("%s runs as %d, with a read-only root: %v", pod.Name, uid, readOnly)
		}
	}

	r.upgrade("--set", "podAnnotations.upgraded=yes")
	works(2)

	crashed, pod := r.holder()
	node.Signal(r, containerID(r.pod(pod)), "QUIT") // Go exits as after a panic.
	r.await("a replica has taken over on the kubelet's proof", func() bool {
		identity, pod := r.holder()
		return identity != crashed && strings.Contains(r.log(pod), proved)
	})
	works(3)
	r.uninstall()
}

// crashMember ends one of a group's two, once both have their shares.
func (r release) crashMember() {
	r.Helper()
	r.await("both members have a share", func() bool {
		entries := fmt.Sprint(r.lease().Annotations)
		return strings.Count(entries, `"pod"`) == 2 && !strings.Contains(entries, `"slots":"`+strings.Repeat("0", 64)+`"`)
	})
	pods := r.pods()
	node.Signal(r, containerID(&pods[0]), "QUIT")
	r.await("the other has the kubelet's proof", func() bool { return strings.Contains(r.log(pods[1].Name), proved) })
	r.awaitReady(2)
}

// uninstall also checks that no request was refused for want of a permission.
func (r release) uninstall() {
	r.Helper()
	pods := r.pods()
	for _, request := range node.Requests(r, r.namespace) {
		// A pod of an earlier release may have outlived its permissions.
		if request.Status == http.StatusForbidden && slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Name == request.Pod }) {
			r.Errorf("it was refused %+v", request)
		}
	}
	manifests := r.helm("get", "manifest", r.name)
	r.helm("uninstall", r.name)
	r.await("the pods are gone", func() bool { return len(r.pods()) == 0 })
	get := exec.CommandContext(r.Context(), "kubectl", "get", "--ignore-not-found", "--filename=-") // They are in several namespaces.
	get.Stdin = strings.NewReader(manifests)
	if left := process.Run(r, get, 0).Stdout + r.kubectl("get", "leases,replicasets,jobs"); left != "" {
		r.Errorf("it left\n%s", left)
	}
}
