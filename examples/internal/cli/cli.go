// Package cli gives the applications the same flags, logs and exit statuses.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"regexp"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/pflag"
)

// version is set by the linker in a release build.
var version string

// A Command is one application's command line.
type Command struct {
	// Flags already has --help, --version, --log-level and --log-format.
	Flags *pflag.FlagSet
	// Log is set once the flags have been parsed.
	Log *slog.Logger
	// Stdout takes results, and Stderr everything else.
	Stdout, Stderr io.Writer

	name, envPrefix, usage string
	aliases                map[string][]string
	withoutEnv             map[string]bool
	level                  logLevel
	format                 *string
	help, version          *bool
}

// New returns a command. Each flag can also be set by a variable with envPrefix,
// such as PREFIX_LOG_LEVEL. In usage, the word FLAGS on a line of its own is
// replaced by their list.
func New(name, envPrefix, usage string, level slog.Level) *Command {
	c := &Command{
		Flags: pflag.NewFlagSet(name, pflag.ContinueOnError), Stdout: os.Stdout, Stderr: os.Stderr,
		name: name, envPrefix: envPrefix, usage: usage, aliases: map[string][]string{}, withoutEnv: map[string]bool{},
		level: logLevel(level),
	}
	c.Flags.SetOutput(io.Discard)
	c.Flags.VarP(&c.level, "log-level", "l", "debug, info, warn or error")
	c.format = c.Choice("log-format", "how logs are written", "text", "json")
	c.help = c.Flags.BoolP("help", "h", false, "print this help")
	c.version = c.Flags.Bool("version", false, "print the version")
	return c
}

// Env lets further variables set a flag. The first that is not empty wins, and the
// usual one comes before them all.
func (c *Command) Env(flag string, variables ...string) { c.aliases[flag] = variables }

// NoEnv keeps every variable from setting a flag.
func (c *Command) NoEnv(flag string) { c.withoutEnv[flag] = true }

// Main runs the command with a context that SIGTERM or an interrupt ends, and
// exits. A second signal kills it.
func (c *Command) Main(run func(ctx context.Context, args []string) error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	os.Exit(c.Execute(ctx, os.Args[1:], run))
}

// Execute returns the exit status: 2 for bad usage, 1 for any other error.
func (c *Command) Execute(ctx context.Context, args []string, run func(ctx context.Context, args []string) error) int {
	err := c.parse(args)
	switch {
	case err != nil:
	case *c.help:
		fmt.Fprint(c.Stdout, strings.Replace(c.usage, "\nFLAGS\n", "\nFlags:\n"+c.Flags.FlagUsagesWrapped(110), 1))
		fmt.Fprintf(c.Stdout, "\nEach flag can also be set in the environment, as in %s=debug.\n", c.variable("log-level"))
	case *c.version:
		fmt.Fprintln(c.Stdout, Version())
	default:
		options := &slog.HandlerOptions{Level: slog.Level(c.level)}
		if c.Log = slog.New(slog.NewTextHandler(c.Stderr, options)); *c.format == "json" {
			c.Log = slog.New(slog.NewJSONHandler(c.Stderr, options))
		}
		err = run(ctx, c.Flags.Args())
	}

	if err == nil {
		return 0
	}
	if errors.As(err, new(*usageError)) {
		fmt.Fprintf(c.Stderr, "%s: %s (see --help)\n", c.name, Printable(err.Error()))
		return 2
	}
	if c.Log != nil && *c.format == "json" {
		c.Log.ErrorContext(ctx, "exiting", "err", err)
		return 1
	}
	prefix := c.name + ": "
	for line := range strings.SplitSeq(strings.ReplaceAll(err.Error(), "\t", "    "), "\n") {
		fmt.Fprintln(c.Stderr, prefix+Printable(line))
		prefix = "  "
	}
	return 1
}

// pflag quotes an invalid value, and ends its other messages with the argument as it was typed.
var (
	quotedValue = regexp.MustCompile(`(-[\w-]+)=(?:\\.|[^"\\])+`)
	finalValue  = regexp.MustCompile(`(?s)(-[\w-]+)=.+`)
)

func (c *Command) parse(args []string) error {
	// A value read from a file or a Secret often ends in a newline.
	err := c.Flags.ParseAll(args, func(f *pflag.Flag, value string) error { return c.Flags.Set(f.Name, strings.TrimSpace(value)) })
	if err != nil {
		// The message may repeat a mistyped flag whole, and its value may be a secret.
		flagValue := finalValue
		if errors.As(err, new(*pflag.InvalidValueError)) {
			flagValue = quotedValue
		}
		return asUsage(errors.New(flagValue.ReplaceAllString(err.Error(), "$1=...")))
	}
	if *c.help {
		return nil
	}
	c.Flags.VisitAll(func(f *pflag.Flag) {
		if variable, value, ok := c.fromEnv(f); ok && !f.Changed && f.Name != "help" && !c.withoutEnv[f.Name] && err == nil {
			// A variable such as KUBEBUILDER_VERSION usually means something else.
			if problem := c.Flags.Set(f.Name, value); problem != nil && f.Name != "version" {
				err = fmt.Errorf("%s: %w", variable, problem)
			}
		}
	})
	return asUsage(err)
}

// fromEnv counts an empty variable only for a flag that can be empty, or must
// refuse it: an empty list of allowed addresses would let everyone in.
func (c *Command) fromEnv(f *pflag.Flag) (variable, text string, ok bool) {
	for _, name := range append([]string{c.variable(f.Name)}, c.aliases[f.Name]...) {
		text, set := os.LookupEnv(name)
		if text = strings.TrimSpace(text); text != "" {
			return name, text, true
		}
		if v, _ := f.Value.(*value); set && (f.Value.Type() == "string" || v != nil && v.list) {
			variable, ok = name, true
		}
	}
	return variable, "", ok
}

func (c *Command) variable(flag string) string {
	return c.envPrefix + "_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// Version returns the version of the running binary.
func Version() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return "unreleased"
}

type usageError struct{ error }

func (e *usageError) Unwrap() error { return e.error }

func asUsage(err error) error {
	if err == nil {
		return nil
	}
	return &usageError{err}
}

// Usagef reports a bad command line. The message should name the flag.
func Usagef(format string, args ...any) error { return asUsage(fmt.Errorf(format, args...)) }
