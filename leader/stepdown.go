package leader

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/termcheck"
)

// StepDown ends the term that ctx belongs to, for a leader that finds it cannot do
// its work. It does not wait. Outside a term, or after its end, it does nothing.
//
// The term's [context.Cause] matches [ErrSteppedDown] and cause, which may be nil.
// The work drains and the Lease is released, as at a shutdown. The elector then
// sits out for 2.5 times RetryPeriod, so that a standby wins. That time doubles with
// each step-down in a row, up to LeaseDuration. With no standby, it leads again.
func StepDown(ctx context.Context, cause error) { termcheck.StepDown(ctx, cause) }

// StepDown implements termcheck.Leadership.
func (t *term) StepDown(cause error) {
	if t.Check() == nil {
		t.end(&stepDownError{term: t, cause: cause})
	}
}

// A stepDownError is the cause of a term that stepped down.
type stepDownError struct {
	term  *term // an inner elector's term inherits the cause, but has not stepped down
	cause error
}

func (e *stepDownError) Error() string {
	if e.cause == nil {
		return ErrSteppedDown.Error()
	}
	return fmt.Sprintf("%v: %v", ErrSteppedDown, e.cause)
}

func (e *stepDownError) Is(target error) bool { return errors.Is(ErrSteppedDown, target) }
func (e *stepDownError) Unwrap() error        { return e.cause }

// Terminal hides a terminal cause. Work often returns its context's cause, and
// that must not end Run.
func (e *stepDownError) Terminal() bool { return false }

// steppedDown reports whether t ended by its own StepDown.
func (t *term) steppedDown() bool {
	var cause *stepDownError
	return errors.As(context.Cause(t.ctx), &cause) && cause.term == t
}

// A term that lasts this long was sound, so a step-down from it starts a new row.
const soundTerm = 10 * time.Minute

// A sitOut is the time after a step-down in which an elector does not campaign.
type sitOut struct {
	length time.Duration // zero if the last term ended in another way
	until  time.Time
	cause  error
}

// next returns the sit-out that follows a step-down from a term of the given length.
func (s sitOut) next(cfg *Config, lasted time.Duration, released bool, cause error, now time.Time) sitOut {
	// client-go's standbys poll at up to 2.2 times RetryPeriod, and ours sooner.
	length := cfg.RetryPeriod * 5 / 2
	if lasted < soundTerm {
		length = max(length, 2*s.length)
	}
	if !released { // A standby has to wait for the record to expire.
		length = cfg.LeaseDuration
	}
	length = min(length, cfg.LeaseDuration)
	return sitOut{length: length, until: now.Add(length), cause: cause}
}

// reason returns why the elector is not campaigning, or nil if it is.
func (s sitOut) reason(now time.Time) error {
	if !now.Before(s.until) {
		return nil
	}
	return fmt.Errorf("sitting out until %s: %w", s.until.UTC().Format(time.RFC3339), s.cause)
}

// ShowWait implements termcheck.Leadership.
func (t *term) ShowWait(reason func() error) (hide func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.waits = append(t.waits, &reason)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.waits = slices.DeleteFunc(t.waits, func(w *func() error) bool { return w == &reason })
	}
}

// Waiting implements termcheck.Leadership.
func (t *term) Waiting() error {
	t.mu.Lock()
	waits := slices.Clone(t.waits)
	t.mu.Unlock()
	var reasons []error
	for _, reason := range waits {
		reasons = append(reasons, (*reason)())
	}
	return errors.Join(reasons...)
}
