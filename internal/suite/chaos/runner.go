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
// own, so that all get the same faults at the same moments.
type Plan struct {
	Operators []Operator
	Schedule  []Burst
	// FinalRotation ends the run by making each replica lead in turn. Without it,
	// a healthy replica can hide one that will never campaign again.
	FinalRotation bool
	// Progress, if set, is told the number of faults after each burst.
	Progress func(faults int)
}

// An environment is where a plan runs: real processes, or a simulation.
type environment interface {
	machine(Operator) (machine, error)
	deleteLease(context.Context, Operator) error
	// restart takes the API server or etcd down for a time, and waits until it is back.
	restart(Fault) error
	// backup copies etcd's data. The function that it returns puts that back, once.
	backup() (restore func() error, err error)
	// createKey and deleteKey succeed if there is nothing to do.
	createKey(ctx context.Context, operator Operator, key string) error
	deleteKey(ctx context.Context, operator Operator, key string) error
}

// A deployment is the replicas of one operator.
type deployment struct {
	*receiver
	replicas [replicas]*replica
	keysMade int // guarded by lockStorage
}

// A runner runs one plan.
type runner struct {
	environment environment
	deployments []*deployment
	// These locks are channels, because waiting for a mutex stops simulated time.
	storage, restoring chan struct{}
}

// lockStorage keeps restarts, backups, restores and changes of the keys apart.
func (r *runner) lockStorage() (unlock func()) {
	r.storage <- struct{}{}
	return func() { <-r.storage }
}

// runPlan returns a history for each operator, also with an error. It ends early
// if Keelson fails to recover, or another does even after a restart.
func runPlan(ctx context.Context, s environment, plan Plan) ([]*History, error) {
	r := &runner{environment: s, storage: make(chan struct{}, 1), restoring: make(chan struct{}, 1)}
	var histories []*History
	for _, operator := range plan.Operators {
		d := &deployment{receiver: newReceiver(operator)}
		for i := range d.replicas {
			m, err := s.machine(operator)
			if err != nil {
				return nil, err
			}
			d.replicas[i] = &replica{index: i, machine: m, receiver: d.receiver}
		}
		r.deployments, histories = append(r.deployments, d), append(histories, &d.History)
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	supervisors, ctx := errgroup.WithContext(ctx)
	for _, d := range r.deployments {
		for _, replica := range d.replicas {
			supervisors.Go(func() error { return replica.supervise(ctx) })
		}
	}
	err := r.run(ctx, plan)
	stop()
	err = errors.Join(supervisors.Wait(), err)
	for _, h := range histories {
		h.To = time.Now()
	}
	return histories, err
}

func (r *runner) run(ctx context.Context, plan Plan) error {
	recoverAll := func() error {
		return r.eachDeployment(func(d *deployment) error { return d.recoverOrRestart(ctx, everyone) })
	}
	for range keys {
		if err := r.replaceKeys(ctx); err != nil {
			return err
		}
	}
	if err := recoverAll(); err != nil {
		return err
	}
	done := 0
	for _, burst := range plan.Schedule {
		var faults errgroup.Group
		for _, fault := range burst {
			// So that an address is being created when the fault begins.
			faults.Go(func() error { return r.replaceKeys(ctx) })
			sleep(ctx, fault.After)
			faults.Go(func() error { return r.inject(ctx, fault) })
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
	if !plan.FinalRotation {
		return nil
	}
	return r.eachDeployment(func(d *deployment) error { return d.rotate(ctx) })
}

func (r *runner) eachDeployment(do func(*deployment) error) error {
	var g errgroup.Group
	for _, d := range r.deployments {
		g.Go(func() error {
			if err := do(d); err != nil {
				return fmt.Errorf("%s: %w", d.Operator, err)
			}
			return nil
		})
	}
	return g.Wait()
}

func (r *runner) inject(ctx context.Context, fault Fault) error {
	switch fault.Kind {
	case RestartServer, RestartEtcd:
		defer r.lockStorage()()
		defer r.recordForAll(fault.Kind, time.Now())
		return r.environment.restart(fault)
	case RestoreEtcd:
		return r.restoreEtcd(ctx, fault)
	case DeleteLease:
		return r.eachDeployment(func(d *deployment) error {
			// The server may be down, or the Lease already gone.
			in := Injection{Kind: fault.Kind, Replica: everyone}
			err := waitFor(ctx, "a Lease to delete", func() bool {
				in.From = time.Now()
				return r.environment.deleteLease(ctx, d.Operator) == nil
			})
			d.record(in)
			return err
		})
	default:
		return r.eachDeployment(func(d *deployment) (err error) {
			in := Injection{Span: Span{From: time.Now()}, Kind: fault.Kind, Replica: fault.Replica}
			if leader, ok := d.leader(); ok && fault.AtLeader {
				in.Replica = leader
			}
			var change errgroup.Group
			in.Process, err = d.replicas[in.Replica].inject(ctx, fault, func() {
				in.From = time.Now()
				if fault.Kind.ofSource() { // It does no harm until there is something to miss.
					change.Go(func() error { return r.replaceKey(ctx, d) })
				}
			})
			d.record(in)
			return errors.Join(err, change.Wait())
		})
	}
}

// recordForAll adds a fault of the cluster that has just ended to every history.
func (r *runner) recordForAll(kind Kind, from time.Time) {
	for _, d := range r.deployments {
		d.record(Injection{Span: Span{From: from}, Kind: kind, Replica: everyone})
	}
}

// record adds a fault that has just ended to the history.
func (d *deployment) record(in Injection) {
	in.To = time.Now()
	d.update(func(h *History) { h.Faults = append(h.Faults, in) })
}

// awaitRecovery waits until a replica, or any, has reconciled every key afresh.
func (d *deployment) awaitRecovery(ctx context.Context, replica int) error {
	rec := Recovery{Span: Span{From: time.Now()}, Replica: replica, Wanted: d.wantedKeys()}
	err := waitFor(ctx, "recovery", func() bool {
		rec.Addresses, rec.To = d.addresses(), time.Now()
		return d.recovered(rec)
	})
	if ctx.Err() == nil { // An interrupted run proves nothing about this recovery.
		d.update(func(h *History) { h.Recoveries = append(h.Recoveries, rec) })
	}
	return err
}

// recoverOrRestart is awaitRecovery, but restarts a client-go operator that does not
// recover, as its administrator would. The failure stays in its history, and the run goes on.
func (d *deployment) recoverOrRestart(ctx context.Context, replica int) error {
	err := d.awaitRecovery(ctx, replica)
	if d.Operator.Ours() || !errors.Is(err, testenv.ErrGaveUp) {
		return err
	}
	for _, r := range d.replicas {
		if _, err := r.end(ctx, Fault{Kind: Kill}, func() {}); err != nil {
			return err
		}
	}
	return d.awaitRecovery(ctx, replica)
}

// rotate makes each replica lead in turn, by cutting the others off.
func (d *deployment) rotate(ctx context.Context) error {
	for chosen := range replicas {
		from := time.Now()
		var heals []func()
		for _, r := range d.replicas {
			if r.index != chosen {
				heal := r.impair(Fault{Kind: Reset})
				heals = append(heals, func() {
					heal()
					d.record(Injection{Span: Span{From: from}, Kind: Reset, Replica: r.index, FinalRotation: true})
				})
			}
		}
		err := d.recoverOrRestart(ctx, chosen)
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
