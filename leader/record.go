package leader

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson/keelson/internal/crash"
	"github.com/keelson/keelson/internal/joint"
)

// This file is the stored format, which docs/formats.md describes. Every later
// release has to read what it writes.

// stampKey is the annotation that repeats renewTime. Other electors keep
// annotations but change renewTime, so their first write breaks the match.
const stampKey = "keelson/renew-time"

// holderPodKey is the annotation that says where the holder runs, for crash takeover.
const holderPodKey = "keelson/holder-pod"

// A holderPod is that annotation's JSON.
type holderPod struct {
	crash.Process
	LeaseUID types.UID `json:"leaseUID"`
}

// releasedSeconds is the duration in a released record, as in client-go's.
// A record that Keelson holds always has a longer one.
const releasedSeconds = 1

// A record is one state of the Lease. It is never modified.
type record struct {
	lease   *coordinationv1.Lease // nil if the Lease is absent
	version uint64                // its resourceVersion; 0 if not known
}

func recordOf(lease *coordinationv1.Lease) record {
	// Only a fake has versions that are not numbers. Watch events are then
	// ignored, and there is no token.
	version, _ := strconv.ParseUint(lease.ResourceVersion, 10, 64)
	return record{lease: lease, version: version}
}

func (r record) uid() types.UID {
	if r.lease == nil {
		return ""
	}
	return r.lease.UID
}

func (r record) holder() string {
	if r.lease == nil {
		return ""
	}
	return valueOf(r.lease.Spec.HolderIdentity)
}

func (r record) transitions() int32 {
	if r.lease == nil {
		return 0
	}
	return valueOf(r.lease.Spec.LeaseTransitions)
}

func (r record) stamp() string {
	if r.lease == nil {
		return ""
	}
	return r.lease.Annotations[stampKey]
}

// inHold reports whether an elector of ours has created the Lease, and has yet to begin a term on it.
func (r record) inHold() bool {
	return r.transitions() == 0 && r.holder() != "" && !r.foreign() && !strings.HasPrefix(r.holder(), joint.HolderPrefix)
}

// led reports whether anybody may have begun to work on this Lease. Other electors serve no hold on one
// that they create, which has no stamp. A stamp that merely does not match may be a person's edit.
func (r record) led() bool { return r.transitions() > 0 || r.holder() != "" && r.stamp() == "" }

// nextTransitions does not wrap around, because the server refuses a negative count.
func (r record) nextTransitions() int32 { return min(r.transitions(), math.MaxInt32-1) + 1 }

// precedes reports whether r is of the same Lease as other, from before its last transition.
func (r record) precedes(other record) bool {
	return r.uid() == other.uid() && r.transitions() < other.transitions()
}

func (r record) duration() time.Duration {
	return time.Duration(valueOf(r.lease.Spec.LeaseDurationSeconds)) * time.Second
}

// foreign reports whether something other than Keelson wrote the record last.
func (r record) foreign() bool {
	renewed := r.lease.Spec.RenewTime
	if renewed == nil || r.lease.Annotations[stampKey] != stampOf(*renewed) {
		return true
	}
	// Someone who blanks the holder by hand leaves the stamp intact.
	return r.holder() == "" && r.duration() != releasedSeconds*time.Second
}

// holderPod returns where the holder runs, or zero if the record does not say. Other
// electors carry the annotation along, and so does a copy of the Lease.
func (r record) holderPod() crash.Process {
	var p holderPod
	switch {
	case r.holder() == "", json.Unmarshal([]byte(r.lease.Annotations[holderPodKey]), &p) != nil:
		//mutant:false An annotation from an earlier holder proves nothing.
	case p.Identity != r.holder():
		//mutant:false Nor does one on a copy of the Lease, or on another elector's record.
	case p.LeaseUID != r.uid() || r.foreign():
	case p.Valid():
		return p.Process
	}
	return crash.Process{}
}

// coordinated reports whether the API server's own controller picks the holder.
func (r record) coordinated() bool {
	return r.lease != nil && valueOf(r.lease.Spec.Strategy) != ""
}

// same ignores metadata, so that a tool that keeps relabelling the Lease cannot
// keep a dead leader's record alive.
func (r record) same(other record) bool {
	if r.lease == nil || other.lease == nil {
		return r.lease == other.lease
	}
	return r.uid() == other.uid() && equality.Semantic.DeepEqual(r.lease.Spec, other.lease.Spec)
}

// The functions below build the next write. Those that start from a record keep
// its UID and resourceVersion, so the write fails if the record is out of date.

func created(namespace, name, holder string, seconds int32, now time.Time) *coordinationv1.Lease {
	blank := record{lease: &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}}
	lease := blank.acquired(holder, seconds, now)
	lease.Spec.LeaseTransitions = pointerTo(int32(0))
	return lease
}

func (r record) acquired(holder string, seconds int32, now time.Time) *coordinationv1.Lease {
	lease := r.renewed(seconds, now)
	lease.Spec.HolderIdentity = &holder
	lease.Spec.AcquireTime = lease.Spec.RenewTime
	lease.Spec.LeaseTransitions = pointerTo(r.nextTransitions())
	return lease
}

func (r record) renewed(seconds int32, now time.Time) *coordinationv1.Lease {
	lease, renewed := r.lease.DeepCopy(), r.renewTime(now)
	lease.Spec.RenewTime = &renewed
	lease.Spec.LeaseDurationSeconds = &seconds
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, stampKey, stampOf(renewed))
	return lease
}

func (r record) renewTime(now time.Time) metav1.MicroTime {
	renewed := metav1.NewMicroTime(now.Truncate(time.Microsecond))
	//mutant:false Two writes in one microsecond differ.
	if renewed.Equal(r.lease.Spec.RenewTime) {
		// Standbys start their wait afresh only when they see a change.
		renewed.Time = renewed.Add(time.Microsecond)
	}
	return renewed
}

func (r record) released(now time.Time) *coordinationv1.Lease {
	lease := r.renewed(releasedSeconds, now)
	lease.Spec.HolderIdentity = pointerTo("")
	lease.Spec.AcquireTime = lease.Spec.RenewTime
	setHolderPod(lease, nil)
	return lease
}

// setHolderPod makes a write name p, or no Pod if that is nil.
func setHolderPod(lease *coordinationv1.Lease, p *crash.Process) {
	delete(lease.Annotations, holderPodKey)
	if p != nil {
		text, _ := json.Marshal(holderPod{*p, lease.UID}) // Strings always encode.
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, holderPodKey, string(text))
	}
}

func stampOf(t metav1.MicroTime) string {
	return t.UTC().Format(metav1.RFC3339Micro)
}

func valueOf[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}

func pointerTo[T any](v T) *T { return &v }
