package barrier

import (
	"errors"
	"fmt"
	"time"

	"github.com/keelson/keelson/internal/task"
)

// ErrClosed matches the error of a closed barrier, which also wraps the cause.
// A requeue.Queue retries it after one Interval.
var ErrClosed = errors.New("the barrier is closed")

// ErrStuck matches the terminal error that reports guarded work which outlives
// its context by StopTimeout, or a check with over 100 abandoned calls still
// running. The program should exit. It is the same value in every Keelson package.
var ErrStuck = task.ErrStuck

var (
	errNotOpened = errors.New("it has not been opened")
	errNoAnswer  = errors.New("it has not passed yet")
	errReset     = errors.New("it was reset")
	errStopped   = errors.New("nothing is running its checks")
)

type closedError struct {
	check string // empty if no check is at fault
	cause error
	since time.Time
	retry time.Duration
}

func (e *closedError) Error() string {
	since := e.since.UTC().Format(time.RFC3339)
	if e.check == "" {
		return fmt.Sprintf("the barrier has been closed since %s: %v", since, e.cause)
	}
	return fmt.Sprintf("the barrier has been closed since %s: check %q: %v", since, e.check, e.cause)
}

func (e *closedError) Is(target error) bool      { return target == ErrClosed }
func (e *closedError) Unwrap() error             { return e.cause }
func (e *closedError) RetryAfter() time.Duration { return e.retry }

// Terminal hides a terminal cause, because a barrier can always open again.
func (e *closedError) Terminal() bool { return false }
