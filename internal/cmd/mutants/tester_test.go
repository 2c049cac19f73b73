package main

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/keelson/keelson/internal/testing/testenv"
)

// tiny returns a tester for a module with one function.
func tiny(t *testing.T) tester {
	t.Helper()
	root := t.TempDir()
	if err := os.CopyFS(root, fstest.MapFS{
		"go.mod": {Data: []byte("module tiny\ngo 1.26\n")},
		"p/p.go": {Data: []byte("package p\nfunc two() int { return 2 }\n")},
		"p/p_test.go": {Data: []byte(`package p
			import "testing"
			func TestEven(t *testing.T) { if two()%2 != 0 { t.Error("it is odd") } }`)},
		"q/q_test.go": {Data: []byte(`package q
			import "testing"
			func TestFails(t *testing.T) { t.Fail() }`)},
	}); err != nil {
		t.Fatal(err)
	}
	return tester{root: root, timeout: testenv.Timeout}
}

func returning(value string) mutant {
	return mutant{file: "p/p.go", promise: value, source: "package p\nfunc two() int { return " + value + " }\n"}
}

func TestOnlyAFailingTestIsACatch(t *testing.T) {
	var out strings.Builder
	err := run(t.Context(), &out, tiny(t), []mutant{returning("3"), returning("4"), returning("x")})
	if fmt.Sprint(err) != "2 of 3 mutants were not caught" {
		t.Errorf("got %v", err)
	}
	for _, want := range []string{"caught    p: 3", "FAIL: TestEven", "SURVIVED  p: 4", "INVALID   p: x", "undefined: x"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the report lacks %q:\n%s", want, &out)
		}
	}
	if v, _ := judge("=== RUN   TestEven\npanic: test timed out after 1m0s\n", false); v != hung {
		t.Errorf("a timeout counts as %s", v)
	}
	for _, cause := range []string{"exit status 1", "signal: killed"} {
		if v, _ := judge("    a_test.go:1: build examples/app: "+cause+"\n--- FAIL: TestApp (0.10s)\n", false); v != invalid {
			t.Errorf("a build that ends with %q counts as %s", cause, v)
		}
	}
}

func TestNothingIsTriedUnlessItsTestPassesUnbroken(t *testing.T) {
	module := tiny(t)
	for want, mutants := range map[string][]mutant{
		"no mutant is selected": nil,
		"fail unbroken":         {{file: "q/q.go"}},
	} {
		var out strings.Builder
		if err := run(t.Context(), &out, module, mutants); !strings.Contains(fmt.Sprint(err), want) || out.Len() > 0 {
			t.Errorf("got %v, want %q\n%s", err, want, &out)
		}
	}
}
