package leader

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
)

func TestNextStep(t *testing.T) {
	start := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	after := func(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }
	at := func(a action, seconds int) step { return step{a, after(seconds)} }
	throttle := func(s *situation, from, until int) {
		s.throttled, s.throttledUntil = after(from), after(until)
	}
	now := func(a action) step { return step{action: a} }
	sees := func(s *situation, lease *coordinationv1.Lease) {
		s.view.observe(recordOf(lease), start)
		s.claimed = s.view.ours()
	}
	heldBy := func(holder string) *coordinationv1.Lease { return created("ns", "lease", holder, 15, start) }
	standby := func(s *situation) { sees(s, heldBy("them")) }
	leading := func(s *situation) { standby(s); s.view.claim(); sees(s, heldBy("us")) }

	for name, test := range map[string]struct {
		given                  func(*situation)
		acquire, keep, release step
	}{
		"no Lease":          {func(*situation) {}, now(actCreate), now(actStop), now(actStop)},
		"held by another":   {standby, at(actRead, 2), now(actStop), now(actStop)},
		"the same, watched": {func(s *situation) { standby(s); s.watching = true }, at(actRead, 3), now(actStop), now(actStop)},
		"about to expire": {
			func(s *situation) { standby(s); s.confirmed = start.Add(14 * time.Second) },
			at(actAcquire, 15), now(actStop), now(actStop),
		},
		"released": {
			func(s *situation) { sees(s, recordOf(heldBy("them")).released(start)) },
			at(actAcquire, 0), now(actStop), now(actStop),
		},
		"coordinated": {
			func(s *situation) {
				lease := recordOf(heldBy("them")).released(start)
				lease.Spec.Strategy = pointerTo(coordinationv1.OldestEmulationVersion)
				sees(s, lease)
			},
			at(actRead, 2), now(actStop), now(actStop),
		},
		"in the hold": {func(s *situation) { sees(s, heldBy("us")) }, at(actRenew, 2), at(actRenew, 2), now(actLeaveInHold)},
		"at the end of the hold": {
			func(s *situation) { sees(s, heldBy("us")); s.wrote = start.Add(14 * time.Second) },
			at(actAcquire, 15), at(actRenew, 16), now(actLeaveInHold),
		},
		"ours":            {leading, now(actAcquire), at(actRenew, 2), now(actRelease)},
		"after a failure": {func(s *situation) { leading(s); s.stale, s.failures = true, 1 }, now(actRead), now(actRead), now(actRead)},
		"backing off": {
			func(s *situation) { leading(s); s.failures, s.retryAt = 2, start.Add(3*time.Second) },
			at(actAcquire, 3), at(actRenew, 3), at(actRelease, 3),
		},
		"sitting out": {
			func(s *situation) { sees(s, recordOf(heldBy("us")).released(start)); s.sitOutUntil = after(5) },
			at(actRead, 2), now(actStop), now(actStop),
		},
		"sitting out, with no Lease": {func(s *situation) { s.sitOutUntil = after(1) }, at(actRead, 1), now(actStop), now(actStop)},
		"sitting out, unreleased":    {func(s *situation) { leading(s); s.sitOutUntil = after(15) }, at(actRead, 2), at(actRenew, 2), now(actRelease)},
		"having sat out": {
			func(s *situation) { sees(s, recordOf(heldBy("us")).released(start)); s.sitOutUntil = start },
			at(actAcquire, 0), now(actStop), now(actStop),
		},
		"a standby told to wait": {func(s *situation) { standby(s); s.stale = true; throttle(s, 0, 12) }, at(actRead, 12), at(actRead, 9), now(actStop)},
		"told to wait briefly":   {func(s *situation) { leading(s); throttle(s, 2, 5) }, at(actAcquire, 5), at(actRenew, 5), at(actRelease, 5)},
		"told to wait past the term": {
			func(s *situation) { leading(s); throttle(s, 2, 17) },
			at(actAcquire, 17), at(actRenew, 9), at(actRelease, 17),
		},
		"told so again at the last try": {
			func(s *situation) { leading(s); throttle(s, 9, 24) },
			at(actAcquire, 24), at(actRenew, 24), at(actRelease, 24),
		},
		"refused": {
			func(s *situation) { leading(s); s.stale, s.failures, s.refused = true, 1, true },
			now(actRead), now(actRead), now(actGiveUp),
		},
	} {
		var cfg Config
		if err := cfg.completeTimings(); err != nil {
			t.Fatal(err)
		}
		s := situation{requests: requests{confirmed: start, wrote: start}, view: &view{cfg: &cfg, identity: "us"}, now: start}
		test.given(&s)
		got, want := [...]step{s.nextToAcquire(), s.nextToKeep(), s.nextToRelease()}, [...]step{test.acquire, test.keep, test.release}
		if got != want {
			t.Errorf("%s: to acquire, keep and release:\n got %v\nwant %v", name, got, want)
		}
	}
}
