package chaos

import (
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func kindsIn(schedule []Burst) map[Kind]bool {
	kinds := map[Kind]bool{}
	for _, f := range slices.Concat(schedule...) {
		kinds[f.Kind] = true
	}
	return kinds
}

func TestScheduleIsSeededBoundedAndComplete(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		seed, n := rapid.Uint64().Draw(t, "seed"), rapid.IntRange(Round, 200).Draw(t, "faults")
		schedule := NewSchedule(seed, n)
		if !reflect.DeepEqual(schedule, NewSchedule(seed, n)) || reflect.DeepEqual(schedule, NewSchedule(seed+1, n)) {
			t.Fatal("the seed does not decide the schedule")
		}
		faults := slices.Concat(schedule...)
		if len(faults) != n || len(kindsIn(schedule)) != len(weights) || kindsIn(NewSchedule(seed, n, Pause))[Pause] {
			t.Fatalf("%d faults, of the kinds %v", len(faults), kindsIn(schedule))
		}
		for _, f := range outlasting {
			if !slices.ContainsFunc(schedule, func(b Burst) bool { return slices.Equal(b, Burst{f}) }) {
				t.Fatalf("no burst is just %+v", f)
			}
		}
		for _, f := range faults {
			if !slices.Contains(outlasting, f) && (f.For <= 0 || f.For > 3*leaseDuration || f.After > leaseDuration) {
				t.Fatalf("%+v", f)
			}
		}
	})
}
