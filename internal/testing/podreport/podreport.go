// Package podreport has what a node may report of a Pod whose process is still running.
// None of it may let a standby take the Lease early.
package podreport

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A Report changes a Pod with one container, given that container's termination log.
type Report struct {
	Name  string
	Apply func(pod *corev1.Pod, log string)
}

func (r Report) String() string { return r.Name }

// Exit returns the report of an exit with the whole log as its message.
func Exit(code int32, reason string) func(*corev1.Pod, string) {
	return func(pod *corev1.Pod, log string) {
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: pod.Spec.Containers[0].Name, State: exited(code, reason, log)}}
	}
}

func exited(code int32, reason, message string) corev1.ContainerState {
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Reason: reason, Message: message}}
}

func panicSaying(message func(log string) string) func(*corev1.Pod, string) {
	return func(pod *corev1.Pod, log string) { Exit(2, "Error")(pod, message(log)) }
}

// FalseStatuses change only the status, so a real API server accepts them.
var FalseStatuses = []Report{
	{"not ready", func(pod *corev1.Pod, _ string) {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now()}}
	}},
	{"its node is lost", func(pod *corev1.Pod, _ string) {
		pod.Status.Phase, pod.Status.Reason = corev1.PodFailed, "NodeLost"
	}},
	{"a higher restart count", func(pod *corev1.Pod, _ string) {
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: pod.Spec.Containers[0].Name, RestartCount: 7}}
	}},
	{"no message", panicSaying(func(string) string { return "" })},
	{"another identity", panicSaying(func(log string) string { return strings.ReplaceAll(log, "\n", "x\n") })},
	{"a line that is cut short", panicSaying(func(log string) string { return log[:max(len(log)-2, 0)] })},
	{"a line without its start", panicSaying(func(log string) string { return log[min(len(log), 1):] })},
	{"a log that quotes the line", panicSaying(func(log string) string { return "saw " + log })},
	{"255", Exit(255, "Error")},
	{"255 after a child's OOM kill", Exit(255, "OOMKilled")},
	{"-1", Exit(-1, "Error")},
	{"137", Exit(137, "Error")},
	{"128", Exit(128, "StartError")},
	{"containerd's unknown", Exit(0, "Unknown")},
	{"the kubelet's unknown", Exit(0, "ContainerStatusUnknown")},
	{"137 in lastState", func(pod *corev1.Pod, log string) {
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: pod.Spec.Containers[0].Name, LastTerminationState: exited(137, "Error", log)}}
	}},
	{"137 beside an earlier process's panic", func(pod *corev1.Pod, log string) {
		Exit(137, "Error")(pod, log)
		pod.Status.ContainerStatuses[0].LastTerminationState = exited(2, "Error", "keelson.v1 holder earlier_aaaaaaaaaaaa\n")
	}},
	{"an ephemeral container", func(pod *corev1.Pod, log string) {
		pod.Status.EphemeralContainerStatuses = []corev1.ContainerStatus{{Name: "debug", State: exited(2, "Error", log)}}
	}},
}

// FalseSpecs report a true exit of a container that leaves the process running. They also
// change the spec, as only a fake allows.
var FalseSpecs = []Report{
	{"hostPID", func(pod *corev1.Pod, log string) {
		pod.Spec.HostPID = true
		Exit(2, "Error")(pod, log)
	}},
	{"shareProcessNamespace", func(pod *corev1.Pod, log string) {
		shared := true
		pod.Spec.ShareProcessNamespace = &shared
		Exit(2, "Error")(pod, log)
	}},
	{"a log on a volume", func(pod *corev1.Pod, log string) {
		c := &pod.Spec.Containers[0]
		c.VolumeMounts = []corev1.VolumeMount{{Name: "shared", MountPath: c.TerminationMessagePath}}
		Exit(2, "Error")(pod, log)
	}},
	{"another Pod of the same name", func(pod *corev1.Pod, log string) {
		pod.UID += "-other"
		Exit(2, "Error")(pod, log)
	}},
}
