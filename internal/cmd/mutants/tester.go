package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A verdict is what became of a break.
type verdict string

const (
	caught   verdict = "caught"
	survived verdict = "SURVIVED"
	hung     verdict = "HUNG"    // A busy machine would look the same.
	invalid  verdict = "INVALID" // The test never ran, as when the break does not compile.
)

// A tester runs the tests of the module at root.
type tester struct {
	root    string
	timeout time.Duration
}

// passUnbroken checks that the mutants' tests pass, or their failures would prove nothing.
func (t tester) passUnbroken(ctx context.Context, mutants []mutant) error {
	tests := map[string][]string{}
	for _, m := range mutants {
		if !slices.Contains(tests[m.pkg], m.test) {
			tests[m.pkg] = append(tests[m.pkg], m.test)
		}
	}
	for _, pkg := range slices.Sorted(maps.Keys(tests)) {
		output, err := t.goTest(ctx, pkg, tests[pkg], "")
		if err != nil {
			return fmt.Errorf("the tests of %s fail unbroken: %w\n%s", pkg, err, output)
		}
		for _, test := range tests[pkg] {
			if !strings.Contains(output, "--- PASS: "+test+" ") {
				return fmt.Errorf("%s of %s is skipped or missing", test, pkg)
			}
		}
	}
	return nil
}

// try runs the mutant's test on the broken code.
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
	output, err := t.goTest(ctx, m.pkg, []string{m.test}, overlay)
	if _, exited := errors.AsType[*exec.ExitError](err); ctx.Err() != nil || err != nil && !exited {
		return "", "", errors.Join(ctx.Err(), err)
	}
	v, evidence = judge(output, err == nil)
	return v, evidence, nil
}

func (t tester) writeOverlay(dir string, m mutant) (string, error) {
	source, err := m.apply(os.DirFS(t.root))
	if err != nil {
		return "", err
	}
	original, err := filepath.Abs(filepath.Join(t.root, m.file))
	if err != nil {
		return "", err
	}
	broken, overlay := filepath.Join(dir, filepath.Base(m.file)), filepath.Join(dir, "overlay.json")
	config, err := json.Marshal(map[string]map[string]string{"Replace": {original: broken}})
	return overlay, errors.Join(err, os.WriteFile(broken, []byte(source), 0o600), os.WriteFile(overlay, config, 0o600))
}

// goTest skips what it can of the build, which is nearly all of the cost. The
// compiler's flags apply only to pkg, so its dependencies stay cached.
func (t tester) goTest(ctx context.Context, pkg string, tests []string, overlay string) (string, error) {
	limit := t.timeout * time.Duration(len(tests))
	cmd := exec.CommandContext(ctx, "go", "test", "-v", "-count=1", "-failfast", "-vet=off", "-gcflags=-N -l -dwarf=false", "-ldflags=-s -w",
		"-timeout="+limit.String(), "-run=^("+strings.Join(tests, "|")+")$", "./"+pkg)
	cmd.Dir = t.root
	cmd.Env = append(cmd.Environ(), "RAPID_SEED=1", "RAPID_NOFAILFILE=true", "RAPID_SHRINKTIME=1ms")
	if overlay != "" { // In the environment, so that it also reaches a binary that the test builds.
		cmd.Env = append(cmd.Env, "GOFLAGS="+os.Getenv("GOFLAGS")+" '-overlay="+overlay+"'")
	}
	output, err := cmd.CombinedOutput()
	return string(output), err
}

var (
	failure = regexp.MustCompile(`(?m)^(--- FAIL|panic): `)
	unbuilt = regexp.MustCompile(`: build \S+: (exit status|signal:)`) // from testenv.Binary
	message = regexp.MustCompile(`(?m)^(panic: | +\w+\.go:\d+: |got:\n).*`)
)

// judge reads the output of a broken run. The evidence of a catch is the test's first message.
func judge(output string, passed bool) (v verdict, evidence string) {
	switch {
	case passed:
		return survived, "it passed"
	case strings.Contains(output, "panic: test timed out"):
		return hung, "it timed out"
	case failure.MatchString(output) && !unbuilt.MatchString(output):
		return caught, fmt.Sprintf("%.120s", strings.Join(strings.Fields(message.FindString(output)), " "))
	}
	return invalid, "it did not run\n" + strings.TrimSpace(output)
}
