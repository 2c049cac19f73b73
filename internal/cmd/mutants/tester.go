package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// A verdict is what became of a mutant.
type verdict string

const (
	caught   verdict = "caught"
	survived verdict = "SURVIVED"
	hung     verdict = "HUNG"    // A busy machine would look the same.
	invalid  verdict = "INVALID" // The test never ran, as when the mutant does not compile.
)

// A tester runs the tests of the module at root.
type tester struct {
	root    string
	timeout time.Duration
}

// passUnbroken checks that the mutants' tests pass, or their failures would prove nothing.
func (t tester) passUnbroken(ctx context.Context, mutants []mutant) error {
	passed := map[string]bool{}
	for _, m := range mutants {
		if passed[m.pkg()] {
			continue
		}
		if output, err := t.goTest(ctx, m.pkg()+"/...", ""); err != nil {
			return fmt.Errorf("the tests of %s fail unbroken: %w\n%s", m.pkg(), err, output)
		}
		passed[m.pkg()] = true
	}
	return nil
}

// try runs the tests of the mutant's package on it, and then those of the packages below.
func (t tester) try(ctx context.Context, m mutant) (v verdict, evidence string, err error) {
	dir, err := os.MkdirTemp("", "mutant")
	if err != nil {
		return "", "", err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	overlay, err := t.writeOverlay(dir, m)
	if err != nil {
		return "", "", err
	}
	output, err := t.goTest(ctx, m.pkg(), overlay)
	if err == nil { // Some code is used only by a package in a folder below.
		output, err = t.goTest(ctx, m.pkg()+"/...", overlay)
	}
	if ctx.Err() != nil || err != nil && !errors.As(err, new(*exec.ExitError)) {
		return "", "", errors.Join(ctx.Err(), err)
	}
	v, evidence = judge(output, err == nil)
	return v, evidence, nil
}

func (t tester) writeOverlay(dir string, m mutant) (string, error) {
	original, err := filepath.Abs(filepath.Join(t.root, m.file))
	if err != nil {
		return "", err
	}
	broken, overlay := filepath.Join(dir, filepath.Base(m.file)), filepath.Join(dir, "overlay.json")
	config, err := json.Marshal(map[string]map[string]string{"Replace": {original: broken}})
	return overlay, errors.Join(err, os.WriteFile(broken, []byte(m.source), 0o600), os.WriteFile(overlay, config, 0o600))
}

// goTest skips what it can of the build, which is nearly all of the cost. The
// compiler's flags apply only to pkg, so its dependencies stay cached.
func (t tester) goTest(ctx context.Context, pkg, overlay string) (string, error) {
	// No examples: -failfast does not skip them, and under a fault one may wait for ever.
	cmd := exec.CommandContext(ctx, "go", "test", "-count=1", "-failfast", "-skip=^Example", "-vet=off", "-gcflags=-N -l -dwarf=false", "-ldflags=-s -w",
		"-timeout="+t.timeout.String(), "./"+pkg)
	cmd.Dir = t.root
	cmd.Env = append(cmd.Environ(), "RAPID_SEED=1", "RAPID_NOFAILFILE=true", "RAPID_SHRINKTIME=1ms")
	if overlay != "" { // In the environment, so that it also reaches a binary that the test builds.
		cmd.Env = append(cmd.Env, "GOFLAGS="+os.Getenv("GOFLAGS")+" '-overlay="+overlay+"'")
	}
	output, err := cmd.CombinedOutput()
	return string(output), err
}

var (
	unbuilt = regexp.MustCompile(`: build \S+: (exit status|signal:)`) // a program that a test builds
	failure = regexp.MustCompile(`(?m)^(--- FAIL|panic): .*`)
)

// judge reads the output of a broken run. The evidence of a catch is the test that failed.
func judge(output string, passed bool) (v verdict, evidence string) {
	switch {
	case passed:
		return survived, "it passed"
	case strings.Contains(output, "panic: test timed out"):
		return hung, "it timed out"
	case failure.MatchString(output) && !unbuilt.MatchString(output):
		return caught, fmt.Sprintf("%.120s", strings.Join(strings.Fields(failure.FindString(output)), " "))
	}
	return invalid, "it did not run\n" + strings.TrimSpace(output)
}
