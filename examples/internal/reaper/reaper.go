// Package reaper decides which of a provider's leases have closed, and removes what
// they left in its cluster. Whatever is not proved closed is kept.
package reaper

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/chain"
)

// startupGrace is how long a new lease may have no workload: twice the time that a
// tenant has to send its manifest.
const startupGrace = 10 * time.Minute

// A Reaper makes passes over one provider's cluster.
type Reaper struct {
	Provider string
	Cluster  Cluster
	Node     *chain.Client
	// Witness, if set, is a second node that must agree to every removal.
	Witness *chain.Client

	// Apply turns deletion on.
	Apply bool
	// Grace is how long after its close a lease is left to the provider's own teardown.
	Grace time.Duration
	// MaxDeletions is how many leases one pass may remove.
	MaxDeletions int
	// SkipLiveList asks about each lease instead of listing the live ones first. A node v2
	// reads the provider's whole history for that list.
	SkipLiveList bool

	Log *slog.Logger
	// Progress, if set, is told how far a step has come. Calls do not overlap.
	Progress func(step string, done, total int)

	seen   lastLive
	failed map[akash.LeaseID]bool // whose removal failed in the last pass

	restartLater bool // the last pass advised a restart, but not yet
}

// Pass judges every lease, and removes those that have closed. After an error there
// are no findings and nothing was deleted. Failures that concern single leases are
// in the report.
func (r *Reaper) Pass(ctx context.Context) (*Report, error) {
	head, err := r.Node.Head(ctx)
	if err != nil {
		return nil, err
	}
	// The cluster is read before the leases are, so the chain's answers are the newer.
	r.progress("reading the cluster", 0, 0)
	inventory, err := r.Cluster.List(ctx)
	if err != nil {
		return nil, err
	}
	report := &Report{DryRun: !r.Apply, ChainID: head.ChainID, Height: head.Height, Findings: []*Finding{}}
	findings, foreign := group(inventory, r.Provider)
	report.Findings, report.Foreign = append(report.Findings, findings...), foreign

	r.seen.beginPass(r.Node, r.Witness)
	var live []chain.Lease
	if !r.SkipLiveList {
		r.progress("listing the live leases", 0, 0)
		if live, err = r.Node.Live(ctx, head, r.Provider); err != nil {
			report.Problem = "live leases without a workload were not looked for: " + err.Error()
		}
	}
	r.seen.record(live...)
	r.queryLeases(ctx, head, inventory, findings, live)
	report.addAbsent(live, inventory)
	r.reap(ctx, report)
	if report.Deletions > 0 || r.restartLater {
		r.restartLater = report.adviseRestart()
	}

	slices.SortFunc(report.Findings, func(a, b *Finding) int {
		return cmp.Or(slices.Index(Verdicts, a.Verdict)-slices.Index(Verdicts, b.Verdict),
			cmp.Compare(a.Lease.DSeq, b.Lease.DSeq), cmp.Compare(a.Name(), b.Name()))
	})
	return report, nil
}

func (r *Reaper) progress(step string, done, total int) {
	if r.Progress != nil {
		r.Progress(step, done, total)
	}
}

// queryLeases asks about each lease that was not listed as live, by its exact ID. The order
// is random, so that a node which stops answering midway does not always fail the same ones.
func (r *Reaper) queryLeases(ctx context.Context, head chain.Head, inventory Inventory, findings []*Finding, live []chain.Lease) {
	listed := map[akash.LeaseID]chain.Lease{}
	for _, lease := range live {
		listed[lease.ID] = lease
	}
	var asking errgroup.Group
	asking.SetLimit(r.Node.Concurrency())
	var mu sync.Mutex
	done := 0
	for _, i := range rand.Perm(len(findings)) {
		asking.Go(func() error {
			if f := findings[i]; f.Lease != (akash.LeaseID{}) {
				var err error
				lease, isListed := listed[f.Lease]
				if !isListed {
					lease, err = r.Node.Lease(ctx, head, f.Lease)
				}
				r.decide(f, lease, err)
				if f.Verdict == Live {
					f.checkWorkload(lease, inventory)
				}
			}
			mu.Lock()
			defer mu.Unlock()
			done++
			r.progress("asking the chain", done, len(findings))
			return nil
		})
	}
	_ = asking.Wait() // Errors are in the findings.
}

// decide is the only place that can decide on a removal.
func (r *Reaper) decide(f *Finding, lease chain.Lease, err error) {
	f.State, f.ClosedOn = lease.State, lease.ClosedOn
	closedFor := lease.Since(lease.ClosedOn)
	if lease.State.Live() {
		r.seen.record(lease)
	}
	switch {
	case err != nil && !errors.Is(err, chain.ErrNotFound):
		f.setVerdict(Failed, "%v", err)
	case f.Verdict == Doubt: // Its objects disagree, whatever the chain says.
	case err != nil:
		f.setVerdict(Unknown, "the chain does not know it, which does not prove that it closed")
	case lease.State.Live():
		f.setVerdict(Live, "it has not closed")
	case !lease.State.Final():
		f.setVerdict(Doubt, "the state %q is not known to be final", lease.State)
	case lease.ClosedOn == 0 || lease.ClosedOn < lease.CreatedAt:
		f.setVerdict(Doubt, "the chain says it was created at block %d and closed at %d", lease.CreatedAt, lease.ClosedOn)
	case lease.ClosedOn < r.seen.liveAt(f.Lease):
		f.setVerdict(Doubt, "the chain says it closed at block %d, and has said that it was live at %d", lease.ClosedOn, r.seen.liveAt(f.Lease))
		//mutant:false Any reply that calls a lease live outranks those that call it closed.
	case r.seen.liveInPass(f.Lease, r.Node, r.Witness):
		f.setVerdict(Doubt, "the chain says it closed at block %d, and another reply in this pass said that it lives", lease.ClosedOn)
	case !slices.ContainsFunc(f.Objects, func(o Object) bool { return o.Deleting.IsZero() }):
		last := f.Objects[len(f.Objects)-1]
		f.setVerdict(Terminating, "its %s has been terminating for %v; finalizers are left alone", last.Kind, max(0, time.Since(last.Deleting)).Round(time.Second))
	case closedFor < r.Grace:
		f.setVerdict(Waiting, "it closed about %v ago, and the grace period is %v", max(0, closedFor), r.Grace)
	default:
		f.setVerdict(WouldRemove, "it closed at block %d, about %v ago", lease.ClosedOn, closedFor)
	}
}

// checkWorkload marks a live lease that has had time to start, and lacks something.
func (f *Finding) checkWorkload(lease chain.Lease, inventory Inventory) {
	const advice = "; redeploy it, or close its bid"
	switch {
	case lease.Since(lease.CreatedAt) < startupGrace:
	case !f.holds(Namespace):
		f.setVerdict(NoWorkload, "it is live and has no namespace"+advice)
	case !f.holds(Manifest):
		f.setVerdict(NoManifest, "it is live and has no Manifest, so a provider that restarts will not reserve, bill or tear it down; have its tenant send the manifest again")
	case inventory.Usage != nil && inventory.Usage[f.Namespace].Pods == 0:
		f.setVerdict(NoWorkload, "it is live and has no pod"+advice)
	}
}

// addAbsent adds the live leases of which the cluster holds nothing.
func (r *Report) addAbsent(live []chain.Lease, inventory Inventory) {
	present := map[string]bool{}
	for _, f := range r.Findings {
		present[f.Namespace] = true
	}
	for _, o := range inventory.Objects {
		if o.Kind == Namespace { // It may have lost its labels.
			present[o.Name] = true
		}
	}
	for _, lease := range live {
		f := &Finding{Lease: lease.ID, Namespace: lease.ID.Namespace(), State: lease.State, Objects: []Object{}}
		if f.checkWorkload(lease, inventory); f.Verdict != "" && !present[f.Namespace] {
			r.Findings, present[f.Namespace] = append(r.Findings, f), true
		}
	}
}

// Checks returns a health check of each node, for a barrier.
func (r *Reaper) Checks() map[string]func(context.Context) error {
	checks := map[string]func(context.Context) error{}
	for name, node := range map[string]*chain.Client{"node": r.Node, "witness": r.Witness} {
		if node != nil {
			checks[name] = func(ctx context.Context) error {
				_, err := node.Head(ctx)
				return err
			}
		}
	}
	return checks
}
