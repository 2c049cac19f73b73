package cli_test

import (
	"context"
	"log/slog"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/keelson/keelson/examples/internal/cli"
)

// An outcome is what a command line came to.
type outcome struct {
	status     int
	complaint  string
	wait       time.Duration
	items      []string
	color, url string
}

func outcomeOf(t *testing.T, args ...string) (o outcome) {
	var out strings.Builder
	c := cli.New("app", "FUZZED", "", slog.LevelInfo)
	c.Stdout, c.Stderr = &out, &out
	wait, color := c.Duration("wait", time.Minute, time.Second, ""), c.Choice("color", "", "red", "green")
	c.List("item", "text", "", func(item string) error { o.items = append(o.items, item); return nil })
	c.Flags.StringVar(&o.url, "url", "", "")
	o.status = c.Execute(t.Context(), args, func(context.Context, []string) error { return nil })
	o.complaint, o.wait, o.color = out.String(), *wait, *color
	return o
}

func unprintable(r rune) bool { return !unicode.IsPrint(r) }

func FuzzFlagValue(f *testing.F) {
	for _, seed := range []string{"90", "1H30m", "9223372037", "-1", " GREEN\n", "a, b\u00a0c", ",", "Warning", "\x1b[2J\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		accepted := func(flag string) (outcome, bool) {
			o := outcomeOf(t, flag+"="+text)
			line := strings.TrimSuffix(o.complaint, "\n")
			if o.status != 0 && (o.status != 2 || !strings.Contains(line, flag) || strings.ContainsFunc(line, unprintable)) {
				t.Errorf("%s: exit status %d: %q", flag, o.status, o.complaint)
			}
			return o, o.status == 0
		}
		word := strings.ToLower(strings.TrimSpace(text))

		if o, ok := accepted("--wait"); ok {
			seconds, bare := new(big.Int).SetString(word, 10)
			if o.wait < time.Second || bare && seconds.Cmp(big.NewInt(int64(o.wait/time.Second))) != 0 {
				t.Errorf("--wait is %v", o.wait)
			}
		}
		if o, ok := accepted("--color"); ok != (word == "red" || word == "green") || ok && o.color != word {
			t.Errorf("--color: %+v", o)
		}
		items := strings.Fields(strings.ReplaceAll(text, ",", " "))
		if o, ok := accepted("--item"); ok != (len(items) > 0) || !slices.Equal(o.items, items) {
			t.Errorf("--item: %+v", o)
		}
		if _, ok := accepted("--log-level"); ok != slices.Contains(strings.Fields("trace debug info warn warning error fatal panic"), word) {
			t.Errorf("--log-level accepted: %v", ok)
		}
	})
}

// FuzzMistypedSecret checks that the complaint about a misplaced flag does not depend on its value.
func FuzzMistypedSecret(f *testing.F) {
	for _, seed := range []string{"https://user:password@host/?key=1", "0 ", " token", "pass word\n2", `pass"word\`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, secret string) {
		if strings.TrimSpace(secret) == "" {
			return
		}
		for _, start := range [][]string{{"-url="}, {"---url="}, {"--uri="}, {"--wait", "--url="}} {
			with := func(value string) outcome {
				args := slices.Clone(start)
				args[len(args)-1] += value
				return outcomeOf(t, args...)
			}
			if got, want := with(secret), with("x"); got.status != 2 || got.complaint != want.complaint {
				t.Errorf("%q: exit status %d: %s", start, got.status, got.complaint)
			}
		}
	})
}

func FuzzParseURL(f *testing.F) {
	for _, seed := range []string{" HTTP://user:password@[::1]:80/a?b\n", "http://:80", "http:host", "ftp://host", "http://a b"} {
		f.Add(seed)
	}
	_, refusal := cli.ParseURL("")
	f.Fuzz(func(t *testing.T, text string) {
		u, err := cli.ParseURL(text)
		if err != nil {
			if err.Error() != refusal.Error() {
				t.Errorf("the error depends on the text: %v", err)
			}
			return
		}
		again, err := cli.ParseURL(u.String())
		if err != nil || again.Host != u.Host || u.Hostname() == "" || !strings.HasPrefix(u.String(), "http") {
			t.Errorf("%q gave %v, and then %v, %v", text, u, again, err)
		}
	})
}

func FuzzPrintable(f *testing.F) {
	for _, seed := range []string{"plain 'é'", "a\r\nb\x1b[2J", "\u202e\xff\x9b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		out := cli.Printable(text)
		if strings.ContainsFunc(out, unprintable) || strings.ToValidUTF8(out, "") != out || cli.Printable(out) != out || len(out) < len(text) {
			t.Errorf("%q gave %q", text, out)
		}
	})
}
