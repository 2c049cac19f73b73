package hetzner

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	"pgregory.net/rapid"

	"github.com/keelson/keelson/fipalloc"
)

// These values are on addresses in the field. They were computed apart from this
// package, and must never change.
func TestStoredFormat(t *testing.T) {
	mark := fipalloc.Mark{Owner: "my-operator/prod", Key: "default/web:443"}
	stored := map[string]string{
		"keelson.v1.owner":  "e78d70f7c98dc3ffb68005c4e14d6eeb43187b38",
		"keelson.v1.id":     "7c5ef34cf388abdf7e7d0ca449b7c188b1a2cc41",
		"keelson.v1.mark.0": "nnswk3dtn5xc45rrhjwxsllpobsxeylun5zc64dsn5sduzdfmzqxk3duf53wkyr",
		"keelson.v1.mark.1": "fgnatinbt",
	}
	name, labels, err := encodeMark(mark)
	if err != nil || name != "keelson-7c5ef34cf388abdf7e7d0ca449b7c188b1a2cc41" || !maps.Equal(labels, stored) {
		t.Errorf("wrote %s, %v, %v", name, labels, err)
	}
	if stored["team"] = "web"; decodeMark(stored) != mark {
		t.Errorf("read %+v", decodeMark(stored))
	}
}

func TestLabelsCarryAnyMarkWholeOrNotAtAll(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		mark := fipalloc.Mark{Owner: rapid.StringN(1, 5, 10).Draw(t, "owner"), Key: rapid.OneOf(
			rapid.StringN(1, 70, 70), rapid.Map(rapid.IntRange(1, 213), func(n int) string { return strings.Repeat("k", n) }),
		).Draw(t, "key")}
		if rapid.Bool().Draw(t, "longest") {
			text, _ := mark.Encode()
			mark.Key += strings.Repeat("k", 255-len(text))
		}
		_, labels, err := encodeMark(mark)
		if err != nil || decodeMark(labels) != mark {
			t.Fatalf("%v gave back %+v, %v", labels, decodeMark(labels), err)
		}
		for key, value := range labels {
			if ok, err := hcloud.ValidateResourceLabels(map[string]any{key: value}); !ok {
				t.Fatal(err)
			}
		}
		delete(labels, rapid.SampledFrom(slices.Sorted(maps.Keys(labels))).Draw(t, "lost"))
		if got := decodeMark(labels); got != (fipalloc.Mark{}) {
			t.Fatalf("damaged labels gave %+v", got)
		}
	})
}

func FuzzDecodeMark(f *testing.F) {
	f.Add("e78d70f7c98dc3ffb68005c4e14d6eeb43187b38", "7c5ef34cf388abdf7e7d0ca449b7c188b1a2cc41",
		"nnswk3dtn5xc45rrhjwxsllpobsxeylun5zc64dsn5sduzdfmzqxk3duf53wkyr", "fgnatinbt")
	f.Add("", "", "A=", "\n")
	f.Fuzz(func(t *testing.T, owner, id, first, second string) {
		mark := decodeMark(map[string]string{ownerLabel: owner, idLabel: id, partLabel + "0": first, partLabel + "1": second})
		if text, err := mark.Encode(); mark != (fipalloc.Mark{}) && (err != nil || digest(text) != id || digest(mark.Owner) != owner) {
			t.Errorf("accepted %+v", mark)
		}
	})
}
