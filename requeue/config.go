package requeue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/keelson/keelson/internal/task"
)

// Config configures a [Queue]. Reconcile and Resync are required.
type Config[K comparable] struct {
	// Reconcile brings what a key names to its wanted state. It must be
	// idempotent, and return soon after its context ends.
	Reconcile func(context.Context, K) (Result, error)

	// Resync lists the keys that should exist and those that do, so that what
	// was created or deleted while nobody was working gets reconciled. Run
	// starts with it, retries it whatever the error, and reconciles nothing
	// until it has succeeded. The queue does not change or keep the slice.
	Resync func(context.Context) ([]K, error)

	// ExtraResync, if set, lists further keys that the others need not wait for,
	// such as those in a cloud that may be down. It is first called once Resync
	// has succeeded, and is retried alone while other keys are reconciled.
	ExtraResync func(context.Context) ([]K, error)

	// ShardKey says which keys belong together under a group of package shard: those with
	// equal strings are on one replica. It is required there, and ignored elsewhere. It must
	// be quick, not panic, and give the same string for a key in every replica and every release.
	//
	// The queue then takes only the keys of its member's slots, and ignores adds of others.
	// Resync and ExtraResync must still list all keys, and are called whenever slots are gained.
	ShardKey func(K) string

	// ResyncPeriod is the time from one successful Resync or ExtraResync to the
	// next. The default is 10m; with a negative value there is only the first, and under a
	// group one for each gain of slots.
	ResyncPeriod time.Duration

	// StartTimeout is how long the first Resync may go on failing in a leadership
	// term. Then the leader steps down, so that a standby can try. It cuts no call
	// short. Under a group it applies to each gain of slots. The default is 2m; a negative
	// value sets no limit.
	StartTimeout time.Duration

	// Workers is how many keys may be reconciled at once, up to 10,000. The
	// default is 4.
	Workers int

	// Timeout limits each reconcile. One that overruns it has failed, whatever
	// it returns. Resync gets the longer of Timeout and 2m. The default is 2m;
	// a negative value sets no limit on either.
	Timeout time.Duration

	// StopTimeout is how long a call may outlive its context, or a hook may take,
	// before Run returns [ErrStuck]. The default is 30s; a negative value waits forever.
	StopTimeout time.Duration

	// MinBackoff is the wait after a first failure. It doubles with each further
	// one, up to MaxBackoff, and jitter shortens it by up to a quarter. The
	// defaults are 50ms and 1m.
	MinBackoff, MaxBackoff time.Duration

	// RetryRate limits the retries of all keys together, to so many a second, so that
	// the end of an outage is not met by every key at once. Retries wait their turn, in
	// order, unless their keys are added. The default, 0, sets no limit.
	RetryRate float64

	// RetryBurst is how many retries may pass RetryRate at once, up to a million. The
	// default is a second's worth.
	RetryBurst int

	// Logger receives failures. The default is [slog.Default].
	Logger *slog.Logger

	// Hooks observe the queue.
	Hooks Hooks[K]
}

// Result is what a successful reconcile asks for. It is ignored with an error.
type Result struct {
	// After, if positive, runs the key again within that time.
	After time.Duration
}

const (
	defaultTimeout = 2 * time.Minute
	maxWorkers     = 10_000
	minRetryRate   = 0.001
	maxRetries     = 1_000_000 // a second, or in a burst
)

// complete fills in the defaults and refuses what is wrong.
func (c *Config[K]) complete() error {
	switch {
	case c.Reconcile == nil:
		return errors.New("Config.Reconcile is required")
	case c.Resync == nil:
		return errors.New("Config.Resync is required: the queue is empty whenever Run starts")
	case c.Workers < 0 || c.Workers > maxWorkers:
		return fmt.Errorf("Config.Workers (%d) must be from 0 to %d", c.Workers, maxWorkers)
	case c.MinBackoff < 0:
		return fmt.Errorf("Config.MinBackoff (%v) must not be negative", c.MinBackoff)
	case c.MaxBackoff < 0:
		return fmt.Errorf("Config.MaxBackoff (%v) must not be negative", c.MaxBackoff)
	case c.MaxBackoff > 0 && c.MinBackoff > c.MaxBackoff:
		return fmt.Errorf("Config.MinBackoff (%v) must not exceed MaxBackoff (%v)", c.MinBackoff, c.MaxBackoff)
	case c.RetryRate != 0 && !(c.RetryRate >= minRetryRate && c.RetryRate <= maxRetries): // This form refuses NaN.
		return fmt.Errorf("Config.RetryRate (%v) must be 0, or from %v to %d", c.RetryRate, minRetryRate, maxRetries)
	case c.RetryBurst < 0 || c.RetryBurst > maxRetries:
		return fmt.Errorf("Config.RetryBurst (%d) must be from 0 to %d", c.RetryBurst, maxRetries)
	case c.RetryBurst > 0 && c.RetryRate == 0:
		return errors.New("Config.RetryBurst needs a RetryRate")
	}
	c.RetryBurst = cmp.Or(c.RetryBurst, int(math.Ceil(c.RetryRate)))
	c.ResyncPeriod = cmp.Or(c.ResyncPeriod, 10*time.Minute)
	c.StartTimeout = cmp.Or(c.StartTimeout, task.DefaultStartTimeout)
	c.Workers = cmp.Or(c.Workers, 4)
	c.Timeout = cmp.Or(c.Timeout, defaultTimeout)
	c.StopTimeout = cmp.Or(c.StopTimeout, task.DefaultStopTimeout)
	c.MaxBackoff = cmp.Or(c.MaxBackoff, max(time.Minute, c.MinBackoff))
	c.MinBackoff = cmp.Or(c.MinBackoff, min(50*time.Millisecond, c.MaxBackoff))
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return nil
}

// resyncTimeout has a floor, because a limit that suits one key may never let
// a list of all of them finish.
func (c *Config[K]) resyncTimeout() time.Duration {
	if c.Timeout < 0 {
		return c.Timeout
	}
	return max(c.Timeout, defaultTimeout)
}
