package leader

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/keelson/keelson/internal/task"
)

// maxHookWait is how long the election waits for a hook before it goes on beside it.
const maxHookWait = 100 * time.Millisecond

// observers are one Run's calls of the hooks and the logger. Each has a goroutine
// of its own, so that one which blocks holds up neither the election nor another.
type observers struct {
	log                                  *slog.Logger
	logging, renewed, holderChanged      *task.Callbacks
	termStarted, termEnded, slotsChanged *task.Callbacks

	stuck       context.Context // ends, with the report, when one of them or a request has not returned in time
	reportStuck func(error)
}

func newObservers(e *Elector) observers {
	stuck, report := context.WithCancelCause(context.Background())
	o, watchdog := observers{stuck: stuck, reportStuck: report}, task.Watchdog{Limit: e.cfg.StopTimeout, Stuck: report}
	wait := min(maxHookWait, e.cfg.renewInterval()/20)
	o.logging = task.NewCallbacks("the Logger", watchdog, wait)
	o.renewed = task.NewCallbacks("the Renewed hook", watchdog, wait)
	o.holderChanged = task.NewCallbacks("the HolderChanged hook", watchdog, wait)
	o.termStarted = task.NewCallbacks("the TermStarted hook", watchdog, wait)
	o.slotsChanged = task.NewCallbacks("the SlotsChanged hook", watchdog, wait)
	// The release follows it, and there is no renewal left to hold up.
	o.termEnded = task.NewCallbacks("the TermEnded hook", watchdog, e.cfg.renewInterval())
	o.log = o.logging.Logger(e.logger)
	return o
}

func notify[Event any](calls *task.Callbacks, hook func(Event), event Event) {
	if hook != nil {
		calls.Call(func() { hook(event) })
	}
}

// awaitHook waits for a hook that must return before a term's work may start.
func (c *campaign) awaitHook(calls *task.Callbacks, name string) {
	if calls.Idle() {
		return
	}
	c.setHookWait(fmt.Errorf("the %s hook has not returned", name))
	defer c.setHookWait(nil)
	c.log.Warn("waiting for a hook to return", "hook", name)
	calls.Wait(c.observers.stuck.Done())
}

func (c *campaign) setHookWait(reason error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hookWait = reason
}

// await waits for the calls that are still running. Its error is nil or matches ErrStuck.
func (o *observers) await() error {
	for _, calls := range []*task.Callbacks{o.renewed, o.holderChanged, o.slotsChanged, o.termStarted, o.termEnded, o.logging} {
		calls.Wait(o.stuck.Done())
	}
	return context.Cause(o.stuck)
}
