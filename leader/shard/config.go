package shard

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/internal/hook"
	"github.com/keelson/keelson/leader"
)

// Config configures a [Group]. Its fields, their defaults and their limits are those of
// [leader.Config]. Name is required, and so is one of RESTConfig and Client.
type Config struct {
	// RESTConfig says how to reach the API server.
	RESTConfig *rest.Config

	// Client is used instead of RESTConfig. It is meant for tests; see package leadertest.
	Client coordinationv1.LeasesGetter

	// Namespace and Name identify the Lease. To roll from an elector, keep its.
	Namespace, Name string

	// Labels are set on the Lease by the write that founds a group.
	Labels map[string]string

	// Identity names this replica. The default is the host name.
	Identity string

	// Pod is the name of this process's Pod. Among members that set it, the slots of one
	// that has crashed are taken as soon as the kubelet reports its exit.
	Pod string

	// LeaseDuration is how long a member may be silent before the others take its slots.
	// RenewDeadline is how long it works after its last acknowledged write, and RetryPeriod
	// is the time between its renewals. All members must have the same three.
	LeaseDuration, RenewDeadline, RetryPeriod time.Duration

	// StopTimeout is how long work may outlive its slot or the membership, or a hook may take,
	// before Run returns [leader.ErrStuck].
	StopTimeout time.Duration

	// SkipCreateHold lets the group work as soon as it has created the Lease, and gives up
	// the promise about a Lease that is deleted.
	SkipCreateHold bool

	// Logger receives changes of state. The default is [slog.Default].
	Logger *slog.Logger

	// Hooks observe the member.
	Hooks Hooks
}

// Hooks are optional callbacks, with the rules of [leader.Hooks]. A term is here one unbroken
// membership.
type Hooks struct {
	// TermStarted is called when the replica has joined, before its work starts.
	TermStarted func(leader.TermStart)
	// TermEnded is called once that work has returned or been found stuck.
	TermEnded func(leader.TermEnd)
	// Renewed is called after each attempt to renew the member's entry, unless that only lost a race.
	Renewed func(leader.Renewal)
	// SlotsChanged is called after the member has gained or lost slots. Changes in quick
	// succession may come as one.
	SlotsChanged func(SlotChange)
}

// Join returns hooks that call those of h, and then those of other.
func (h Hooks) Join(other Hooks) Hooks {
	return Hooks{
		TermStarted: hook.Join(h.TermStarted, other.TermStarted), TermEnded: hook.Join(h.TermEnded, other.TermEnded),
		Renewed: hook.Join(h.Renewed, other.Renewed), SlotsChanged: hook.Join(h.SlotsChanged, other.SlotsChanged),
	}
}

// SlotChange describes a change in a member's slots.
type SlotChange struct {
	Slots        []int // those that it now works on, in ascending order
	Gained, Lost int   // how many
}

// ErrMoved is the [context.Cause] of work whose slot is going to another member. It matches
// [leader.ErrNotLeader]. When a whole membership ends, the causes are those of an elector's
// term, and [leader.ErrDeposed] means that the others have dropped the member as silent.
var ErrMoved = fmt.Errorf("%w: its slot is moving to another member", leader.ErrNotLeader)

// These say why a replica stands by. Neither ends Run.
var (
	// ErrIncompatible matches [Status].Err while the group that holds the Lease has other timings,
	// or a record that this release cannot read.
	ErrIncompatible = errors.New("the group that holds the Lease cannot be joined")
	// ErrFull matches [Status].Waiting while the group has no room.
	ErrFull = fmt.Errorf("the group has %d members, which is the most", maxMembers)
)
