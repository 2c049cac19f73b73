package crash

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// FuzzTerminationMessage checks that only the process's own line, whole, names its exit.
func FuzzTerminationMessage(f *testing.F) {
	for _, message := range []string{"keelson.v1 holder a_1\n", "x\nkeelson.v1 holder a_1", "keelson.v1 holder a_12\n", `"keelson.v1 holder a_1"`, "keelson.v1 holder a_1\r\n"} {
		f.Add(message)
	}
	f.Fuzz(func(t *testing.T, message string) {
		pod := &corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{
			{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: message}}},
		}}}
		if named := (Process{Identity: "a_1"}).ExitIn(pod) != nil; named != strings.Contains("\n"+message+"\n", "\nkeelson.v1 holder a_1\n") {
			t.Errorf("%q: %v", message, named)
		}
	})
}
