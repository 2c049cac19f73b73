package openstack

import (
	"strings"
	"testing"
)

func FuzzParseRef(f *testing.F) {
	const id = "0B7E4C1A-0000-4000-8000-00000000000f"
	for _, seed := range []string{id, id + "\n", id[1:], "private", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r := parseRef("--subnet", text)
		shape := strings.Map(func(c rune) rune {
			if strings.ContainsRune("0123456789abcdefABCDEF", c) {
				return '0'
			}
			return c
		}, text)
		_, byID := r.matches(strings.ToLower(text), "other "+text)
		_, byName := r.matches("other", text)
		if isID := shape == "00000000-0000-0000-0000-000000000000"; text != "" && (byID != isID || byName == isID) {
			t.Errorf("%q gave %+v", text, r)
		}
	})
}
