package main

import (
	"fmt"
	"go/format"
	"os"
	"strings"
	"testing"
)

func TestEveryMarkApplies(t *testing.T) {
	mutants, err := load(os.DirFS("../../.."))
	if err != nil || len(mutants) == 0 {
		t.Fatalf("%d marks: %v", len(mutants), err)
	}
	for _, m := range mutants {
		if _, err := format.Source([]byte(m.source)); err != nil {
			t.Errorf("%s: %v", m.label(), err)
		}
	}
}

func TestMarksChangeTheStatementBelow(t *testing.T) {
	const refused = "f.go:3:1: want skip above a statement"
	for body, want := range map[string]string{
		"//mutant:skip P\nx++":                          "if false { x++ }",
		"//mutant:true P\nif y := f(); y { x++ }":       "if y := f(); (y) || true { x++ }",
		"//mutant:false P\nfor a || b {}":               "for (a || b) && false {}",
		"switch {\n//mutant:false P\ncase a: x++\n}":    "case (a) && false: x++",
		"//mutant:false P\nx++":                         refused,
		"//mutant:false P\nfor {}":                      refused,
		"//mutant:skip\nx++":                            refused,
		"//mutant:swap P\nx++":                          refused,
		"//mutant:skip P\n\nx++":                        refused,
		"switch {\n//mutant:false P\ncase a, b: x++\n}": "f.go:4:1: want skip",
	} {
		mutants, err := parse("f.go", "package p\nfunc f() {\n"+body+"\n}")
		if got := fmt.Sprint(mutants, err); !strings.Contains(got, want) {
			t.Errorf("%q gave %s, want %q", body, got, want)
		}
	}
}
