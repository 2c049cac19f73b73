package faults

import (
	"slices"
	"time"

	"github.com/keelson/keelson/internal/testing/relay"
)

// A fault is over when inject returns: both replicas run, and all can be reached.
type fault struct {
	name   string
	inject func(r *run, leading *replica)
}

const (
	briefOutage     = 2 * time.Second
	longerThanLease = 17 * time.Second
)

var brief = []fault{
	{"SIGTERM", func(r *run, p *replica) { p.Stop(); r.start(p) }},
	{"SIGKILL", func(r *run, p *replica) { p.Kill(); r.start(p) }},
	{"resets", func(r *run, _ *replica) { r.during(r.cut((*relay.Relay).Refuse), r.upTo(briefOutage)) }},
	{"a black hole", func(r *run, _ *replica) { r.during(r.cut((*relay.Relay).BlackHole), r.upTo(briefOutage)) }},
	{"an outage of the dependency, or slow replies", func(r *run, _ *replica) { r.during(r.outage(), r.upTo(briefOutage)) }},
}

var long = []fault{
	{"resets that outlast the Lease", func(r *run, _ *replica) { r.during(r.cut((*relay.Relay).Refuse), longerThanLease) }},
	{"slow replies that outlast the Lease", func(r *run, _ *replica) { r.during(r.cut((*relay.Relay).HoldReplies), longerThanLease) }},
	{"a black hole around the leader, until the other takes over", func(r *run, p *replica) {
		p.relay.BlackHole()
		defer p.relay.Heal()
		r.converge()
	}},
	{"SIGTERM and a start in a black hole", func(r *run, p *replica) {
		heal := r.cut((*relay.Relay).BlackHole)
		p.Stop()
		r.start(p)
		r.during(heal, briefOutage)
	}},
	{"SIGKILL and a start in an outage of the dependency, or slow replies", func(r *run, p *replica) {
		end := r.outage()
		p.Kill()
		r.start(p)
		r.during(end, longerThanLease)
	}},
}

// schedule shuffles the brief faults, and then all of them, again and again.
func (r *run) schedule(count int) (faults []fault) {
	for round := slices.Clone(brief); len(faults) < count; round = slices.Concat(brief, long) {
		r.random.Shuffle(len(round), func(i, j int) { round[i], round[j] = round[j], round[i] })
		faults = append(faults, round...)
	}
	return faults[:count]
}

// cut applies one network fault to both replicas' relays.
func (r *run) cut(how func(*relay.Relay)) (heal func()) {
	for _, p := range r.replicas {
		how(p.relay)
	}
	return func() {
		for _, p := range r.replicas {
			p.relay.Heal()
		}
	}
}

func (r *run) outage() (end func()) {
	if r.Outage == nil {
		return r.cut((*relay.Relay).HoldReplies)
	}
	return r.Outage(r.random)
}

// during keeps the wanted state changing for as long as a fault lasts, and ends it.
func (r *run) during(end func(), lasts time.Duration) {
	defer end()
	const changes = 4
	for range changes {
		r.Change(r.random)
		time.Sleep(lasts / changes)
	}
}

// upTo returns from a quarter of d to all of it.
func (r *run) upTo(d time.Duration) time.Duration {
	return d - time.Duration(r.random.Int64N(int64(d*3/4)))
}
