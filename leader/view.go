package leader

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// A view is what an elector knows of the Lease, and the waiting rules that
// follow from it. All times are local: another machine's are never trusted.
// It outlasts a Run, so that the next one knows its own record and its hold.
type view struct {
	cfg      *Config
	identity string

	record
	lastUID  types.UID     // of the last Lease that was seen to exist
	changed  time.Time     // when this record was first seen
	duration time.Duration // the larger of ours and the one last published by a holder
	patience time.Duration // how long after its last change a record may be taken

	// cleared is the Lease that we may lead from holdUntil on. Any other that
	// names us is one that we created, perhaps by a request that timed out.
	cleared   *types.UID
	holdUntil time.Time
}

func (v *view) ours() bool { return v.holder() == v.identity }

// holding reports whether we are serving the hold on a Lease that we created.
func (v *view) holding(now time.Time) bool { return v.ours() && now.Before(v.holdUntil) }

// availableAt returns when we may begin a term on the record.
func (v *view) availableAt() time.Time {
	if v.ours() {
		return v.holdUntil
	}
	return v.changed.Add(v.patience)
}

// claim notes that we are about to take the record, having waited for it.
func (v *view) claim() {
	v.cleared, v.holdUntil = new(v.uid()), time.Time{}
}

// observe takes in a newer record, and reports whether a hold begins with it.
func (v *view) observe(r record, now time.Time) (hold bool) {
	unchanged := r.same(v.record)
	v.record = r
	if unchanged || r.lease == nil {
		return false
	}
	v.changed = now

	if v.ours() && (v.cleared == nil || *v.cleared != r.uid()) {
		v.claim()
		if hold = !v.cfg.SkipCreateHold; hold {
			// Whoever held the deleted Lease is owed the wait that it had.
			v.holdUntil = now.Add(max(v.cfg.LeaseDuration, v.patience))
		}
	}

	held := r.holder() != ""
	if held {
		v.duration = max(v.cfg.LeaseDuration, r.duration())
	} else { // A release overwrites the holder's duration.
		v.duration = max(v.cfg.LeaseDuration, r.duration(), v.duration)
	}
	// A foreign elector may work on after its term, so it gets one more duration.
	v.patience = 0
	if held {
		v.patience += v.duration
	}
	if r.foreign() {
		v.patience += v.duration
	}
	if v.lastUID != "" && v.lastUID != r.uid() {
		// It may be an old copy, restored under a leader that is cut off.
		v.patience = max(v.patience, v.duration)
	}
	v.lastUID = r.uid()
	return hold
}
