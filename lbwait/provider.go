package lbwait

import (
	"context"
	"errors"

	"github.com/keelson/keelson/internal/breaker"
	"github.com/keelson/keelson/internal/errclass"
)

// A Provider is a cloud's load balancer API. It must be safe for concurrent use.
// This interface will never gain a method.
//
// It may also have the method Blocked(ctx context.Context, refusal error) error. That is
// called after a refusal that Busy recognises, and returns the cause if waiting cannot end
// it. A Provider that wraps another keeps that with the method Unwrap() Provider.
type Provider interface {
	// State reads a load balancer's own state. One that does not exist is
	// [StateGone], and no error. An error is retried, unless it has a method
	// Terminal() bool that returns true.
	State(ctx context.Context, id string) (State, error)
	// Busy reports whether a change was refused only because another is in
	// progress. It must be false for any error after which it may have happened.
	Busy(error) bool
}

// State is what a load balancer is doing. An unknown one counts as pending.
type State string

// The states of a load balancer.
const (
	StateActive   State = "ACTIVE"   // ready for a change
	StatePending  State = "PENDING"  // being created or changed
	StateDeleting State = "DELETING" // being deleted
	StateError    State = "ERROR"    // broken; it accepts only deletion
	StateGone     State = "GONE"     // deleted, or never there
)

var (
	// ErrPending matches the error of a wait that ran out of time, or of a Check
	// that came too soon. That error has a RetryAfter.
	ErrPending = errors.New("still pending")
	// ErrFailed means that the load balancer is in ERROR. It is terminal, except
	// in the error of a deletion, which may succeed the next time.
	ErrFailed = errclass.Terminal(errors.New("its state is ERROR"))
	// ErrGone means that the load balancer does not exist. It is not terminal,
	// because a reconcile that runs again can create another.
	ErrGone = errors.New("it does not exist")
	// ErrUnavailable matches the error of a poll that was not sent, because the
	// provider is down. That error has a RetryAfter. It is the same value in
	// package fipalloc.
	ErrUnavailable = breaker.ErrUnavailable
)
