package chaos

import (
	"math/rand/v2"
	"slices"
	"time"
)

// A Kind is one way in which things go wrong.
type Kind string

// The kinds of fault. The first group affects one replica, and the second all.
const (
	Kill         Kind = "SIGKILL"
	Terminate    Kind = "SIGTERM"
	Pause        Kind = "SIGSTOP"
	BlackHole    Kind = "black hole"
	HoldRequests Kind = "requests held"
	HoldReplies  Kind = "replies held"
	Reset        Kind = "resets"
	Slow         Kind = "slow replies"
	LoseReceiver Kind = "receiver lost"
	SilentWatch  Kind = "silent watch"
	LateWatch    Kind = "late watch"
	Unlistable   Kind = "unlistable type"

	DeleteLease   Kind = "Lease deleted"
	RestartServer Kind = "API server restart"
	RestartEtcd   Kind = "etcd restart"
	RestoreEtcd   Kind = "etcd restored"
)

// ofSource reports whether a kind affects only the type that holds the keys.
func (k Kind) ofSource() bool { return k == SilentWatch || k == LateWatch || k == Unlistable }

// weights says how often each kind is drawn. Restarts are rare because they are slow.
var weights = []struct {
	kind   Kind
	weight int
}{
	{Kill, 5}, {Terminate, 5}, {Pause, 6}, {BlackHole, 5}, {HoldRequests, 4}, {HoldReplies, 4}, {Reset, 4}, {Slow, 4},
	{LoseReceiver, 3}, {DeleteLease, 5}, {RestartServer, 1}, {RestartEtcd, 1},
	{SilentWatch, 2}, {LateWatch, 3}, {Unlistable, 2}, {RestoreEtcd, 1},
}

// outlasting has the faults that last beyond the checker's limits, so that the leader
// must give way. Each is a burst by itself, or another fault would end the term first.
var outlasting = []Fault{
	{Kind: SilentWatch, AtLeader: true, For: silenceLimit + leaseDuration},
	{Kind: Unlistable, AtLeader: true, For: waitLimit + leaseDuration},
}

// Round is the number of faults that has every kind, and each outlasting fault.
const Round = 57

// A Fault is one entry of a schedule.
type Fault struct {
	Kind Kind
	// After is the time since the start of the previous fault, and For how long
	// this one lasts. A process that it ends stays down for that long.
	After, For time.Duration
	// AtLeader aims it at the leader, if there is one. Otherwise it goes to Replica.
	AtLeader bool
	Replica  int
}

// latency is the delay of a Slow fault: up to a little over a request's timeout.
func (f Fault) latency() time.Duration { return f.For / 6 }

// lag is the delay of a LateWatch: up to a little under what counts as silence.
func (f Fault) lag() time.Duration { return f.For / 3 }

// A Burst is some faults that may overlap. When all are over, the operator has
// to recover before the next burst begins.
type Burst []Fault

// NewSchedule draws n faults of any kind but those excepted. Kinds are drawn
// without replacement, so each [Round] has them all.
func NewSchedule(seed uint64, n int, except ...Kind) []Burst {
	random := rand.New(rand.NewPCG(seed, 0))
	upTo := func(limit time.Duration) time.Duration {
		return time.Duration(1+random.Int64N(limit.Milliseconds())) * time.Millisecond
	}
	var schedule []Burst
	var remaining []Fault
	for room := 0; n > 0; n-- { // room is what the last burst has left
		if len(remaining) == 0 {
			remaining = shuffled(random, except)
		}
		f := remaining[0]
		remaining = remaining[1:]
		if f.For > 0 {
			schedule, room = append(schedule, Burst{f}), 0
			continue
		}
		if room == 0 {
			schedule, room = append(schedule, nil), 1+random.IntN(9)
		}
		f.After, f.For = upTo(renewDeadline), upTo(leaseDuration*5/2)
		f.AtLeader, f.Replica = random.IntN(3) > 0, random.IntN(replicas)
		schedule[len(schedule)-1] = append(schedule[len(schedule)-1], f)
		room--
	}
	return schedule
}

// Demo is a schedule short enough for one picture. It ends a term in four ways.
func Demo() []Burst {
	const long = 2 * leaseDuration
	return []Burst{
		{{Kind: Terminate, AtLeader: true, For: leaseDuration}},
		{{Kind: BlackHole, AtLeader: true, For: long}},
		{{Kind: Pause, AtLeader: true, For: long}},
		deletedUnderALeaderCutOff,
	}
}

var deletedUnderALeaderCutOff = Burst{
	{Kind: BlackHole, AtLeader: true, After: leaseDuration, For: leaseDuration},
	{Kind: DeleteLease, After: 10 * time.Millisecond},
}

// shuffled returns one round. Only the outlasting faults have more than a kind.
func shuffled(random *rand.Rand, except []Kind) []Fault {
	remaining := slices.Clone(outlasting)
	for _, o := range weights {
		remaining = append(remaining, slices.Repeat([]Fault{{Kind: o.kind}}, o.weight)...)
	}
	remaining = slices.DeleteFunc(remaining, func(f Fault) bool { return slices.Contains(except, f.Kind) })
	random.Shuffle(len(remaining), func(i, j int) { remaining[i], remaining[j] = remaining[j], remaining[i] })
	return remaining
}
