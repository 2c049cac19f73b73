package leader

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson/keelson/internal/crash"
)

// A view is what an elector knows of the Lease, and the waiting rules that
// follow from it. All times are local: another machine's are never trusted.
// It outlasts a Run, so that the next one knows its own record and its hold.
//
// A term may begin only on the Lease whose UID is cleared, from holdUntil on.
type view struct {
	cfg      *Config
	identity string

	record
	lastUID       types.UID     // of the last Lease that was seen to exist
	changed       time.Time     // when this record was first seen
	duration      time.Duration // the larger of ours and the one last published by a holder
	takeoverDelay time.Duration // how long after its last change a record may be taken

	// cleared is the Lease whose previous holder we have waited out, or will have
	// by holdUntil. Any other that names us is one that we created, perhaps by a
	// request that timed out.
	cleared   *types.UID
	holdUntil time.Time

	// deletedUntil is when the holder of a deleted Lease must have stopped, if that takes longer than
	// the usual hold. The new Lease's creator may not know that, or may stop before then.
	deletedUntil time.Time

	member  bool // a group holds the record, and we are in it
	rewound bool // the next record comes from a backup

	ended     crash.Process // the last holder that was proved to have ended
	doubtEnds time.Time     // until then, a leader that the record does not name may be working

	// When the Lease is deleted in our term, every other replica has LeaseDuration to wait, whether for
	// our record to expire or in a hold. So until that term's deadline we know that nobody else leads.
	aloneUntil time.Time
	unled      bool // the record is another's hold, and was seen in that time
}

func (v *view) ours() bool { return v.member || v.holder() == v.identity }

// holding reports whether we are serving the hold on a Lease that we created.
func (v *view) holding(now time.Time) bool { return v.ours() && now.Before(v.holdUntil) }

// availableAt returns when we may begin a term on the record.
func (v *view) availableAt() time.Time {
	if v.holder() == v.identity {
		return v.holdUntil
	}
	//mutant:false A leader whose Lease was deleted takes it back from a standby's hold.
	if v.unled {
		return time.Time{}
	}
	expiry := v.changed.Add(v.takeoverDelay)
	//mutant:false A standby serves the rest of a hold whose creator has stopped.
	if expiry.Before(v.deletedUntil) {
		return v.deletedUntil
	}
	//mutant:true Proof of one holder's end frees no other's Lease.
	if v.ended != (crash.Process{}) && v.ended == v.rival() {
		return earlier(expiry, v.doubtEnds)
	}
	return expiry
}

// rival returns the holder's process, if it is another replica that has named its Pod.
func (v *view) rival() crash.Process {
	if v.ours() {
		return crash.Process{}
	}
	return v.holderPod()
}

// holdLength is the hold on a Lease that we create. The holder of a deleted one may be cut off
// and still working, so it is as long as we would have waited for that one's record to expire.
func (v *view) holdLength(now time.Time) time.Duration {
	if v.cfg.SkipCreateHold {
		return 0
	}
	return max(v.cfg.LeaseDuration, v.takeoverDelay, v.deletedUntil.Sub(now))
}

// claim notes that we are about to take the record, having waited for it.
func (v *view) claim() {
	v.cleared, v.holdUntil = pointerTo(v.uid()), time.Time{}
}

// rewind notes that storage has gone back. Whatever the next record says, a later
// one that was erased may name a leader that is cut off and still working. That
// cannot be so if we were leading ourselves.
func (v *view) rewind(leading bool) {
	v.rewound, v.aloneUntil = true, time.Time{}
	if !leading {
		v.cleared = nil
	}
}

// noteDeletion keeps deletedUntil, and comes before observe. It reports whether a long hold begins with r.
func (v *view) noteDeletion(r record, now time.Time) (long bool) {
	//mutant:false A long hold is forgotten once somebody has led.
	if r.led() {
		v.deletedUntil = time.Time{}
		return false
	}
	hold := v.holdLength(now)
	if r.lease == nil || r.uid() == v.lastUID || hold <= v.cfg.LeaseDuration {
		return false
	}
	v.deletedUntil = now.Add(hold)
	return hold > time.Duration(v.cfg.publishedSeconds())*time.Second // Our own duration, rounded up, is no news.
}

// observe takes in a newer record, and reports whether a hold begins with it.
func (v *view) observe(r record, now time.Time) (hold bool) {
	rewound := v.rewound
	unchanged := r.same(v.record) && !rewound
	//mutant:false An old record that comes back at a higher version names no holder whose end counts.
	if r.precedes(v.record) {
		v.doubtEnds = now.Add(max(v.cfg.LeaseDuration, v.duration))
	}
	v.record, v.rewound = r, false
	if unchanged || r.lease == nil {
		return false
	}
	//mutant:skip Each renewal starts a standby's wait again.
	v.changed = now

	//mutant:false A leader that has seen another's term no longer counts on being alone.
	if r.holder() != v.identity && !r.inHold() {
		v.aloneUntil = time.Time{}
	}
	alone := !passed(v.aloneUntil, now)
	v.unled = alone && r.holder() != v.identity && r.inHold()
	if r.holder() == v.identity && (v.cleared == nil || *v.cleared != r.uid()) {
		v.claim()
		if hold = !v.cfg.SkipCreateHold && !alone; hold {
			//mutant:skip The creator of a Lease leads only after the hold.
			v.holdUntil = now.Add(v.holdLength(now))
		}
	}

	held := r.holder() != ""
	if held {
		v.duration = max(v.cfg.LeaseDuration, r.duration())
	} else { // A release overwrites the holder's duration.
		v.duration = max(v.cfg.LeaseDuration, r.duration(), v.duration)
	}
	// A foreign elector may work on after its term, so it gets one more duration.
	v.takeoverDelay = 0
	if held {
		v.takeoverDelay += v.duration
	}
	//mutant:false Another elector's record gets one more duration.
	if r.foreign() {
		v.takeoverDelay += v.duration
	}
	//mutant:false A restored copy of a released Lease is no release.
	if rewound || v.lastUID != "" && v.lastUID != r.uid() {
		// It may be an old copy, restored under a leader that is cut off.
		v.takeoverDelay = max(v.takeoverDelay, v.duration)
		//mutant:skip The end of a restored Lease's holder is no release.
		v.doubtEnds = now.Add(v.duration)
	}
	v.lastUID = r.uid()
	return hold
}
