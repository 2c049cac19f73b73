package cli_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/examples/internal/cli"
)

func TestCommandLines(t *testing.T) {
	for _, test := range []struct {
		args, env []string
		status    int
		want      string
	}{
		{nil, nil, 0, `"default" 1m0s [] []`},
		{[]string{"word", "--name", " a\n", "--wait=90", "--item", "x, y", "--item=z"}, nil, 0, `"a" 1m30s [x y z] [word]`},
		{[]string{"--item=x"}, []string{"APP_ITEM=y", "APP_WAIT=2M", "APP_NAME=", "OLD_NAME=old"}, 0, `"old" 2m0s [x] []`},
		{nil, []string{"APP_NAME=", "APP_WAIT=", "APP_VERSION=1.2.3"}, 0, `"" 1m0s [] []`},
		{nil, []string{"APP_ITEM="}, 2, "it is blank"},
		{[]string{"-l", "TRACE", "--log-format=JSON"}, nil, 0, `"level":"DEBUG"`},
		{[]string{"-h"}, []string{"APP_WAIT=junk"}, 0, "--wait duration"},
		{[]string{"--version"}, nil, 0, "unreleased\n"},
		{[]string{"--nope"}, nil, 2, "unknown flag: --nope"},
		{[]string{"--item", ""}, nil, 2, `"--item" flag: it is blank`},
		{[]string{"--wait", "0"}, nil, 2, `"--wait" flag: it must be at least 1s`},
		{nil, []string{"APP_LOG_LEVEL=loud"}, 2, "APP_LOG_LEVEL: "},
		{[]string{"-name=SECRET"}, nil, 2, "in -name=... (see"},
		{[]string{"--log-level", "--name=SECRET"}, nil, 2, `"--name=..."`},
		{[]string{"fail"}, nil, 1, "app: one\\x1b[2J\n  two\n"},
	} {
		t.Run(fmt.Sprint(test.args, test.env), func(t *testing.T) {
			for _, setting := range test.env {
				name, value, _ := strings.Cut(setting, "=")
				t.Setenv(name, value)
			}
			var out strings.Builder
			var items []string
			c := cli.New("app", "APP", "Usage\n\nFLAGS\n", slog.LevelInfo)
			c.Stdout, c.Stderr = &out, &out
			name, wait := c.Flags.String("name", "default", ""), c.Duration("wait", time.Minute, time.Second, "")
			c.Env("name", "OLD_NAME")
			c.List("item", "text", "", func(item string) error { items = append(items, item); return nil })
			status := c.Execute(t.Context(), test.args, func(_ context.Context, args []string) error {
				if len(args) > 0 && args[0] == "fail" {
					return errors.New("one\x1b[2J\ntwo")
				}
				c.Log.Debug("running")
				fmt.Fprintf(&out, "%q %v %v %v", *name, *wait, items, args)
				return nil
			})
			if status != test.status || !strings.Contains(out.String(), test.want) {
				t.Errorf("exit status %d:\n%s", status, &out)
			}
		})
	}
}
