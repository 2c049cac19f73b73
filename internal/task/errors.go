package task

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/keelson/keelson/internal/errclass"
)

// ErrStuck is the one value that barrier, leader and requeue export by this name.
var ErrStuck error = stuckError{}

// ErrGoexit stands in for the result of a function that called runtime.Goexit,
// as t.Fatal does.
var ErrGoexit = errors.New("ended by runtime.Goexit")

type stuckError struct{}

func (stuckError) Error() string  { return "stuck work" }
func (stuckError) Terminal() bool { return true }

// Stuck returns an ErrStuck with a description and the stack of a goroutine.
func Stuck(goroutine uint64, format string, args ...any) error {
	return fmt.Errorf("%w: %s\n%s", ErrStuck, fmt.Sprintf(format, args...), stackOf(goroutine))
}

// Panicked turns a recovered value into an error. Call it from the deferred
// function, while the stack that panicked is still there. It does not wrap the
// value: a panic is a bug, whatever its value claims about retrying.
func Panicked(recovered any) error {
	return fmt.Errorf("panic: %v\n%s", recovered, bytes.TrimSpace(debug.Stack()))
}

// CheckError calls the methods of err that will be called later. A nil pointer in an
// error then panics here, where the caller recovers, and not in the middle of
// its bookkeeping.
func CheckError(err error) error {
	if err != nil {
		_, _, _ = err.Error(), errors.Is(err, ErrStuck), errclass.IsTerminal(err)
		errclass.RetryAfter(err)
		_, _ = errclass.IsPending(err), errclass.HasPlainSibling(err)
	}
	return err
}

// Goroutine returns the calling goroutine's number, which serves only to find
// its stack later.
func Goroutine() uint64 {
	var header [64]byte
	n := runtime.Stack(header[:], false)
	var id uint64
	_, _ = fmt.Sscanf(string(header[:n]), "goroutine %d", &id) // At worst, a report lacks its stack.
	return id
}

func stackOf(goroutine uint64) []byte {
	const limit = 64 << 20
	dump := make([]byte, 256<<10)
	n := runtime.Stack(dump, true)
	for n == len(dump) && n < limit {
		dump = make([]byte, 4*n)
		n = runtime.Stack(dump, true)
	}
	header := fmt.Appendf(nil, "goroutine %d ", goroutine)
	for stack := range bytes.SplitSeq(dump[:n], []byte("\n\n")) {
		if bytes.HasPrefix(stack, header) {
			return bytes.TrimSpace(stack)
		}
	}
	return []byte("(no stack)")
}
