package fipalloc

import (
	"errors"
	"fmt"

	"github.com/keelson/keelson/internal/breaker"
	"github.com/keelson/keelson/internal/errclass"
)

// ErrRefused matches every error that shows that the cloud is up: it said no, or
// it did not finish a change to one address in time.
//
// A [Provider] wraps it directly for a refusal that has no error of its own below.
// Refusals are not terminal, because their causes can be fixed outside the
// operator, and a retry then succeeds.
var ErrRefused = errors.New("the cloud refused")

// The reasons for a refusal. Each also matches [ErrRefused].
var (
	// ErrNotFound means that there is no such address.
	ErrNotFound = refusal("no such floating IP")
	// ErrQuota means that the project may have no more addresses.
	ErrQuota = refusal("the quota of floating IPs is used up")
	// ErrPoolExhausted means that the pool has no address left.
	ErrPoolExhausted = refusal("the pool has no address left")
	// ErrTargetNotFound means that the target does not exist. The address still does.
	ErrTargetNotFound = refusal("no such target")
	// ErrTargetTaken means that the target holds another address, and can hold only one.
	ErrTargetTaken = refusal("the target already has a floating IP")
	// ErrNoRoute means that the target cannot be reached from the pool.
	ErrNoRoute = refusal("no route from the pool to the target")
	// ErrForbidden means that the credentials do not allow the request.
	ErrForbidden = refusal("forbidden")
)

// ErrUnavailable matches the error of a call that was not sent, because the
// provider is down. That error has a RetryAfter. It is the same value in package
// lbwait.
var ErrUnavailable = breaker.ErrUnavailable

type refusalError struct{ reason string }

func refusal(reason string) error     { return &refusalError{reason} }
func (e *refusalError) Error() string { return e.reason }
func (e *refusalError) Unwrap() error { return ErrRefused }

// invalid reports input that no retry can fix.
func invalid(format string, args ...any) error { return errclass.Terminal(fmt.Errorf(format, args...)) }
