package reaper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/chain"
)

// maxUnanswered is how many confirmations in a row may fail before a pass stops
// asking. The breaker cannot do this, because each confirmation starts with a health
// check, which closes it.
const maxUnanswered = 10

// reap takes the leases that queryLeases found closed, one at a time and oldest
// first, up to the limit. A dry run does all of it but the deleting.
func (r *Reaper) reap(ctx context.Context, report *Report) {
	due := slices.DeleteFunc(slices.Clone(report.Findings), func(f *Finding) bool { return f.Verdict != WouldRemove })
	last := map[bool]int{true: 1} // Leases that keep failing must not keep the others waiting.
	slices.SortFunc(due, func(a, b *Finding) int {
		return cmp.Or(last[r.failed[a.Lease]]-last[r.failed[b.Lease]], cmp.Compare(a.ClosedOn, b.ClosedOn), cmp.Compare(a.Namespace, b.Namespace))
	})
	r.failed = map[akash.LeaseID]bool{}
	spent, unanswered := 0, 0
	var unhealthy error
	for i, f := range due {
		r.progress("confirming closed leases", i, len(due))
		//mutant:false A pass keeps to its limit of deletions.
		if spent >= r.MaxDeletions {
			f.setVerdict(Deferred, "%s, but this pass has reached its limit of %d", f.Reason, r.MaxDeletions)
			continue
		}
		var evidence []any
		if unanswered == maxUnanswered {
			unhealthy = fmt.Errorf("not confirmed, because %d confirmations in a row have failed", maxUnanswered)
		}
		if unhealthy != nil { // Asking again could cost a timeout for each lease.
			f.setVerdict(Failed, "%v", unhealthy)
			continue
		}
		if evidence, unhealthy = r.confirm(ctx, f); f.Verdict == Failed {
			unanswered++
		} else {
			unanswered = 0
		}
		switch {
		case f.Verdict != WouldRemove:
		//mutant:false A dry run deletes nothing.
		case !r.Apply:
			spent++
		default:
			deleted := r.remove(ctx, f, evidence)
			if deleted {
				spent++
				report.Deletions++
			}
		}
		r.failed[f.Lease] = f.Verdict == Failed
	}
}

// confirm decides on a lease again just before its removal. It checks each node's
// health, and then asks it. It returns that evidence as attributes for the log, or
// why a node is unhealthy.
func (r *Reaper) confirm(ctx context.Context, f *Finding) (evidence []any, unhealthy error) {
	for _, node := range []*chain.Client{r.Witness, r.Node} {
		if node == nil {
			continue
		}
		head, err := node.Head(ctx)
		if err != nil {
			f.setVerdict(Failed, "%v", err)
			return nil, err
		}
		first := *f
		lease, err := node.Lease(ctx, head, f.Lease)
		r.decide(f, lease, err)
		if f.Verdict == Failed {
			return nil, nil
		}
		//mutant:false A lease is removed only if every answer agrees.
		if f.State != first.State || f.ClosedOn != first.ClosedOn {
			f.setVerdict(Doubt, "it was %s at block %d, but then node %s said %s at block %d",
				first.State, first.ClosedOn, node.Host(), cmp.Or(f.State, "not found"), f.ClosedOn)
		}
		if f.Verdict != WouldRemove {
			return nil, nil
		}
		if node == r.Witness {
			evidence = append(evidence, "witness", node.Host())
		} else {
			evidence = append(evidence, "node", node.Host(), "chain", head.ChainID, "height", lease.Height, "state", f.State, "closedOn", f.ClosedOn)
		}
	}
	return evidence, nil
}

// remove deletes a lease's objects and reads each back. It stops at the first that
// fails, and the next pass starts from what is left. It reports whether anything may
// have been deleted: a lease that is always refused must not use up the limit.
func (r *Reaper) remove(ctx context.Context, f *Finding, evidence []any) (deleted bool) {
	for _, o := range f.Objects {
		if !o.Deleting.IsZero() {
			continue
		}
		if err := context.Cause(ctx); err != nil {
			f.setVerdict(Failed, "stopped before %v: %v", o, err)
			return deleted
		}
		// Before the request, so that a crash cannot leave a deletion unrecorded.
		r.Log.With("kind", o.Kind, "name", o.Name, "uid", o.UID, "lease", f.Lease.String()).InfoContext(ctx, "deleting", evidence...)
		err := r.Cluster.Delete(ctx, o)
		switch {
		case errors.Is(err, ErrGone):
			f.noteRemoval(o)
			continue
		case errors.Is(err, ErrRefused):
			f.setVerdict(Failed, "delete %v: %v", o, err)
			return deleted
		case errors.Is(err, ErrChanged):
			f.setVerdict(Doubt, "%v was left for the next pass: %v", o, err)
			return deleted
		}

		deleted = true // Even after an error, it may have happened.
		removed, readErr := r.Cluster.Removed(ctx, o)
		switch {
		case removed:
			f.noteRemoval(o)
			continue
		case err != nil:
			f.setVerdict(Failed, "delete %v: %v", o, err)
		case readErr != nil:
			f.setVerdict(Failed, "verify that %v is gone: %v", o, readErr)
		default:
			f.setVerdict(Failed, "%v is still there after its deletion", o)
		}
		return deleted
	}
	f.Verdict = Removed
	return deleted
}

func (f *Finding) noteRemoval(o Object) {
	if o.Kind == Manifest {
		f.manifestGone = !o.HasFinalizers
	}
}
