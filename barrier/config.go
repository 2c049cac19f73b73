package barrier

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/keelson/keelson/internal/task"
)

// Config configures a [Barrier]. The zero value gives one without checks, which
// is controlled by [Barrier.Open] and [Barrier.Reset].
type Config struct {
	// Checks say, by name, whether each dependency is usable. They run
	// concurrently. A panic is a failure. A check that is still running at its
	// Timeout has failed, and is abandoned, so it may overlap its next call.
	// Names appear in errors and in a header: printable text, up to 253 bytes.
	Checks map[string]func(context.Context) error

	// Interval is the time from the start of one call of a check to the start of
	// the next, which also waits for the first to return or time out. Timeout
	// limits each call. Both default to 5s, and are at least 1ms.
	Interval, Timeout time.Duration

	// Failures is how many failures of one check in a row reset an open barrier.
	// The default is 3. Any failure keeps a closed barrier closed.
	Failures int

	// MaxClosed makes [Barrier.Live] fail once the barrier has been closed for
	// longer. By default Live never fails.
	MaxClosed time.Duration

	// StepDownAfter is how long a leader waits at the closed barrier, in Guard or
	// Wait, before it steps down. The default is MaxClosed, or 2m without that. Make it
	// negative, for never, if the leader has other work to do meanwhile.
	StepDownAfter time.Duration

	// StopTimeout is how long work may outlive its context, or a hook may take,
	// before Run or a guarded function returns [ErrStuck]. The default is 30s; a
	// negative value waits forever.
	StopTimeout time.Duration

	// Logger receives changes of state. The default is [slog.Default].
	Logger *slog.Logger

	// Hooks observe the barrier.
	Hooks Hooks
}

const (
	maxName     = 253
	minDuration = time.Millisecond
)

// complete fills in the defaults and refuses what is wrong.
func (c *Config) complete() error {
	c.Interval = cmp.Or(c.Interval, 5*time.Second)
	c.Timeout = cmp.Or(c.Timeout, 5*time.Second)
	c.Failures = cmp.Or(c.Failures, 3)
	c.StopTimeout = cmp.Or(c.StopTimeout, task.DefaultStopTimeout)
	c.StepDownAfter = cmp.Or(c.StepDownAfter, c.MaxClosed, task.DefaultStartTimeout)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	switch {
	case c.Interval < minDuration:
		return fmt.Errorf("Config.Interval (%v) must be at least %v", c.Interval, minDuration)
	case c.Timeout < minDuration:
		return fmt.Errorf("Config.Timeout (%v) must be at least %v", c.Timeout, minDuration)
	case c.Failures < 0:
		return fmt.Errorf("Config.Failures (%d) must not be negative", c.Failures)
	case c.MaxClosed < 0:
		return fmt.Errorf("Config.MaxClosed (%v) must not be negative", c.MaxClosed)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Checks)) {
		switch {
		case len(name) > maxName:
			return fmt.Errorf("Config.Checks: the name %.20q... has %d bytes; the limit is %d", name, len(name), maxName)
		case strings.TrimSpace(name) == "", !utf8.ValidString(name), strings.ContainsFunc(name, unicode.IsControl):
			return fmt.Errorf("Config.Checks: the name %q must be printable text", name)
		case c.Checks[name] == nil:
			return fmt.Errorf("Config.Checks[%q] is nil", name)
		}
	}
	return nil
}
