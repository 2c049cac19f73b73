package hetzner

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/internal/errclass"
)

// FuzzEditedLabels starts from a real mark, since a fuzzer cannot guess its digests.
func FuzzEditedLabels(f *testing.F) {
	f.Add("my-operator", "default/web:443", "team", "web")
	f.Add("\xff", strings.Repeat("k", 100), partLabel+"1", "")
	f.Add("a", "b", partLabel+"1", "\n")
	f.Fuzz(func(t *testing.T, owner, key, label, value string) {
		mark := fipalloc.Mark{Owner: owner, Key: key}
		_, labels, err := encodeMark(mark)
		if err != nil {
			return
		}
		if got := decodeMark(labels); got != mark {
			t.Fatalf("%q came back as %q", mark, got)
		}
		old, ours := labels[label]
		labels[label] = value
		switch got := decodeMark(labels); {
		case got != mark && got != fipalloc.Mark{}:
			t.Errorf("%q turned into %q", mark, got)
		case got == mark && ours && old != value:
			t.Errorf("damage to %s went unnoticed", label)
		case got != mark && !strings.HasPrefix(label, "keelson."):
			t.Errorf("the label %q hid the mark", label)
		}
	})
}

func FuzzParseID(f *testing.F) {
	for _, seed := range []string{" 42\n", "042", "+1", "0", "9223372036854775807", "9223372036854775808"} {
		f.Add(seed)
	}
	number := regexp.MustCompile(`^[1-9][0-9]*$`)
	f.Fuzz(func(t *testing.T, text string) {
		want, tooBig := strconv.ParseUint(strings.TrimSpace(text), 10, 63)
		valid := tooBig == nil && number.MatchString(strings.TrimSpace(text))
		if id, err := parseID("server", text); valid && (err != nil || uint64(id) != want) || !valid && !errclass.IsTerminal(err) {
			t.Errorf("%q gave %d, %v", text, id, err)
		}
	})
}

// FuzzRedact checks that no eight characters of the token survive it.
func FuzzRedact(f *testing.F) {
	const token = "jEheVytlAoFl7F8MqUQ7jAo2hOXASztXjEheVytl0123456789abcdefghijklmn"
	f.Add("the token ", uint8(0), uint8(64), " is wrong")
	f.Add(token[:5], uint8(5), uint8(3), token[20:30])
	f.Add(strings.Repeat("x", 2030), uint8(0), uint8(64), "")
	f.Fuzz(func(t *testing.T, before string, from, length uint8, after string) {
		part := token[int(from)%len(token):]
		out := (&Provider{cfg: Config{Token: token}}).redact(before + part[:min(len(part), int(length))] + after)
		for i := range len(token) - 7 {
			if strings.Contains(out, token[i:i+8]) {
				t.Fatalf("%q is left in %q", token[i:i+8], out)
			}
		}
	})
}
