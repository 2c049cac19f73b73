// Package errclass reads the optional methods through which errors classify
// themselves, so that one package can honour another's errors without
// importing it.
package errclass

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"time"
)

// IsTerminal reports whether retrying cannot cure err. The outermost
// Terminal method decides, and a joined error is terminal only if every branch
// is. That is why this cannot be errors.As, which settles for any branch.
func IsTerminal(err error) bool {
	switch err := asJoin(err).(type) { //nolint:errorlint // This function is the walk.
	case interface{ Terminal() bool }:
		return err.Terminal()
	case interface{ Unwrap() error }:
		return IsTerminal(err.Unwrap())
	case interface{ Unwrap() []error }:
		branches := err.Unwrap()
		for _, branch := range branches {
			if !IsTerminal(branch) {
				return false
			}
		}
		return len(branches) > 0
	}
	return false
}

// RetryAfter returns the delay that err asks for. The outermost RetryAfter method
// decides, and of joined errors the shortest. A delay that is not positive counts
// as none, because honouring it would retry in a hot loop.
func RetryAfter(err error) (delay time.Duration, ok bool) {
	switch err := asJoin(err).(type) { //nolint:errorlint // This function is the walk.
	case interface{ RetryAfter() time.Duration }:
		delay = max(err.RetryAfter(), 0)
	case interface{ Unwrap() error }:
		return RetryAfter(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, branch := range err.Unwrap() {
			if d, ok := RetryAfter(branch); ok && (delay == 0 || d < delay) {
				delay = d
			}
		}
	}
	return delay, delay > 0
}

// asJoin gives an aggregate of apimachinery, which has no Unwrap, the form of errors.Join.
func asJoin(err error) error {
	switch aggregate := err.(type) { //nolint:errorlint // It is one step of a walk.
	case interface{ Terminal() bool }, interface{ RetryAfter() time.Duration }, interface{ Unwrap() error }, interface{ Unwrap() []error }:
	case interface{ Errors() []error }:
		return errors.Join(aggregate.Errors()...)
	}
	return err
}

var joinType = reflect.TypeOf(errors.Join(errPending))

// HasPlainSibling reports whether errors.Join has put a failure in err that names no
// delay, and may be retried. The branches of other errors, such as fmt.Errorf's with
// two %w, tell of one failure.
func HasPlainSibling(err error) bool {
	err = asJoin(err)
	switch wrapper := err.(type) { //nolint:errorlint // This function is the walk.
	case interface{ RetryAfter() time.Duration }:
		return false
	case interface{ Unwrap() error }:
		return HasPlainSibling(wrapper.Unwrap())
	case interface{ Unwrap() []error }:
		return slices.ContainsFunc(wrapper.Unwrap(), func(branch error) bool {
			if _, delays := RetryAfter(branch); delays {
				return HasPlainSibling(branch)
			}
			return reflect.TypeOf(err) == joinType && !IsTerminal(branch)
		})
	}
	return false
}

// IsPending reports whether err holds nothing but errors from [Pending], and no outer
// error has put it in another class.
func IsPending(err error) bool {
	switch err := asJoin(err).(type) { //nolint:errorlint // This function is the walk.
	case *pendingError:
		return true
	case interface{ Terminal() bool }, interface{ RetryAfter() time.Duration }:
		return false
	case interface{ Unwrap() error }:
		return IsPending(err.Unwrap())
	case interface{ Unwrap() []error }:
		branches := err.Unwrap()
		return len(branches) > 0 && !slices.ContainsFunc(branches, func(branch error) bool { return !IsPending(branch) })
	}
	return false
}

var errPending = errors.New("still pending")

// Pending marks reason as no failure, to be looked at again after d.
func Pending(reason error, d time.Duration) error {
	if d <= 0 {
		d = time.Second
	}
	return &pendingError{retryError{cmp.Or(reason, errPending), d}}
}

type pendingError struct{ retryError }

// Terminal marks err as terminal, unless it is nil.
func Terminal(err error) error {
	if err == nil {
		return nil
	}
	return &terminalError{err}
}

type terminalError struct{ error }

func (e *terminalError) Unwrap() error  { return e.error }
func (e *terminalError) Terminal() bool { return true }

// Retry marks err as one to retry after d, whatever it says of itself.
func Retry(err error, d time.Duration) error { return &retryError{err, d} }

type retryError struct {
	error
	after time.Duration
}

func (e *retryError) Unwrap() error             { return e.error }
func (e *retryError) Terminal() bool            { return false }
func (e *retryError) RetryAfter() time.Duration { return e.after }
