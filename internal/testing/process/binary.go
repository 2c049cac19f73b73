package process

import (
	"fmt"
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
	info, ok := debug.ReadBuildInfo()
	return build(tb, command, ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}))
}

// PlainBinary is [Binary] without the race detector, which multiplies a program's memory.
func PlainBinary(tb testing.TB, command string) string {
	tb.Helper()
	return build(tb, command, false)
}

func build(tb testing.TB, command string, race bool) string {
	tb.Helper()
	binaries.Lock()
	defer binaries.Unlock()
	if binaries.dir == "" {
		var err error
		if binaries.dir, err = os.MkdirTemp("", "keelson-bin-"); err != nil {
			tb.Fatal(err)
		}
	}
	binary := filepath.Join(binaries.dir, fmt.Sprint("race-", race), path.Base(command))
	if _, err := os.Stat(binary); err == nil {
		return binary
	}
	cmd := exec.CommandContext(tb.Context(), "go", "build", "-ldflags=-s -w", "-o", binary,
		fmt.Sprint("-race=", race), fmt.Sprint("-trimpath=", !race), "github.com/keelson/keelson/"+command)
	if !race { // As "make dist" does, so that the two share their compiled dependencies.
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		tb.Fatalf("build %s: %v\n%s", command, err, out)
	}
	return binary
}

// RemoveBinaries removes what [Binary] has built.
func RemoveBinaries() { _ = os.RemoveAll(binaries.dir) }
