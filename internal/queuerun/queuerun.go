// Package queuerun lets an adapter's Resync reach the Run of the queue that calls it,
// without requeue having to export a way.
package queuerun

import "context"

// A Run is one call of a queue's Run. Values are equal if they are the same call.
type Run interface {
	// Attach starts the adapter's own work for this Run. Only the first call counts.
	//
	// The work's context ends with the Run, and its error ends the Run, which returns
	// it. What reason returns, unless that is nil, shows in the queue's Status.
	Attach(work func(context.Context) error, reason func() error)
}

type key struct{}

// With returns a copy of ctx that carries r.
func With(ctx context.Context, r Run) context.Context { return context.WithValue(ctx, key{}, r) }

// From returns the Run that ctx carries, or nil.
func From(ctx context.Context) Run {
	r, _ := ctx.Value(key{}).(Run)
	return r
}
