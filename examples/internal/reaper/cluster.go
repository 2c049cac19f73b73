package reaper

import (
	"context"
	"errors"
	"time"

	"github.com/keelson/keelson/examples/internal/akash"
)

// A Kind is one of the four things that a provider creates for a lease.
type Kind string

// The kinds.
const (
	Manifest  Kind = "Manifest"
	Host      Kind = "ProviderHost"
	LeasedIP  Kind = "ProviderLeasedIP"
	Namespace Kind = "Namespace"
)

// Kinds is the order of removal. The Manifest goes first because a provider that
// restarts reserves capacity for it, and the tenant's data goes last.
var Kinds = []Kind{Manifest, Host, LeasedIP, Namespace}

// An Object is what matters about one object in the cluster.
type Object struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
	// Deleting is its deletionTimestamp.
	Deleting time.Time `json:"deleting,omitzero"`

	UID             string            `json:"-"`
	ResourceVersion string            `json:"-"`
	Labels          map[string]string `json:"-"`
	// Spec is the lease that its spec names, unless SpecErr is set. A namespace has neither.
	Spec    akash.LeaseID `json:"-"`
	SpecErr error         `json:"-"`
	// HasFinalizers means that a deletion will not remove it at once.
	HasFinalizers bool `json:"-"`
	// GPUs is how many a Manifest reserves.
	GPUs int64 `json:"-"`
}

func (o Object) String() string { return string(o.Kind) + " " + o.Name }

// Usage is what the unfinished pods of a namespace add up to.
type Usage struct{ Pods, GPUs int64 }

// An Inventory is a complete listing of the four kinds.
type Inventory struct {
	Objects []Object
	// Usage is by namespace. It is nil if pods may not be listed.
	Usage map[string]Usage
}

var (
	// ErrGone means that there was nothing to delete.
	ErrGone = errors.New("it is already gone")
	// ErrChanged means that an object is no longer as it was listed, and was not deleted.
	ErrChanged = errors.New("it has changed since it was read")
	// ErrRefused means that an object was certainly not deleted, for another reason.
	ErrRefused = errors.New("refused")
)

// A Cluster is where the leftovers are.
type Cluster interface {
	// List returns everything, or an error.
	List(context.Context) (Inventory, error)
	// Delete deletes the object only if its UID and ResourceVersion are unchanged.
	Delete(context.Context, Object) error
	// Removed reports whether the object with that UID is gone or being deleted.
	Removed(context.Context, Object) (bool, error)
}
