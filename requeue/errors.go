package requeue

import (
	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/task"
)

// ErrStuck matches the terminal error that Run returns when a call outlives its
// context by StopTimeout. The call is still running, so the program should exit.
// It is the same value in every Keelson package.
var ErrStuck = task.ErrStuck

// Terminal marks err as one that retrying cannot cure, such as an invalid spec.
// A key that fails with it is not retried until it is added or listed by Resync.
// A joined error is terminal only if every branch is. Terminal(nil) is nil.
func Terminal(err error) error { return errclass.Terminal(err) }
