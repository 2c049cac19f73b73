package leader

import (
	"errors"
	"fmt"

	"github.com/keelson/keelson/internal/task"
	"github.com/keelson/keelson/internal/termcheck"
)

// ErrNotLeader matches every refusal by [Check] and [Elector.Fence].
var ErrNotLeader = termcheck.ErrNotLeader

// A term that is lost has one of these as its [context.Cause]; each also
// matches [ErrNotLeader]. A term that ends because Run's context did has that
// context's cause instead.
var (
	// ErrExpired means that no renewal was acknowledged within RenewDeadline.
	ErrExpired = fmt.Errorf("%w: the term expired", ErrNotLeader)
	// ErrDeleted means that the Lease was deleted, and perhaps created anew.
	ErrDeleted = fmt.Errorf("%w: the Lease was deleted", ErrNotLeader)
	// ErrDeposed means that the Lease names another holder, or none.
	ErrDeposed = fmt.Errorf("%w: the Lease changed hands", ErrNotLeader)
	// ErrRestored means that the Lease's resourceVersion fell, so the cluster's
	// storage was restored from a backup.
	ErrRestored = fmt.Errorf("%w: the cluster's storage was restored", ErrNotLeader)
	// ErrSteppedDown means that the term was ended by [StepDown].
	ErrSteppedDown = fmt.Errorf("%w: it stepped down", ErrNotLeader)
)

// ErrStuck matches the terminal error that Run returns when work outlives its
// term by StopTimeout, or a hook or a cancelled request takes that long. It is
// still running, so the program should exit.
// It is the same value in every Keelson package.
var ErrStuck = task.ErrStuck

// notLeader makes the cause of a term's end match ErrNotLeader.
func notLeader(cause error) error {
	if errors.Is(cause, ErrNotLeader) {
		return cause
	}
	return fmt.Errorf("%w: %w", ErrNotLeader, cause)
}
