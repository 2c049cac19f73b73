package main

import (
	"errors"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
)

// FuzzRepeatedSelector checks that a selector given twice selects what both do.
func FuzzRepeatedSelector(f *testing.F) {
	f.Add("a=1", "b!=2", "a=1,b=3")
	f.Add("", "a in (1,2)", "a=2")
	f.Add("a=", "!b", "a=")
	f.Add("a", "", "b=1")
	f.Fuzz(func(t *testing.T, first, second, has string) {
		first, second = strings.TrimSpace(first), strings.TrimSpace(second) // As package cli does.
		a, errA := labels.Parse(first)
		b, errB := labels.Parse(second)
		set, errSet := labels.ConvertSelectorToLabelsMap(has)
		// No command line holds a zero byte, which ends a selector early.
		if errors.Join(errA, errB, errSet) != nil || strings.Contains(first+second, "\x00") {
			return
		}
		flag := selector{text: defaultServiceSelector}
		if err := errors.Join(flag.Set(first), flag.Set(second)); err != nil {
			t.Fatal(err)
		}
		if both, err := labels.Parse(flag.text); err != nil || both.Matches(set) != (a.Matches(set) && b.Matches(set)) {
			t.Errorf("%q and %q became %q, %v", first, second, flag.text, err)
		}
	})
}
