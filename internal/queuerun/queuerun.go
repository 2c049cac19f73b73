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

// An Event is one version of one object in a source's cache.
type Event struct {
	Source          Source
	Namespace, Name string
	Version         string
}

// A Source is compared with others by ==.
type Source interface {
	// Reached reports whether version v is w, or is known to be later.
	Reached(v, w string) bool
}

// Covers reports whether a cache that has had e is no older than write.
func (e Event) Covers(write Event) bool {
	return e.Source == write.Source && e.Name == write.Name && e.Namespace == write.Namespace && e.Source.Reached(e.Version, write.Version)
}

// Events is what a [Run] with keys of type K offers, to tell a key's own writes from
// other changes.
type Events[K comparable] interface {
	// Changed adds key, unless e is the echo of a write and the key is waiting for its
	// time. It returns false if the Run has ended.
	Changed(key K, e Event) bool
	// Cached notes that the cache has e, and adds nothing.
	Cached(key K, e Event)
	// Wrote announces e, which may have come already.
	Wrote(key K, e Event)
}
