package barrier

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/task"
	"github.com/keelson/keelson/internal/termcheck"
)

// A Barrier is a gate that can close and open any number of times. Its methods
// are safe for concurrent use. Passing it while it is open, by Err, Wait, Ready,
// Live or Middleware, takes no lock and allocates nothing.
type Barrier struct {
	cfg     Config
	checks  []*check // sorted by name
	state   atomic.Pointer[state]
	running atomic.Bool

	watchdog task.Watchdog   // for hooks and the logger
	stuck    context.Context // ends, with the report, when one of those has not returned

	mu         sync.Mutex // guards changes of state, and what follows
	resets     uint64
	resetCause error      // of the last Reset, until the barrier opens
	draining   []*opening // past openings that may still have requests inside
	effects    []func()   // log lines and hook calls that are due
	applying   bool
}

// New checks cfg and returns a closed barrier. It starts nothing.
func New(cfg Config) (*Barrier, error) {
	if err := cfg.complete(); err != nil {
		return nil, fmt.Errorf("barrier: %w", err)
	}
	stuck, report := context.WithCancelCause(context.Background())
	b := &Barrier{cfg: cfg, stuck: stuck, watchdog: task.Watchdog{Limit: cfg.StopTimeout, Stuck: report}}
	for _, name := range slices.Sorted(maps.Keys(cfg.Checks)) {
		b.checks = append(b.checks, &check{name: name, call: cfg.Checks[name]})
	}
	cause := errNotOpened
	if len(b.checks) > 0 {
		cause = errStopped
	}
	b.state.Store(b.closedState("", cause, time.Now(), make(chan struct{})))
	return b, nil
}

// Open opens a barrier that has no Checks. On one that has, it only logs a
// warning: the checks decide.
func (b *Barrier) Open() {
	if len(b.checks) > 0 {
		b.cfg.Logger.Warn("ignoring Open, because this barrier's checks decide when it opens")
		return
	}
	b.mu.Lock()
	defer b.unlock()
	b.open()
}

// Reset closes the barrier, or gives a closed one a new cause. Guarded work is
// cancelled before it returns; requests inside [Barrier.Middleware] carry on.
//
// The barrier reopens once every check has passed in a call begun after the
// reset. The checks keep their pace, so work that resets at once cannot spin.
func (b *Barrier) Reset(cause error) {
	b.mu.Lock()
	defer b.unlock()
	b.reset(cause)
}

// Err returns nil while the barrier is open. Otherwise its error says which check
// keeps it closed, why and since when, and matches [ErrClosed] and the cause.
func (b *Barrier) Err() error {
	if err := b.state.Load().err; err != nil {
		return err
	}
	return nil
}

// Wait returns nil if the barrier is open, or once it has opened, however
// briefly. If ctx ends first, the error matches both ctx.Err() and [Barrier.Err].
//
// If ctx belongs to a leadership term and has no deadline, the leader steps down
// after waiting for StepDownAfter.
func (b *Barrier) Wait(ctx context.Context) error {
	s := b.state.Load()
	if s.opening != nil {
		return nil
	}
	_, limited := ctx.Deadline()
	return b.awaitOpening(ctx, s, !limited)
}

// awaitOpening waits for the end of the closed period that s belongs to.
func (b *Barrier) awaitOpening(ctx context.Context, s *state, stepDown bool) error {
	//mutant:false A leader that waits at a closed barrier steps down.
	if limit := b.cfg.StepDownAfter; stepDown && limit > 0 && termcheck.From(ctx) != nil {
		defer termcheck.ShowWait(ctx, b.Err)()
		defer time.AfterFunc(limit, func() {
			if err := b.Err(); err != nil {
				termcheck.StepDown(ctx, fmt.Errorf("its work has waited for %v: %w", limit, err))
			}
		}).Stop()
	}
	select {
	case <-s.opened:
	case <-ctx.Done():
		if now := b.state.Load(); now.opened == s.opened {
			return fmt.Errorf("%w: %w", ctx.Err(), now.err)
		}
	}
	return nil
}

// untilStuck returns a context that also ends when a hook is reported as stuck.
func (b *Barrier) untilStuck(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(b.stuck, func() { cancel(context.Cause(b.stuck)) })
	return ctx, func(cause error) {
		stop()
		cancel(cause)
	}
}
