package fipalloc_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson/keelson/fipalloc"
)

// These are stored in clouds, and every later release has to read them.
var storedMarks = map[string]fipalloc.Mark{
	"keelson.v1:my-operator:default/web_1.x": {Owner: "my-operator", Key: "default/web_1.x"},
	"keelson.v1:a%3Ab:c":                     {Owner: "a:b", Key: "c"},
	"keelson.v1:a:b%3Ac":                     {Owner: "a", Key: "b:c"},
	"keelson.v1:A:%25%20%2B%7E%C3%A9%00%FF":  {Owner: "A", Key: "% +~é\x00\xff"},
}

func TestStoredFormat(t *testing.T) {
	for text, mark := range storedMarks {
		encoded, err := mark.Encode()
		if parsed, ok := fipalloc.ParseMark(text); encoded != text || parsed != mark || !ok {
			t.Errorf("%+v became %q, %v; %q became %+v", mark, encoded, err, text, parsed)
		}
	}
}

func TestNothingElseIsAMark(t *testing.T) {
	for _, text := range []string{
		"", "a:b", "keelson.v1:a", "keelson.v1:a:", "keelson.v1::b", "keelson.v1:a:b:c", "keelson.v1:a:b ", " keelson.v1:a:b",
		"Keelson.v1:a:b", "keelson.v2:a:b", "keelson.v1:a:%41", "keelson.v1:a:%3a", "keelson.v1:a:%", "keelson.v1:a:é",
	} {
		if mark, ok := fipalloc.ParseMark(text); ok || mark != (fipalloc.Mark{}) {
			t.Errorf("%q parsed as %+v", text, mark)
		}
	}
}

func TestMarkIsASCIIAndGivesBackAnyOwnerAndKey(t *testing.T) {
	field := rapid.Map(rapid.SliceOfN(rapid.Byte(), 1, 40), func(b []byte) string { return string(b) })
	printable := regexp.MustCompile(`^[!-~]+$`)
	rapid.Check(t, func(t *rapid.T) {
		mark := fipalloc.Mark{Owner: field.Draw(t, "owner"), Key: field.Draw(t, "key")}
		text, err := mark.Encode()
		if parsed, _ := fipalloc.ParseMark(text); parsed != mark || !printable.MatchString(text) {
			t.Fatalf("%q, %v parsed as %+v", text, err, parsed)
		}
	})
}

func TestLongestMark(t *testing.T) {
	mark := fipalloc.Mark{Owner: "o", Key: strings.Repeat("k", 242)}
	if text, err := mark.Encode(); len(text) != 255 {
		t.Errorf("%d bytes: %v", len(text), err)
	}
	mark.Key += "k"
	if _, err := mark.Encode(); !strings.Contains(fmt.Sprint(err), "256 bytes, and the limit is 255") {
		t.Errorf("got %v", err)
	}
}

func FuzzParseMarkAcceptsOnlyWhatEncodeGives(f *testing.F) {
	for text := range storedMarks {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		mark, ok := fipalloc.ParseMark(text)
		if again, err := mark.Encode(); ok != (err == nil) || ok && again != text {
			t.Errorf("%q parsed as %+v, which encodes as %q, %v", text, mark, again, err)
		}
	})
}
