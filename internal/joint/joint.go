// Package joint lets several replicas hold one Lease jointly, on an elector's machinery.
//
// The elector keeps its connections, its watch, its backoff, its terms and its rules for taking a
// Lease from anyone else. A [Protocol] says what to write once the Lease is the group's. A term is
// then one unbroken membership. Package shard has the only Protocol, and passes it through Run's
// context, so that leader has nothing to export.
package joint

import (
	"context"
	"log/slog"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson/keelson/internal/crash"
)

// HolderPrefix begins the holder of a Lease that a group holds. It is a stored format.
const HolderPrefix = "keelson-shards_"

// A Protocol is one replica's part in a group. One goroutine at a time calls its methods,
// but for Includes and InHold. None may wait.
type Protocol interface {
	// Start begins each Run.
	Start(Host)

	// Includes reports whether a Lease has this replica as a member.
	Includes(*coordinationv1.Lease) bool
	// InHold reports whether the Lease last observed is new, so that a former holder may still be working.
	InHold() bool
	// Precedes reports whether a Lease is an earlier state of the one last observed, which only a
	// restore of storage can bring back.
	Precedes(*coordinationv1.Lease) bool
	// Observe takes in a newer Lease, which is nil if there is none. If it is in a hold, this
	// replica does not end that before holdUntil.
	Observe(lease *coordinationv1.Lease, restored bool, holdUntil time.Time) Observation
	// Ended takes in the proof that a process has ended.
	Ended(crash.Process)
	// GaveWay says that the replica is leaving without a term, because it cannot work.
	GaveWay(cause error)

	// NewHolder returns a name for a group that this replica is about to found.
	NewHolder() string
	// Found adds a group of one to a write that takes the Lease. If that creates it, hold is how
	// long a former holder may still be working. The pod may be nil.
	Found(lease *coordinationv1.Lease, hold time.Duration, pod *crash.Process)

	// Due returns when there is next something to write towards the goal, other than a renewal.
	Due(Goal) Due
	// Wake receives when that may have changed, for a reason other than a call made here.
	Wake() <-chan struct{}
	// Write returns that write. With Renew or Stay, it is at least a renewal.
	Write(goal Goal, pod *crash.Process) Write
	// Acknowledged says that the Lease last observed, with this version, is the result of the last
	// write. No earlier write can land after it.
	Acknowledged(version uint64)
}

// A Host is what a Run offers its Protocol.
type Host struct {
	LeaseDuration, RenewDeadline, RetryPeriod, StopTimeout time.Duration
	SkipCreateHold                                         bool

	Log *slog.Logger
	// Notify has a hook called, as the elector's own are.
	Notify func(func())
}

// An Observation is what a Lease means to the elector.
type Observation struct {
	Joint    bool // a group holds it
	Member   bool // as Includes says
	Renewed  bool // a further write of this member's has landed
	Reshaped bool // the group's members or their shares have changed, so no earlier join can land

	// HoldUntil is when this member may end the group's hold. It is zero if it serves none.
	HoldUntil time.Time

	// Peers are the processes whose end would free some slots. An overdue one has missed a renewal.
	Peers, Overdue []crash.Process
}

// A Goal is what a write is for.
type Goal int

// The goals.
const (
	Join  Goal = iota // begin a term
	Stay              // keep it, and do whatever else is due
	Renew             // keep it, by a write that no other member's can defeat
	Leave
)

// Due is when to write. The zero time means at once.
type Due struct {
	Possible bool
	At       time.Time
}

// A Write changes some annotations of a Lease, if others are as expected.
type Write struct {
	UID    types.UID
	Holder string
	Expect map[string]string
	Set    map[string]string
	Remove []string
	// Entry is the annotation that only this write gives its new value, or removes.
	Entry string
	// Opens says that it ends the hold, which counts as a transition of the Lease.
	Opens bool
	// Release also leaves the Lease without a holder.
	Release bool
}

type key struct{}

// With returns a copy of ctx under which an elector's Run follows p.
func With(ctx context.Context, p Protocol) context.Context { return context.WithValue(ctx, key{}, p) }

// Take returns the Protocol that ctx carries, if any, and a context that passes it to no further elector.
func Take(ctx context.Context) (context.Context, Protocol) {
	p, ok := ctx.Value(key{}).(Protocol)
	if ok {
		ctx = With(ctx, nil)
	}
	return ctx, p
}
