// Package termcheck carries a leadership term in a context, so that requeue can
// check the term's clock, or step down, without importing leader.
//
// Cancellation alone is not enough. When a paused process wakes, its workers
// may run before the timer that cancels the term does, and a derived context
// never asks its parent for Err. Values, though, are looked up on every call.
package termcheck

import (
	"context"
	"errors"
)

// ErrNotLeader is the value that package leader exports by this name.
var ErrNotLeader = errors.New("not the leader")

// A Term is one stretch of leadership.
type Term interface {
	// Check reads the clock, ends the term if it has expired, and returns nil
	// only while the term lasts.
	Check() error
}

type key struct{}

// With returns a copy of ctx that carries t.
func With(ctx context.Context, t Term) context.Context {
	return context.WithValue(ctx, key{}, t)
}

// From returns the innermost term that ctx carries, or nil.
func From(ctx context.Context) Term {
	t, _ := ctx.Value(key{}).(Term)
	return t
}

// Err is ctx.Err, except that it also reads the clock of the term that ctx
// carries, if any, and then says why that has ended.
func Err(ctx context.Context) error {
	if t := From(ctx); t != nil && ctx.Err() == nil {
		return t.Check()
	}
	return ctx.Err()
}
