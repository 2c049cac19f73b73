package leader

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/joint"
	"github.com/keelson/keelson/internal/task"
	"github.com/keelson/keelson/internal/termcheck"
)

// An Elector is one candidate for one Lease. Its methods are safe for
// concurrent use.
type Elector struct {
	cfg          Config
	identity     string
	podNamespace string
	logger       *slog.Logger // a Run logs through its observers instead
	client       *client

	running        atomic.Bool
	term           atomic.Pointer[term] // the latest, which may have ended
	watchForbidden atomic.Bool
	announcement   announcement

	// These belong to the Run in progress.
	view              view
	readErr, writeErr error

	mu       sync.Mutex // guards what follows, which only the Run in progress changes
	status   Status
	sitOut   sitOut
	stuck    error // what every later Run returns
	hookWait error // the hook that is keeping work from starting
	history  termcheck.History
}

// New checks cfg and returns an elector. It makes no request and starts nothing.
func New(cfg Config) (*Elector, error) {
	if err := cfg.complete(); err != nil {
		return nil, fmt.Errorf("leader: %w", err)
	}
	e := &Elector{cfg: cfg, identity: cfg.Identity + "_" + strings.ToLower(rand.Text()[:12]), podNamespace: cfg.podNamespace()}
	var err error
	if e.client, err = newClient(&e.cfg); err != nil {
		return nil, fmt.Errorf("leader: %w", err)
	}
	e.logger = cfg.Logger.With("lease", cfg.Namespace+"/"+cfg.Name, "identity", e.identity)
	cfg.warnOfThinMargins(e.logger)
	e.view = view{cfg: &e.cfg, identity: e.identity}
	return e, nil
}

// Run campaigns for the Lease and calls lead once per term, with a context that
// ends when the term does; [context.Cause] says why. After a loss or a [StepDown]
// it waits for lead to return and campaigns again. Outages and missing permissions
// do not end Run: they are logged and shown by [Elector.Status].
//
// When ctx ends, Run cancels lead, keeps renewing until it has returned,
// releases the Lease, and returns nil. Run may then be called again, but not
// concurrently. What lead returns after its cancellation is logged and dropped,
// unless it is terminal. If lead returns unprompted, Run releases the Lease and
// returns that result.
//
// If lead outlives its term by StopTimeout or reports stuck work of its own, or if
// a hook or a cancelled request takes that long, Run returns [ErrStuck] and leaves the
// Lease to expire. So does every later call.
func (e *Elector) Run(ctx context.Context, lead func(context.Context) error) error {
	if lead == nil {
		return errors.New("leader: Run needs a function to call")
	}
	if !e.running.CompareAndSwap(false, true) {
		return errors.New("leader: Run is already running")
	}
	defer e.running.Store(false)
	if e.stuck != nil {
		return e.stuck
	}

	c := newCampaign(e)
	if ctx, c.joint = joint.Take(ctx); c.joint != nil {
		c.startJoint()
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.observers.stuck, func() { cancel(context.Cause(c.observers.stuck)) })()
	cancelled := ctx.Err
	ctx, scope := task.EnterLayer(ctx, func(time.Duration) error { return nil }, func() bool {
		return cancelled() != nil && !c.working.Load() && e.cfg.StopTimeout >= 0
	})

	err := c.run(ctx, lead)
	if report := c.await(); report != nil && !errors.Is(err, ErrStuck) {
		err = errors.Join(report, err)
	}
	if errors.Is(err, ErrStuck) {
		e.mu.Lock()
		e.stuck = err
		e.mu.Unlock()
	}
	scope.Leave(err)
	return err
}

// run serves terms until ctx ends or the work's result is final.
func (c *campaign) run(ctx context.Context, lead func(context.Context) error) error {
	// The watch outlasts ctx, because the drain and the release do.
	watchCtx, stopWatching := context.WithCancel(context.WithoutCancel(ctx))
	var watching sync.WaitGroup
	watching.Go(func() { c.watcher.run(watchCtx) })
	defer c.client.disconnect()
	defer watching.Wait()
	defer stopWatching()
	c.takeover.start(watchCtx)
	defer c.takeover.stop()

	for c.observers.stuck.Err() == nil {
		t := c.acquire(ctx)
		final, err := t == nil, error(nil)
		if t != nil {
			final, err = c.serve(ctx, t, lead)
		}
		//mutant:false Stuck work is never followed by a release.
		if errors.Is(err, ErrStuck) || c.observers.stuck.Err() != nil {
			return err
		}
		if t != nil && !t.steppedDown() {
			c.setSitOut(sitOut{}) // The row of step-downs is over.
		}
		switch {
		//mutant:false Work that only an exit can stop is never followed by a release.
		case t != nil && t.kept.Load():
			c.log.Info("leaving the Lease to expire, because some work stops only when the process exits")
		case t != nil && t.steppedDown():
			c.giveWay(ctx, time.Since(t.started), context.Cause(t.ctx))
		case final || ctx.Err() != nil:
			c.release(ctx)
		}
		if final || ctx.Err() != nil {
			return err
		}
		c.awaitHook(c.termEnded, "TermEnded")
	}
	return nil
}

// giveWay releases the Lease, and begins the sit-out that follows a term of the given length.
func (c *campaign) giveWay(ctx context.Context, lasted time.Duration, cause error) {
	released := c.release(ctx)
	next := c.sitOut.next(&c.cfg, lasted, released, cause, time.Now())
	c.setSitOut(next)
	c.unanswered.tooMany = false // The count stays, so one more such write is enough.
	c.log.Info("sitting out, so that a standby can lead", "for", next.length)
}

func (c *campaign) setSitOut(s sitOut) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sitOut = s
}

// Guard returns [Elector.Run] with its function filled in, so that it nests
// inside anything that runs a func(context.Context) error.
func (e *Elector) Guard(lead func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error { return e.Run(ctx, lead) }
}

// errReturned is the cause of a term that its own work ended.
var errReturned = fmt.Errorf("%w: the leader's work returned", ErrNotLeader)

// serve runs one term's work, and renews the Lease until that has returned.
func (c *campaign) serve(ctx context.Context, t *term, lead func(context.Context) error) (final bool, err error) {
	requestCtx, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	keepCtx, stopKeeping := context.WithCancel(requestCtx)
	var keeping sync.WaitGroup
	keeping.Go(func() { c.keep(keepCtx, requestCtx) })
	defer keeping.Wait()
	defer stopKeeping()

	c.working.Store(true)
	work := task.Start(t.ctx, "the leader's work", func(ctx context.Context) error {
		c.log.Info("term started", "token", t.token)
		notify(c.termStarted, c.cfg.Hooks.TermStarted, TermStart{Token: t.token})
		c.awaitHook(c.termStarted, "TermStarted")
		if t.Check() != nil || c.observers.stuck.Err() != nil { // The hook took the whole term.
			return nil
		}
		return lead(ctx)
	}, func() bool { return ctx.Err() != nil || t.Check() != nil || c.observers.stuck.Err() != nil })

	select {
	case <-t.ctx.Done():
	case <-work.Done():
	}
	t.end(errReturned)
	if c.cfg.StopTimeout > 0 {
		defer time.AfterFunc(c.cfg.StopTimeout, abort).Stop()
	}
	ended, cause := time.Now(), context.Cause(t.ctx)
	level := slog.LevelWarn
	if ctx.Err() != nil || errors.Is(cause, errReturned) {
		level = slog.LevelInfo
	}
	c.log.Log(ctx, level, "term ended", "token", t.token, "cause", cause, "lasted", ended.Sub(t.started))

	final, err = work.Wait(c.cfg.StopTimeout, c.log)
	c.working.Store(false)
	t.lose(cause)
	if errors.Is(err, ErrStuck) {
		abort()
	}
	stopKeeping()
	notify(c.termEnded, c.cfg.Hooks.TermEnded, TermEnd{Token: t.token, Cause: cause, Duration: ended.Sub(t.started), Drain: time.Since(ended)})
	return final, err
}
