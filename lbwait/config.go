package lbwait

import (
	"cmp"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"
)

// Config configures a [Waiter]. The zero value is ready for use.
type Config struct {
	// Timeout limits each call of Wait, Mutate or Delete as a whole, as its
	// context's deadline also does. The default is 10m.
	Timeout time.Duration

	// CallTimeout limits each poll and each change. The default is 30s.
	CallTimeout time.Duration

	// MinInterval and MaxInterval bound the time between polls, which is a twelfth
	// of the time waited so far. The defaults are 650ms and 3.5s.
	MinInterval, MaxInterval time.Duration

	// Logger receives outages of the provider. The default is [slog.Default].
	Logger *slog.Logger

	// Hooks observe the waiter.
	Hooks Hooks
}

// complete fills in the defaults and refuses what is wrong.
func (c *Config) complete() error {
	c.Timeout = cmp.Or(c.Timeout, 10*time.Minute)
	c.CallTimeout = cmp.Or(c.CallTimeout, 30*time.Second)
	c.MaxInterval = cmp.Or(c.MaxInterval, max(3500*time.Millisecond, c.MinInterval))
	c.MinInterval = cmp.Or(c.MinInterval, min(650*time.Millisecond, c.MaxInterval))
	c.Logger = cmp.Or(c.Logger, slog.Default())
	for _, field := range []struct {
		name  string
		value time.Duration
	}{
		{"Config.Timeout", c.Timeout}, {"Config.CallTimeout", c.CallTimeout},
		{"Config.MaxInterval", c.MaxInterval}, {"Config.MinInterval", c.MinInterval},
	} {
		if field.value < time.Millisecond {
			return fmt.Errorf("%s (%v) must be at least 1ms", field.name, field.value)
		}
	}
	if c.MinInterval > c.MaxInterval {
		return fmt.Errorf("Config.MinInterval (%v) must not exceed MaxInterval (%v)", c.MinInterval, c.MaxInterval)
	}
	return nil
}

// interval keeps the delay in noticing a change small beside the change's own
// length, whether that is two seconds or three minutes.
func (c *Config) interval(waited time.Duration) time.Duration {
	return min(max(waited/12, c.MinInterval), c.MaxInterval)
}

// jitter varies the pause after a failed poll, so that an outage does not leave every waiter in step.
func (c *Config) jitter(pause time.Duration) time.Duration {
	low, high := max(pause/2, c.MinInterval), min(2*pause, c.MaxInterval)
	return low + rand.N(high-low+1)
}
