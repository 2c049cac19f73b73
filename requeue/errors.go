package requeue

import (
	"time"

	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/task"
)

// ErrStuck matches the terminal error that Run returns when a call outlives its
// context by StopTimeout. The call is still running, so the program should exit.
// It is the same value in every Keelson package.
var ErrStuck = task.ErrStuck

// Terminal marks err as one that retrying cannot cure, such as an invalid spec.
// A key that fails with it is not retried until it is added or listed by Resync.
// Terminal(nil) is nil.
//
// An error that wraps several is terminal only if every one of them is. So to give a
// cause, mark the whole: Terminal(fmt.Errorf("%w: %w", ErrInvalid, cause)).
func Terminal(err error) error { return errclass.Terminal(err) }

// IsTerminal reports whether the queue takes err as terminal; see [Terminal].
func IsTerminal(err error) bool { return errclass.IsTerminal(err) }

// RetryAfter marks err as a failure to retry after delay, in place of the backoff. A
// delay that is not positive leaves the backoff. RetryAfter(nil, delay) is nil.
//
// Of errors joined by [errors.Join], the soonest retry wins, and for one that names no
// delay that is the backoff.
func RetryAfter(err error, delay time.Duration) error {
	if err == nil {
		return nil
	}
	return errclass.Retry(err, delay)
}

// Pending returns an error that means "not done yet, look again after delay". It is no
// failure: it ends the key's backoff as a success does, and metrics count it apart. That
// holds while it is wrapped, or joined only with other pending errors.
//
// The reason may be nil. A delay that is not positive is taken as a second.
func Pending(reason error, delay time.Duration) error { return errclass.Pending(reason, delay) }
