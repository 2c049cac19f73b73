package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// A value is a flag that a function parses.
type value struct {
	kind, text string
	list       bool
	parse      func(string) error
}

func (v *value) Type() string   { return v.kind }
func (v *value) String() string { return v.text }

func (v *value) Set(text string) error {
	v.text = text
	return v.parse(text)
}

// Func defines a flag that parse is given each time. Help shows kind after its name.
func (c *Command) Func(name, kind, usage string, parse func(string) error) {
	c.Flags.Var(&value{kind: kind, parse: parse}, name, usage)
}

// List defines a flag that may be repeated, or hold several items separated by
// commas or spaces. A blank one is refused, since it is usually an unset variable.
func (c *Command) List(name, kind, usage string, parse func(item string) error) {
	c.Flags.Var(&value{kind: kind, list: true, parse: func(text string) error {
		items := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
		if len(items) == 0 {
			return errors.New("it is blank")
		}
		for _, item := range items {
			if err := parse(item); err != nil {
				return err
			}
		}
		return nil
	}}, name, usage)
}

// Choice defines a flag with fixed values, in any letter case. The first is the default.
func (c *Command) Choice(name, usage string, choices ...string) *string {
	chosen, list := choices[0], strings.Join(choices, " or ")
	c.Flags.Var(&value{kind: "word", text: chosen, parse: func(text string) error {
		if chosen = strings.ToLower(text); !slices.Contains(choices, chosen) {
			return errors.New("it must be " + list)
		}
		return nil
	}}, name, usage+": "+list)
	return &chosen
}

// Duration defines a flag that takes a duration, or bare seconds, of at least minimum.
func (c *Command) Duration(name string, d, minimum time.Duration, usage string) *time.Duration {
	return c.duration(name, d, minimum, usage, func(text string) (time.Duration, error) {
		if _, err := strconv.Atoi(text); err == nil {
			text += "s"
		}
		return parseDuration(text, "it must be seconds, or a duration such as 90s or 10m")
	})
}

// DurationWithUnit is Duration without bare seconds, for where it would do harm to
// take minutes for them.
func (c *Command) DurationWithUnit(name string, d, minimum time.Duration, usage string) *time.Duration {
	return c.duration(name, d, minimum, usage, func(text string) (time.Duration, error) {
		return parseDuration(text, "it must be a duration with its unit, such as 90s or 10m")
	})
}

func parseDuration(text, complaint string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ToLower(text))
	if err != nil {
		return 0, errors.New(complaint)
	}
	return d, nil
}

func (c *Command) duration(name string, d, minimum time.Duration, usage string, parse func(string) (time.Duration, error)) *time.Duration {
	c.Flags.Var(&value{kind: "duration", text: d.String(), parse: func(text string) (err error) {
		if d, err = parse(text); err != nil {
			return err
		}
		if d < minimum {
			return fmt.Errorf("it must be at least %v", minimum)
		}
		return nil
	}}, name, usage)
	return &d
}

// ParseURL reads the address of an HTTP API. Its
// errors do not repeat the text, which may hold a password.
func ParseURL(text string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, errors.New("it must be a URL that starts with http:// or https://")
	}
	return u, nil
}

type logLevel slog.Level

func (l *logLevel) Type() string   { return "level" }
func (l *logLevel) String() string { return strings.ToLower(slog.Level(*l).String()) }

// Set also takes the names of logrus, which the replaced programs used.
func (l *logLevel) Set(text string) error {
	level, ok := map[string]slog.Level{
		"trace": slog.LevelDebug, "debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn,
		"warning": slog.LevelWarn, "error": slog.LevelError, "fatal": slog.LevelError, "panic": slog.LevelError,
	}[strings.ToLower(text)]
	if !ok {
		return errors.New("it must be debug, info, warn or error")
	}
	*l = logLevel(level)
	return nil
}

// Printable escapes whatever in text could move a terminal's cursor or forge a line.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
