package diffset_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson/keelson/diffset"
)

// drawPair returns two related slices, on either side of the length at which
// the algorithm changes.
func drawPair(t *rapid.T) (a, b []int) {
	element := rapid.IntRange(0, rapid.SampledFrom([]int{3, 20, 500}).Draw(t, "range"))
	n := rapid.SampledFrom([]int{0, 1, 8, 15, 16, 17, 31, 32, 200}).Draw(t, "length")
	a = rapid.SliceOfN(element, n, n).Draw(t, "a")
	b = rapid.Permutation(a).Draw(t, "b")
	b = b[min(len(b), rapid.SampledFrom([]int{0, 0, 1, 5, 200}).Draw(t, "dropped")):]
	return a, append(b, rapid.SliceOfN(element, 0, 3).Draw(t, "added")...)
}

// minus is the model: the distinct elements of a that b lacks, in order.
func minus[T comparable](a, b []T) (rest []T) {
	for _, x := range a {
		if !slices.Contains(b, x) && !slices.Contains(rest, x) {
			rest = append(rest, x)
		}
	}
	return rest
}

func TestComparisonsAgreeWithTheModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, b := drawPair(t)
		beforeA, beforeB := slices.Clone(a), slices.Clone(b)
		want := diffset.Changes[int]{Add: minus(b, a), Remove: minus(a, b)}
		if got := diffset.Diff(a, b); !reflect.DeepEqual(got, want) {
			t.Fatalf("Diff is %#v, want %#v", got, want)
		}
		equal := want.Add == nil && want.Remove == nil
		if diffset.Equal(a, b) != equal || diffset.Equal(b, a) != equal || want.Empty() != equal {
			t.Fatalf("Equal or Empty is not %v", equal)
		}
		if diffset.EqualBy(slices.Collect(slices.Chunk(a, 1)), slices.Collect(slices.Chunk(b, 1)), func(s []int) int { return s[0] }) != equal {
			t.Fatalf("EqualBy is not %v", equal)
		}
		if want := slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b))); diffset.EqualCounts(a, b) != want {
			t.Fatalf("EqualCounts is not %v", want)
		}
		if !slices.Equal(a, beforeA) || !slices.Equal(b, beforeB) {
			t.Fatal("an input changed")
		}
	})
}

func TestStringsThatLookAlikeAtBothEndsAreToldApart(t *testing.T) {
	some := rapid.SliceOfN(rapid.StringMatching(`(12345678)?[ab]{0,5}(12345678)?`), 0, 20)
	rapid.Check(t, func(t *rapid.T) {
		a, b := some.Draw(t, "a"), some.Draw(t, "b")
		if got := diffset.Diff(a, b); !slices.Equal(got.Add, minus(b, a)) || !slices.Equal(got.Remove, minus(a, b)) {
			t.Fatalf("got %#v", got)
		}
	})
}

func TestDiffListsARepeatedElementOnceAtAnyLength(t *testing.T) {
	for _, n := range []int{2, 100} {
		have, want := slices.Repeat([]int{2, 1}, n), slices.Repeat([]int{4, 3}, n)
		if got := diffset.Diff(have, want).String(); got != "+4 +3 -2 -1" {
			t.Errorf("%d of each: got %s", n, got)
		}
	}
}

func TestPermutationChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, b := drawPair(t)
		shuffled := rapid.Permutation(a).Draw(t, "shuffled")
		before, after := diffset.Diff(a, b), diffset.Diff(shuffled, b)
		if !diffset.Equal(a, shuffled) || !diffset.EqualCounts(a, shuffled) ||
			!slices.Equal(before.Add, after.Add) || minus(before.Remove, after.Remove) != nil || len(before.Remove) != len(after.Remove) {
			t.Fatalf("%v became %v", before, after)
		}
	})
}

func TestAppliedDiffReachesTheWantedSetAndLeavesNoSecond(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		have, want := drawPair(t)
		c := diffset.Diff(have, want)
		have = append(minus(have, c.Remove), c.Add...)
		if second := diffset.Diff(have, want); minus(have, want) != nil || minus(want, have) != nil || !second.Empty() {
			t.Fatalf("reached %v, which leaves %v", have, second)
		}
	})
}

func TestEqualAllocatesNothingUpToSixteen(t *testing.T) {
	a := strings.Split("abcdefghijklmnop", "")
	b := slices.Clone(a)
	slices.Reverse(b)
	if n := testing.AllocsPerRun(100, func() {
		if !diffset.Equal(a, b) || diffset.Equal([]string{a[0], a[1]}, b) || !diffset.EqualBy(a, b, strings.TrimSpace) || !diffset.Equal(nil, a[:0]) {
			t.Error("wrong answer")
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestChangesFitALogLine(t *testing.T) {
	for want, c := range map[string]fmt.Stringer{
		"no changes":                             diffset.Changes[string]{},
		`+"" +"a b" -"\x1b[2J\n" -é`:             diffset.Changes[string]{Add: []string{"", "a b"}, Remove: []string{"\x1b[2J\n", "é"}},
		"+" + strings.Repeat("x", 80) + "...":    diffset.Changes[string]{Add: []string{strings.Repeat("x", 999)}},
		"+7 -0 -0 -0 -0 -0 -0 -0 -0 -(992 more)": diffset.Changes[int]{Add: []int{7}, Remove: make([]int, 1000)},
		"create 2, delete 1":                     diffset.Plan[int, int]{Create: []int{1, 2}, Delete: []int{3}},
	} {
		if got := c.String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
