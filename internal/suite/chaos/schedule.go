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

	DeleteLease   Kind = "Lease deleted"
	RestartServer Kind = "API server restart"
	RestartEtcd   Kind = "etcd restart"
)

// weights says how often each kind is drawn. Restarts are rare because they are slow.
var weights = []struct {
	kind   Kind
	weight int
}{
	{Kill, 5}, {Terminate, 5}, {Pause, 6}, {BlackHole, 5}, {HoldRequests, 4}, {HoldReplies, 4}, {Reset, 4}, {Slow, 4},
	{LoseReceiver, 3}, {DeleteLease, 5}, {RestartServer, 1}, {RestartEtcd, 1},
}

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

// A Burst is some faults that may overlap. When all are over, the operator has
// to recover before the next burst begins.
type Burst []Fault

// NewSchedule draws n faults of any kind but those excepted. Kinds are drawn
// without replacement, so each round of 47 faults has them all.
func NewSchedule(seed uint64, n int, except ...Kind) []Burst {
	random := rand.New(rand.NewPCG(seed, 0))
	upTo := func(limit time.Duration) time.Duration {
		return time.Duration(1+random.Int64N(limit.Milliseconds())) * time.Millisecond
	}
	var schedule []Burst
	var remaining []Kind
	for n > 0 {
		burst := make(Burst, min(n, 1+random.IntN(9)))
		for i := range burst {
			if len(remaining) == 0 {
				remaining = shuffled(random, except)
			}
			burst[i] = Fault{
				Kind: remaining[0], After: upTo(renewDeadline), For: upTo(leaseDuration * 5 / 2),
				AtLeader: random.IntN(3) > 0, Replica: random.IntN(replicas),
			}
			remaining = remaining[1:]
		}
		schedule, n = append(schedule, burst), n-len(burst)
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

func shuffled(random *rand.Rand, except []Kind) (remaining []Kind) {
	for _, o := range weights {
		if !slices.Contains(except, o.kind) {
			remaining = append(remaining, slices.Repeat([]Kind{o.kind}, o.weight)...)
		}
	}
	random.Shuffle(len(remaining), func(i, j int) { remaining[i], remaining[j] = remaining[j], remaining[i] })
	return remaining
}
