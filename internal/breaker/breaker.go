// Package breaker keeps calls away from a provider that is down.
//
// It wraps gobreaker, which by itself stays open for a fixed time, counts
// cancellations as failures, and never closes again after a probe that hangs.
package breaker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/termcheck"
)

const (
	threshold = 5 // outages in a row that open it
	minOpen   = 2 * time.Second
	maxOpen   = 15 * time.Second
	maxSpread = 3 * time.Second // added at random to a delay, so that callers do not all return at once
)

// ErrUnavailable is the one value that lbwait and fipalloc export by this name.
var ErrUnavailable = errors.New("the provider is unavailable")

// errNoVerdict is the result of a call that says nothing of the provider's health.
var errNoVerdict = errors.New("no verdict")

// Config configures a [Breaker].
type Config struct {
	Timeout time.Duration    // of each call
	Refusal func(error) bool // recognises answers from a healthy provider; may be nil
	Logger  *slog.Logger
	Changed func(outage error) // with nil when it closes
}

// A Breaker is safe for concurrent use.
type Breaker struct {
	cfg Config

	mu      sync.Mutex // also held for every use of circuit, and so in its callback
	circuit *gobreaker.TwoStepCircuitBreaker[struct{}]
	outage  error // the latest; nil while closed
	openFor time.Duration
	until   time.Time

	failing    map[string]*failing // by resource; see resource.go
	lastFailed string
	turns      [len(turnIntervals)]turns
}

// New returns a closed breaker.
func New(cfg Config) *Breaker {
	b := &Breaker{cfg: cfg, failing: map[string]*failing{}}
	b.reset()
	return b
}

// reset closes the circuit.
func (b *Breaker) reset() {
	b.outage, b.openFor, b.until = nil, 0, time.Time{}
	b.circuit = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     minOpen - 1, // gobreaker stays open for strictly longer than this. b.until adds the backoff.
		ReadyToTrip: func(c gobreaker.Counts) bool { return c.ConsecutiveFailures >= threshold },
		IsExcluded:  func(err error) bool { return errors.Is(err, errNoVerdict) },
		OnStateChange: func(_ string, _, to gobreaker.State) {
			switch to {
			case gobreaker.StateOpen:
				b.openFor = min(max(2*b.openFor, minOpen), maxOpen)
				b.until = time.Now().Add(b.openFor)
			case gobreaker.StateClosed:
				b.openFor = 0
			case gobreaker.StateHalfOpen:
			}
		},
	})
}

// Outage returns the error that keeps the breaker open, or nil.
func (b *Breaker) Outage() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.outage
}

// Do makes a call with a deadline, unless ctx or its term has ended. If the
// breaker is open it returns ErrUnavailable, with a RetryAfter.
//
// The resource names what the call is about, or is empty if that is the provider as a whole.
// Failures of one resource hold back no other.
func (b *Breaker) Do(ctx context.Context, resource string, call func(context.Context) error) error {
	if err := termcheck.Err(ctx); err != nil {
		return err
	}
	done, probe, err := b.admit(resource)
	if err != nil {
		return err
	}
	var once sync.Once
	report := func(verdict error) {
		var changed bool
		once.Do(func() { changed = b.record(resource, done, verdict) })
		if changed {
			b.announce(verdict)
		}
	}
	defer report(errNoVerdict) // In case of a panic.
	if probe {
		defer time.AfterFunc(maxOpen, func() { report(errNoVerdict) }).Stop()
	}

	callCtx, cancel := context.WithTimeout(ctx, b.cfg.Timeout)
	defer cancel()
	err = call(callCtx)
	report(b.verdict(ctx, err))
	return err
}

// Call is Do for a call with a result.
func Call[T any](ctx context.Context, b *Breaker, resource string, call func(context.Context) (T, error)) (result T, err error) {
	err = b.Do(ctx, resource, func(ctx context.Context) (err error) {
		result, err = call(ctx)
		return err
	})
	return result, err
}

// verdict returns nil if the provider answered, errNoVerdict if the call shows
// nothing about its health, and otherwise the outage.
func (b *Breaker) verdict(ctx context.Context, err error) error {
	_, hasRetryAfter := errclass.RetryAfter(err)
	switch {
	case err == nil, b.cfg.Refusal != nil && b.cfg.Refusal(err):
		return nil
	case termcheck.Err(ctx) != nil, hasRetryAfter, errclass.IsTerminal(err):
		return errNoVerdict
	}
	return err
}

func (b *Breaker) admit(resource string) (done func(error), probe bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	own := cmp.Or(b.failing[resource], &failing{})
	switch {
	case own.alone && own.failures >= threshold && now.Before(own.until):
		return nil, false, unavailable(own.err, own.until.Sub(now))
	case own.alone && own.counted:
		return func(error) {}, false, nil
	//mutant:false A resource is not held back by those that have failed more.
	case b.outage != nil && resource != "" && b.takeTurn(resource, own, now):
		return func(error) {}, false, nil
	}
	wait := b.until.Sub(now)
	if wait <= 0 {
		if done, err := b.circuit.Allow(); err == nil {
			return done, b.outage != nil, nil
		}
		wait = time.Second // A probe is under way.
	}
	if resource != "" {
		wait = min(wait, max(own.until.Sub(now), turnIntervals[own.rank()]))
	}
	return nil, false, unavailable(b.outage, wait)
}

func unavailable(outage error, wait time.Duration) error {
	// Not wrapped: the outage was another call's, and may match that call's errors.
	return errclass.Retry(fmt.Errorf("%w: %s", ErrUnavailable, outage.Error()), wait+rand.N(maxSpread))
}

// record reports whether the verdict opened or closed the breaker.
func (b *Breaker) record(resource string, done func(error), verdict error) (changed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	wasOpen := b.outage != nil
	done(verdict)
	if b.recordResource(resource, verdict); verdict == nil && resource != "" && wasOpen {
		b.reset()
	}
	if b.openFor == 0 {
		b.outage = nil
	} else if verdict != nil && !errors.Is(verdict, errNoVerdict) {
		b.outage = verdict
	}
	if !wasOpen && b.outage != nil {
		clear(b.turns[:])
		for _, own := range b.failing {
			own.alone = false // It may be an outage after all.
		}
	}
	return wasOpen != (b.outage != nil)
}

func (b *Breaker) announce(outage error) {
	if outage == nil {
		b.cfg.Logger.Info("the provider is back")
	} else {
		b.cfg.Logger.Warn("the provider is down, so calls to it are held back", "err", outage)
	}
	b.cfg.Changed(outage)
}
