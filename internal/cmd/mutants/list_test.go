package main

import (
	"fmt"
	"go/format"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func TestEveryBreakStillAppliesAndNamesATest(t *testing.T) {
	root := os.DirFS("../../..")
	mutants, err := load(root)
	if err != nil {
		t.Fatal(err)
	}
	labels := map[string]bool{}
	for _, m := range mutants {
		if labels[m.label()] {
			t.Errorf("%s: it is listed twice", m.label())
		}
		labels[m.label()] = true

		source, err := m.apply(root)
		if err == nil {
			_, err = format.Source([]byte(source))
		}
		if err != nil {
			t.Errorf("%s: %v", m.label(), err)
		}

		files, _ := fs.Glob(root, m.pkg+"/*_test.go")
		if !slices.ContainsFunc(files, func(name string) bool {
			tests, err := fs.ReadFile(root, name)
			return err == nil && strings.Contains(string(tests), "\nfunc "+m.test+"(")
		}) {
			t.Errorf("%s: %s has no %s", m.label(), m.pkg, m.test)
		}
	}
}

const header = "promise p\nfile f.go\ntest pkg TestF\n"

func TestEditsIgnoreSpacingAndMustMatchOnce(t *testing.T) {
	root := fstest.MapFS{"f.go": {Data: []byte("a(1)\n\tb  c\nd d")}}
	for edits, want := range map[string]string{
		"- a(1)\n- b c\n+ x\n+ y":        "x\ny\nd d<nil>",
		"- a(1)\n+\n# why\n- d d\n+ e\n": "\n\tb  c\ne<nil>",
		"- d\n+ e":                       `"d" occurs 2 times in f.go`,
		"- a(.)\n+ e":                    `"a(.)" occurs 0 times in f.go`,
	} {
		mutants, err := parse("list", header+edits)
		if err != nil || len(mutants) != 1 {
			t.Fatalf("%q gave %v, %v", edits, mutants, err)
		}
		if source, err := mutants[0].apply(root); source+fmt.Sprint(err) != want {
			t.Errorf("%q gave %q, %v", edits, source, err)
		}
	}
}

func TestMalformedEntryIsRefusedWithItsLine(t *testing.T) {
	for text, want := range map[string]string{
		header:                                "4: an entry needs",
		header + "- a":                        "5: an entry needs",
		header + "+ a":                        `4: unexpected "+ a"`,
		header + "- a\n+ b\n" + header:        `6: unexpected "promise p"`,
		"promise p\nfile f\ntest T\n- a\n+ b": "6: an entry needs",
	} {
		if _, err := parse("list", text); !strings.HasPrefix(fmt.Sprint(err), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}
