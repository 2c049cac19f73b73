package chaos

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// A Plan says what to run. The operators run side by side, each on a Lease of its
// own, so that all meet the same faults at the same moments.
type Plan struct {
	Operators []Operator
	Schedule  []Burst
	// RollCall ends the run by making each replica lead in turn. Until then, a
	// healthy replica can hide one that will never campaign again.
	RollCall bool
	// Progress, if set, is told the number of faults after each burst.
	Progress func(faults int)
}

// A site is where a plan is played.
type site interface {
	machine(Operator) (machine, error)
	deleteLease(context.Context, Operator) error
	// restart takes the API server or etcd down for a time, and waits until it is back.
	restart(Fault) error
}

// A fleet is the replicas of one operator.
type fleet struct {
	*receiver
	replicas [replicas]*replica
}

// A player runs one plan.
type player struct {
	site       site
	fleets     []*fleet
	restarting chan struct{} // holds a value during a restart
}

// play returns a history for each operator, also with an error. It ends early
// if one fails to recover.
func play(ctx context.Context, s site, plan Plan) ([]*History, error) {
	p := &player{site: s, restarting: make(chan struct{}, 1)}
	var histories []*History
	for _, operator := range plan.Operators {
		f := &fleet{receiver: newReceiver(operator)}
		for i := range f.replicas {
			m, err := s.machine(operator)
			if err != nil {
				return nil, err
			}
			f.replicas[i] = &replica{index: i, machine: m, receiver: f.receiver}
		}
		p.fleets, histories = append(p.fleets, f), append(histories, &f.History)
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	supervisors, ctx := errgroup.WithContext(ctx)
	for _, f := range p.fleets {
		for _, r := range f.replicas {
			supervisors.Go(func() error { return r.supervise(ctx) })
		}
	}
	err := p.run(ctx, plan)
	stop()
	err = errors.Join(supervisors.Wait(), err)
	for _, h := range histories {
		h.To = time.Now()
	}
	return histories, err
}

func (p *player) run(ctx context.Context, plan Plan) error {
	recoverAll := func() error { return p.eachFleet(func(f *fleet) error { return f.calm(ctx, everyone) }) }
	if err := recoverAll(); err != nil {
		return err
	}
	done := 0
	for _, burst := range plan.Schedule {
		var faults errgroup.Group
		for _, fault := range burst {
			for _, f := range p.fleets {
				f.addKey() // So that an address is being created about when the fault strikes.
			}
			sleep(ctx, fault.After)
			faults.Go(func() error { return p.inject(ctx, fault) })
		}
		if err := faults.Wait(); err != nil {
			return err
		}
		if err := recoverAll(); err != nil {
			return err
		}
		if done += len(burst); plan.Progress != nil {
			plan.Progress(done)
		}
	}
	if !plan.RollCall {
		return nil
	}
	return p.eachFleet(func(f *fleet) error { return f.rollCall(ctx) })
}

func (p *player) eachFleet(do func(*fleet) error) error {
	var g errgroup.Group
	for _, f := range p.fleets {
		g.Go(func() error {
			if err := do(f); err != nil {
				return fmt.Errorf("%s: %w", f.Operator, err)
			}
			return nil
		})
	}
	return g.Wait()
}

func (p *player) inject(ctx context.Context, fault Fault) error {
	switch fault.Kind {
	case RestartServer, RestartEtcd:
		p.restarting <- struct{}{}
		defer func() { <-p.restarting }()
		from := time.Now()
		err := p.site.restart(fault)
		for _, f := range p.fleets {
			f.record(Injection{Span: Span{From: from}, Kind: fault.Kind, Replica: everyone})
		}
		return err
	case DeleteLease:
		return p.eachFleet(func(f *fleet) error {
			// The server may be down, or the Lease already gone.
			in := Injection{Kind: fault.Kind, Replica: everyone}
			err := waitFor(ctx, "a Lease to delete", func() bool {
				in.From = time.Now()
				return p.site.deleteLease(ctx, f.Operator) == nil
			})
			f.record(in)
			return err
		})
	default:
		return p.eachFleet(func(f *fleet) (err error) {
			in := Injection{Span: Span{From: time.Now()}, Kind: fault.Kind, Replica: fault.Replica}
			if leader, ok := f.leader(); ok && fault.AtLeader {
				in.Replica = leader
			}
			in.Process, err = f.replicas[in.Replica].strike(ctx, fault, func() { in.From = time.Now() })
			f.record(in)
			return err
		})
	}
}

// record notes a fault that has just ended.
func (f *fleet) record(in Injection) {
	in.To = time.Now()
	f.update(func(h *History) { h.Faults = append(h.Faults, in) })
}

// calm waits until a replica, or any, has reconciled every key afresh.
func (f *fleet) calm(ctx context.Context, replica int) error {
	c := Calm{Span: Span{From: time.Now()}, Replica: replica, Wanted: f.wantedKeys()}
	err := waitFor(ctx, "recovery", func() bool {
		c.Addresses, c.To = f.addresses(), time.Now()
		return f.over(c)
	})
	if ctx.Err() == nil { // An interrupted run proves nothing about this calm.
		f.update(func(h *History) { h.Calms = append(h.Calms, c) })
	}
	return err
}

func (f *fleet) rollCall(ctx context.Context) error {
	for called := range replicas {
		from := time.Now()
		var heals []func()
		for _, r := range f.replicas {
			if r.index != called {
				heal := r.impair(Fault{Kind: Reset})
				heals = append(heals, func() {
					heal()
					f.record(Injection{Span: Span{From: from}, Kind: Reset, Replica: r.index, RollCall: true})
				})
			}
		}
		err := f.calm(ctx, called)
		for _, heal := range heals {
			heal()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) { alarm.Sleep(ctx, d) }

// waitFor polls condition, and names what it waited for if the time runs out.
func waitFor(ctx context.Context, what string, condition func() bool) error {
	err := testenv.Poll(ctx, 100*time.Millisecond, testenv.Timeout, condition)
	if errors.Is(err, testenv.ErrGaveUp) {
		return fmt.Errorf("%w for %s", err, what)
	}
	return err
}
