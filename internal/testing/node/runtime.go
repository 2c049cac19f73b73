package node

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/keelson/keelson/internal/testing/process"
)

// The functions here take the containerID of a Pod's status.

func ctr(tb testing.TB, args ...string) string {
	tb.Helper()
	return process.Run(tb, exec.CommandContext(tb.Context(), "ctr", append([]string{"-n", "k8s.io"}, args...)...), 0).Stdout
}

// Signal sends a signal, such as "KILL", to a container's first process.
func Signal(tb testing.TB, containerID, signal string) {
	tb.Helper()
	ctr(tb, "tasks", "kill", "--signal", signal, runtimeID(containerID))
}

// ReportOOM gives containerd the event that a container's shim sends after an OOM kill.
// This node enforces no limit, so a test has to play the kernel's part, with [Signal].
func ReportOOM(tb testing.TB, containerID string) {
	tb.Helper()
	event, err := proto.Marshal(&anypb.Any{
		TypeUrl: "containerd.events.TaskOOM", // Its one field is the container's ID.
		Value:   protowire.AppendString(protowire.AppendTag(nil, 1, protowire.BytesType), runtimeID(containerID)),
	})
	if err != nil {
		tb.Fatal(err)
	}
	cmd := exec.CommandContext(tb.Context(), "containerd", "--address", os.Getenv("CONTAINERD_ADDRESS"),
		"publish", "--namespace", "k8s.io", "--topic", "/tasks/oom")
	cmd.Stdin = bytes.NewReader(event)
	process.Run(tb, cmd, 0)
}

// Confinement returns how the runtime has really started a container.
func Confinement(tb testing.TB, containerID string) (uid int, readOnlyRoot bool) {
	tb.Helper()
	var spec struct {
		Process struct{ User struct{ UID int } }
		Root    struct{ ReadOnly bool }
	}
	if err := json.Unmarshal([]byte(ctr(tb, "containers", "info", "--spec", runtimeID(containerID))), &spec); err != nil {
		tb.Fatal(err)
	}
	return spec.Process.User.UID, spec.Root.ReadOnly
}
