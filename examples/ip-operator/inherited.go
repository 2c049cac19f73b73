package main

import (
	"cmp"
	"strings"

	"github.com/keelson/keelson/examples/internal/cli"
)

// defineInheritedFlags accepts the flags that Akash's operator gets from its parent commands.
// They are hidden, and none refuses a value, since a Deployment that has one must start.
func defineInheritedFlags(cmd *cli.Command) {
	f := cmd.Flags
	translate := func(name, ours string, values map[string]string) {
		f.Func(name, "", func(text string) error {
			if !f.Changed(ours) {
				_ = f.Set(ours, cmp.Or(values[strings.ToLower(text)], text)) // Such as a level for each module, which means nothing here.
			}
			return nil
		})
	}
	translate("log_level", "log-level", map[string]string{"trace": "debug", "fatal": "error", "panic": "error", "disabled": "error"})
	translate("log_format", "log-format", map[string]string{"plain": "text"})
	for _, name := range []string{"log_color", "log_timestamp", "grpc-port", "node"} {
		f.String(name, "", "")
	}
	f.Lookup("log_color").NoOptDefVal = "true"

	// Both spellings have the same variables, which must take upstream's values too.
	for inherited, ours := range map[string]string{"log_level": "log-level", "log_format": "log-format"} {
		cmd.Env(inherited, "AKASH_"+strings.ToUpper(inherited))
		cmd.NoEnv(ours)
	}
	for _, name := range []string{"log_level", "log_format", "log_color", "log_timestamp", "grpc-port", "node"} {
		f.Lookup(name).Hidden = true
	}
}
