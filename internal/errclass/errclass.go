// Package errclass reads the optional methods through which errors classify
// themselves, so that one package can honour another's errors without
// importing it.
package errclass

import (
	"errors"
	"time"
)

// IsTerminal reports whether retrying cannot cure err. The outermost
// Terminal method decides, and a joined error is terminal only if every branch
// is. That is why this cannot be errors.As, which settles for any branch.
func IsTerminal(err error) bool {
	switch err := err.(type) { //nolint:errorlint // This function is the walk.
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

// RetryAfter returns the delay that err asks for. A delay that is not positive
// counts as none, because honouring it would retry in a hot loop.
func RetryAfter(err error) (time.Duration, bool) {
	type retrier interface {
		error
		RetryAfter() time.Duration
	}
	if r, ok := errors.AsType[retrier](err); ok {
		if d := r.RetryAfter(); d > 0 {
			return d, true
		}
	}
	return 0, false
}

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
