package requeuetest

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// maxFailures ends a sweep, since one bug tends to fail many runs in the same way.
const maxFailures = 3

// Sweep tries each fault on each write, one at a time. It first makes two clean runs, which must
// converge with the same writes in the same order. Then it makes six runs for each write, each in
// a subtest such as write_2_reply_lost, and stops after three have failed.
//
// A run may make at most 200 changes, and 2,000 writes in all.
func Sweep(t testing.TB, cfg Config) {
	t.Helper()
	cfg = cfg.validated(t)
	clean := runClean(t, cfg)
	if err := sameWrites(clean, runClean(t, cfg), maxWrites); err != nil {
		t.Fatal(err)
	}
	failures := 0
	for _, w := range clean.writes {
		for _, f := range faults {
			if failures == maxFailures {
				t.Logf("stopped after %d failures", failures)
				return
			}
			subtest(t, fmt.Sprintf("write %d %s", w.number, f), func(t testing.TB) {
				t.Helper()
				failures++ // It stands if Setup calls Fatal.
				r := execute(t, cfg, plan{w.number: f})
				if r.failure != nil {
					t.Errorf("%s\nto replay: %s", r.report(), replayCommand(t.Name()))
				} else if err := sameWrites(clean, r, w.number); err != nil {
					t.Error(err)
				} else {
					failures--
				}
			})
		}
	}
}

// Explore draws up to four faults for each run, also for the writes that retry earlier ones. It uses
// [rapid.Check], which shrinks a failure and prints how to replay it. Its flags, such as
// -rapid.checks, say how many runs there are.
func Explore(t testing.TB, cfg Config) {
	t.Helper()
	cfg = cfg.validated(t)
	const most = 4
	// A fault often adds a write.
	numbers := rapid.IntRange(1, len(runClean(t, cfg).writes)+most-1)
	plans := rapid.MapOfN(numbers, rapid.SampledFrom(faults), 1, most)
	subtest(t, "several faults", func(t testing.TB) { // rapid panics in a test that has failed, as a sweep may have.
		t.Helper()
		rapid.Check(t, func(rt *rapid.T) {
			if r := execute(t, cfg, plans.Draw(rt, "faults")); r.failure != nil {
				// rapid needs the same message each time, and the story may have generated names.
				rt.Log(r.report())
				rt.Fatalf("it does not converge after %v", r.plan)
			}
		})
	})
}

func runClean(t testing.TB, cfg Config) *run {
	t.Helper()
	r := execute(t, cfg, nil)
	switch {
	case r.failure != nil:
		t.Fatal(r.report())
	case len(r.writes) == 0:
		t.Fatalf("requeuetest: the reconciler made no write, so there is nothing to interrupt: "+
			"pass its transport through wrap, and set up a world that needs a change\n%v", &r.story)
	}
	return r
}

func subtest(tb testing.TB, name string, f func(testing.TB)) {
	tb.Helper()
	if t, ok := tb.(*testing.T); ok {
		t.Run(name, func(t *testing.T) {
			t.Helper()
			f(t)
		})
	} else {
		f(tb)
	}
}

// sameWrites compares up to the first n writes of two runs. If they differ, a write's number means nothing.
func sameWrites(a, b *run, n int) error {
	for i := range min(n, max(len(a.writes), len(b.writes))) {
		if i >= min(len(a.writes), len(b.writes)) || !sameWrite(a, b, i) {
			return fmt.Errorf("the writes differ from run to run, from write %d on, so a fault could not be replayed\n"+
				"look for a range over a map, concurrent writes, a cache, or something that Setup shares between runs\n"+
				"one run:\n%v\nanother:\n%v", i+1, &a.story, &b.story)
		}
	}
	return nil
}

// sameWrite takes a part of a path that only one of the runs has used to be a generated name.
func sameWrite(a, b *run, i int) bool {
	wa, wb := a.writes[i], b.writes[i]
	pa, pb := strings.Split(wa.path, "/"), strings.Split(wb.path, "/")
	if wa.method != wb.method || len(pa) != len(pb) || resourceOf(wa.path) != resourceOf(wb.path) {
		return false
	}
	for j := range pa {
		if pa[j] != pb[j] && b.segments[pa[j]] && a.segments[pb[j]] {
			return false
		}
	}
	return true
}
