package process

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
)

var binaries struct {
	sync.Mutex
	dir string
}

// Binary builds one of the module's commands, such as "examples/octavia-lb", once
// per test binary, and with the race detector if that has it. TestMain must call
// [RemoveBinaries].
func Binary(tb testing.TB, command string) string {
	tb.Helper()
	binaries.Lock()
	defer binaries.Unlock()
	if binaries.dir == "" {
		var err error
		if binaries.dir, err = os.MkdirTemp("", "keelson-bin-"); err != nil {
			tb.Fatal(err)
		}
	}
	binary := filepath.Join(binaries.dir, path.Base(command))
	if _, err := os.Stat(binary); err == nil {
		return binary
	}
	args := []string{"build", "-o", binary}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if out, err := exec.CommandContext(tb.Context(), "go", append(args, "github.com/keelson/keelson/"+command)...).CombinedOutput(); err != nil {
		tb.Fatalf("build %s: %v\n%s", command, err, out)
	}
	return binary
}

// RemoveBinaries removes what [Binary] has built.
func RemoveBinaries() { _ = os.RemoveAll(binaries.dir) }
