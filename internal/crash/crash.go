// Package crash proves, from a Pod's status, that a process has ended.
//
// A process writes a line with its identity to its container's termination log. The
// kubelet gives each start of a container a new log, and copies it into the Pod's status
// only once the runtime reports an exit. So a status with that line speaks of that
// process and no other, however old the status is.
package crash

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

// linePrefix is a stored format; see docs/formats.md.
const linePrefix = "keelson.v1 holder "

// A Process is one identity, and the Pod that it runs in. Its JSON is a stored format.
type Process struct {
	Identity  string    `json:"identity"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
}

func (p Process) line() string { return linePrefix + p.Identity }

// Valid reports whether p can name a Pod. Anyone may have written it, and it goes into a URL.
func (p Process) Valid() bool {
	return p.UID != "" && len(validation.IsDNS1123Label(p.Namespace)) == 0 && len(validation.IsDNS1123Subdomain(p.Name)) == 0
}

// Pod returns the Pod's namespace and name, for messages.
func (p Process) Pod() string { return p.Namespace + "/" + p.Name }

// ErrUnsuitable matches the errors of [Announce] that trying again cannot cure.
var ErrUnsuitable = errors.New("this Pod cannot show that its process has ended")

// Announce writes the line of p, which needs no UID, to this container's termination log.
// It returns p with its UID.
func Announce(ctx context.Context, api API, p Process) (Process, error) {
	pod, err := api.GetPod(ctx, p.Namespace, p.Name)
	if err != nil {
		return Process{}, fmt.Errorf("get Pod %s: %w", p.Pod(), err)
	}
	if sharesProcesses(pod) {
		return Process{}, fmt.Errorf("%w: it sets hostPID or shareProcessNamespace", ErrUnsuitable)
	}
	if err := appendToOwnLog(api, pod, p.line()); err != nil {
		return Process{}, fmt.Errorf("%w: %w", ErrUnsuitable, err)
	}
	p.UID = pod.UID
	return p, nil
}

// appendToOwnLog has to find the log without knowing which of the Pod's containers it is
// in. No container has another's /dev. A path elsewhere may be an ordinary file of ours,
// so it is used only if it is the only one left.
func appendToOwnLog(api API, pod *corev1.Pod, line string) error {
	var paths []string
	for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		paths = append(paths, c.TerminationMessagePath)
	}
	slices.Sort(paths)
	paths = slices.Compact(paths)
	if i := slices.Index(paths, corev1.TerminationMessagePathDefault); i >= 0 && len(paths) > 1 {
		if err := api.AppendLine(paths[i], line); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		paths = slices.Delete(paths, i, i+1)
	}
	if len(paths) != 1 {
		return fmt.Errorf("its containers' terminationMessagePaths are %q: give this one the default", paths)
	}
	return api.AppendLine(paths[0], line)
}

// ExitIn returns what pod reports of the exit of p's container, or nil if it reports
// none. Only one that is [Certain] proves that p has ended.
func (p Process) ExitIn(pod *corev1.Pod) *corev1.ContainerStateTerminated {
	//mutant:false Another Pod of the same name proves nothing.
	if pod.UID != p.UID {
		return nil
	}
	//mutant:false A container that shares its processes proves nothing.
	if sharesProcesses(pod) {
		return nil
	}
	// An ephemeral container is left out: it may be in another's process namespace.
	for _, status := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		for _, exit := range []*corev1.ContainerStateTerminated{status.State.Terminated, status.LastTerminationState.Terminated} {
			if exit != nil && slices.Contains(strings.Split(exit.Message, "\n"), p.line()) && !logIsVolume(pod, status.Name) {
				return exit
			}
		}
	}
	return nil
}

// sharesProcesses reports whether a container's processes can outlive its first. In a
// process namespace of its own, the kernel ends them all before it reports that exit.
func sharesProcesses(pod *corev1.Pod) bool {
	return pod.Spec.HostPID || pod.Spec.ShareProcessNamespace != nil && *pod.Spec.ShareProcessNamespace
}

// logIsVolume reports whether a volume is mounted at a container's termination log. The
// kubelet then reads the volume, which other containers and other starts may share.
func logIsVolume(pod *corev1.Pod, container string) bool {
	return slices.ContainsFunc(slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers), func(c corev1.Container) bool {
		return c.Name == container && slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool {
			return m.MountPath == c.TerminationMessagePath
		})
	})
}

// Certain reports whether the runtime saw the exit. It also reports one, with a code of
// its own making, for a container that it has lost track of.
func Certain(exit *corev1.ContainerStateTerminated) bool {
	switch code := exit.ExitCode; {
	//mutant:false The kubelet's and containerd's guesses prove nothing.
	case exit.Reason == "ContainerStatusUnknown" || exit.Reason == "Unknown":
		return false
		//mutant:false The codes for a lost container prove nothing.
	case code < 0 || code >= 255:
		return false
		//mutant:false A failed start proves nothing.
	case code == 128: // containerd's, even if the process began and could not be killed
		return false
	case code == 137: // also containerd's, after it has lost the container's shim
		return exit.Reason == "OOMKilled"
	}
	return true
}
