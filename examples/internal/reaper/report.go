package reaper

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/chain"
)

// A Verdict is what became of a lease in one pass.
type Verdict string

// The verdicts. Only Removed, and Failed or Doubt part of the way, follow a deletion.
const (
	Live        Verdict = "live"         // it runs, and is paid for
	NoWorkload  Verdict = "no-workload"  // it is paid for, and nothing runs
	NoManifest  Verdict = "no-manifest"  // it runs, and a provider that restarts will not know of it
	Unknown     Verdict = "unknown"      // the chain does not know it
	Doubt       Verdict = "doubt"        // the evidence does not add up
	Failed      Verdict = "failed"       // the chain or the cluster did not answer
	Waiting     Verdict = "waiting"      // it closed too recently
	Terminating Verdict = "terminating"  // all that is left is being deleted
	Deferred    Verdict = "deferred"     // it is over the pass's limit
	WouldRemove Verdict = "would-remove" // in a dry run
	Removed     Verdict = "removed"
)

// Verdicts lists them all, in the order of a report.
var Verdicts = []Verdict{Live, Waiting, NoWorkload, NoManifest, Unknown, Terminating, Doubt, Failed, Deferred, WouldRemove, Removed}

// A Finding is about one lease, or about an object whose lease cannot be told.
type Finding struct {
	Lease     akash.LeaseID `json:"lease,omitzero"`
	Namespace string        `json:"namespace,omitempty"`
	State     chain.State   `json:"state,omitempty"`
	ClosedOn  int64         `json:"closedOn,omitempty"`
	// Objects are what it held when the pass began, in the order of removal.
	Objects []Object `json:"objects"`
	// GPUs is what its pods hold or what its Manifest reserves, whichever is more.
	GPUs    int64   `json:"gpus,omitempty"`
	Verdict Verdict `json:"verdict"`
	Reason  string  `json:"reason"`

	manifestGone bool // this pass has deleted it, and no finalizer keeps it
}

// Name is the lease's ID without the provider, or else names the object.
func (f *Finding) Name() string {
	if id := f.Lease; id != (akash.LeaseID{}) {
		return fmt.Sprintf("%s/%d/%d/%d", id.Owner, id.DSeq, id.GSeq, id.OSeq)
	}
	return f.Objects[0].String()
}

// holds reports whether the lease had an object of the kind, and that was not being deleted.
func (f *Finding) holds(kind Kind) bool {
	return slices.ContainsFunc(f.Objects, func(o Object) bool { return o.Kind == kind && o.Deleting.IsZero() })
}

func (f *Finding) setVerdict(verdict Verdict, format string, args ...any) {
	f.Verdict, f.Reason = verdict, fmt.Sprintf(format, args...)
}

// A Report is the result of one pass.
type Report struct {
	DryRun   bool       `json:"dryRun"`
	ChainID  string     `json:"chainId"`
	Height   int64      `json:"height"`
	Findings []*Finding `json:"leases"`
	// Foreign counts the objects of other providers, which are ignored.
	Foreign int `json:"foreignObjects"`
	// Deletions counts the leases of which something was deleted, or may have been.
	Deletions int `json:"deletions"`
	// Problem is why live leases without a workload could not be looked for.
	Problem string `json:"problem,omitempty"`
	// Restart says, after a deletion, that the provider needs a restart, and when.
	Restart string `json:"restart,omitempty"`
}

// adviseRestart sets Restart, and reports whether the restart has to wait. A provider keeps its
// reservations in memory, and makes them anew from the Manifests that it finds when it starts.
func (r *Report) adviseRestart() (later bool) {
	var left, unjudged, forgotten int
	for _, f := range r.Findings {
		hasManifest := !f.manifestGone && slices.ContainsFunc(f.Objects, func(o Object) bool { return o.Kind == Manifest })
		switch {
		case hasManifest && f.State.Final() && f.Verdict != Waiting:
			left++
		case hasManifest && f.Verdict == Failed:
			unjudged++
		case f.Verdict == NoManifest, f.Verdict == Live && f.holds(Namespace) && !f.holds(Manifest):
			forgotten++
		}
	}
	var conditions []string
	for _, c := range []struct {
		n    int
		text string
	}{
		{left, "the Manifests of all closed leases are gone (%d remain)"},
		{unjudged, "a pass has judged every lease (%d failed)"},
		{forgotten, "all live leases have a Manifest, or it will forget them (%d lack one)"},
	} {
		if c.n > 0 {
			conditions = append(conditions, "once "+fmt.Sprintf(c.text, c.n))
		}
	}
	r.Restart = "A running provider keeps the capacity and hostnames of removed leases reserved. Restart it " + cmp.Or(strings.Join(conditions, ", and "), "now") + "."
	return len(conditions) > 0
}

// Count returns how many findings have the verdict.
func (r *Report) Count(verdict Verdict) (n int) {
	for _, f := range r.Findings {
		if f.Verdict == verdict {
			n++
		}
	}
	return n
}

// Err says whether the chain or the cluster failed to answer anything.
func (r *Report) Err() error {
	var errs []error
	for _, f := range r.Findings {
		if f.Verdict == Failed {
			errs = append(errs, fmt.Errorf("%d of %d leases failed, such as %s: %s", r.Count(Failed), len(r.Findings), f.Name(), f.Reason))
			break
		}
	}
	if r.Problem != "" {
		errs = append(errs, errors.New(r.Problem))
	}
	return errors.Join(errs...)
}
