package apptest

import (
	"os/exec"
	"testing"
)

// FirstRelease is the commit whose programs and stored formats every later one must still serve.
const FirstRelease = "c3a02c4291e3fde27b8aacc01a75289ae9d4e387"

// ReleasedSource returns a directory with the tree of [FirstRelease].
func ReleasedSource(tb testing.TB) string {
	tb.Helper()
	dir := tb.TempDir()
	const script = `git -C "$(git rev-parse --show-toplevel)" archive "$0" | tar -x -C "$1"`
	if out, err := exec.CommandContext(tb.Context(), "bash", "-o", "pipefail", "-c", script, FirstRelease, dir).CombinedOutput(); err != nil {
		tb.Fatalf("%v: %s\nif this clone is shallow, run: git fetch --unshallow", err, out)
	}
	return dir
}
