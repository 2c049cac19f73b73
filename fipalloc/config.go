package fipalloc

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"
)

// Config configures an [Allocator].
type Config struct {
	// Owner names this installation of the operator, and is required for Ensure,
	// Release and Keys. All replicas use the same one, and nothing else in the
	// cloud's project may: an owner releases whatever bears its name. It is stored
	// exactly as given.
	Owner string

	// Settle is how long Ensure waits before it returns a new address, in case an
	// earlier create that timed out still takes effect. It does not wait if the
	// cloud's [Traits] rule that out. Settle must exceed the cloud's commit delay
	// by a second. The default is 3s.
	Settle time.Duration

	// CallTimeout limits each call of the provider. The default is 30s.
	CallTimeout time.Duration

	// Logger receives creations, deletions and outages. The default is [slog.Default].
	Logger *slog.Logger

	// Hooks observe the allocator.
	Hooks Hooks
}

// complete fills in the defaults and refuses what is wrong.
func (c *Config) complete() error {
	c.Settle = cmp.Or(c.Settle, 3*time.Second)
	c.CallTimeout = cmp.Or(c.CallTimeout, 30*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	switch _, err := (Mark{Owner: c.Owner, Key: "k"}).Encode(); {
	case c.Owner != "" && err != nil:
		return fmt.Errorf("Config.Owner leaves no room for a key in a mark of %d bytes", maxMark)
	case c.Settle < 0:
		return fmt.Errorf("Config.Settle (%v) must not be negative", c.Settle)
	case c.CallTimeout < time.Millisecond:
		return fmt.Errorf("Config.CallTimeout (%v) must be at least 1ms", c.CallTimeout)
	}
	return nil
}
