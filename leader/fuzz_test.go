package leader

import (
	"encoding/json"
	"math"
	"regexp"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/crash"
)

// FuzzRecord reads a Lease that anyone may have written, and then writes over it.
func FuzzRecord(f *testing.F) {
	const second, stamp = int64(time.Second / time.Microsecond), "1970-01-01T00:00:01.000000Z"
	f.Add("a", stamp, second, int32(15), int32(0), int64(time.Second))
	f.Add("", stamp, second, int32(1), int32(math.MaxInt32), int64(1999))
	f.Add("", stamp, second, int32(15), int32(3), int64(0))
	f.Add("a", "1970-01-01T01:00:01.000000+01:00", second, int32(math.MaxInt32), int32(0), int64(-1))
	f.Add("a", "", int64(0), int32(0), int32(0), int64(math.MaxInt64))
	f.Fuzz(func(t *testing.T, holder, stamp string, renewed int64, seconds, transitions int32, clock int64) {
		seconds, transitions = seconds&math.MaxInt32, transitions&math.MaxInt32 // The server refuses negative ones.
		lease := &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{UID: "uid", ResourceVersion: "7", Annotations: map[string]string{stampKey: stamp, "other": "kept"}},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: &holder, LeaseDurationSeconds: &seconds, LeaseTransitions: &transitions},
		}
		zone := time.FixedZone("", 3600)
		if renewed != 0 {
			lease.Spec.RenewTime = pointerTo(metav1.NewMicroTime(time.UnixMicro(renewed).In(zone)))
		}
		found, now := recordOf(lease), time.Unix(0, clock).In(zone)

		// The stored format and the waiting rules, as docs/leader.md has them.
		keelsons := renewed != 0 && stamp == time.UnixMicro(renewed).UTC().Format("2006-01-02T15:04:05.000000Z") && (holder != "" || seconds == 1)
		var want time.Duration
		for _, waits := range []bool{holder != "", !keelsons} {
			if waits {
				want += time.Duration(max(15, seconds)) * time.Second
			}
		}
		v := view{cfg: &Config{LeaseDuration: 15 * time.Second}, identity: holder + "_other"}
		if v.observe(found, now); v.availableAt().Sub(now) != want {
			t.Errorf("it waits %v, not %v, for %v", v.availableAt().Sub(now), want, lease)
		}

		for wantHolder, write := range map[string]*coordinationv1.Lease{"me": found.acquired("me", 15, now), "": found.released(now)} {
			var stored coordinationv1.Lease
			wire, err := json.Marshal(write)
			if err == nil {
				err = json.Unmarshal(wire, &stored)
			}
			next := recordOf(&stored)
			if err != nil || next.foreign() || next.same(found) || next.holder() != wantHolder || *stored.Spec.LeaseTransitions < transitions ||
				next.uid() != "uid" || next.version != 7 || stored.Annotations["other"] != "kept" {
				t.Errorf("over %v it wrote %s, %v", lease, wire, err)
			}
		}
	})
}

// FuzzHolderPod reads an annotation that anyone may have written. What it yields goes into a URL.
func FuzzHolderPod(f *testing.F) {
	f.Add(`{"identity":"a","namespace":"ns","name":"pod","uid":"u","leaseUID":"lease","later":1}`)
	f.Add(`{"identity":"a","namespace":"../nodes","name":"pod","uid":"u","leaseUID":"lease"}`)
	f.Add(`{"identity":"a","namespace":"ns","name":"pod,x=y","uid":"u","leaseUID":"lease"}`)
	f.Add(`{"identity":"a","namespace":"","name":"pod","uid":"u","leaseUID":"lease"}`)
	f.Add(`null`)
	f.Fuzz(func(t *testing.T, text string) {
		lease := created("ns", "lease", "a", 15, time.Now())
		lease.UID, lease.Annotations[holderPodKey] = "lease", text
		p := recordOf(lease).holderPod()
		if p == (crash.Process{}) {
			return
		}
		if p.Identity != "a" || p.UID == "" || !regexp.MustCompile(`^[a-z0-9-]+/[a-z0-9][a-z0-9.-]*$`).MatchString(p.Pod()) {
			t.Errorf("%s gives %+v", text, p)
		}
		if setHolderPod(lease, &p); recordOf(lease).holderPod() != p {
			t.Errorf("%+v was written as %s", p, lease.Annotations[holderPodKey])
		}
	})
}
