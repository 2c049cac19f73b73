//go:build release

package release

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	module  = "github.com/keelson/keelson"
	version = "v0.99.0"
	root    = "../../.."
)

// A shell runs commands in one directory, with one environment.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

// checkout returns a shell in the working tree, with the caller's own settings.
func checkout(t *testing.T) shell { return shell{t, root, os.Environ()} }

func (s shell) in(dir string) shell {
	s.dir = dir
	return s
}

func (s shell) with(settings ...string) shell {
	s.env = slices.Concat(s.env, settings)
	return s
}

// try returns a command's standard output, trimmed.
func (s shell) try(name string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(s.t.Context(), name, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = s.dir, s.env, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

func (s shell) run(name string, args ...string) string {
	s.t.Helper()
	out, err := s.try(name, args...)
	must(s.t, err)
	return out
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(text)
}

func write(t *testing.T, text string, path ...string) {
	t.Helper()
	name := filepath.Join(path...)
	must(t, os.MkdirAll(filepath.Dir(name), 0o755))
	must(t, os.WriteFile(name, []byte(text), 0o644))
}
