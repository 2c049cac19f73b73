package peers

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/keelson/keelson/diffset"
)

var sizes = []int{8, 1000, 100_000}

// shuffledCIDRs returns n ranges from the given one on. Each has memory of its
// own, as when it is decoded from a reply, so no comparison ends at the pointers.
func shuffledCIDRs(from, n int, seed uint64) []string {
	cidrs := make([]string, n)
	for i, k := range rand.New(rand.NewPCG(seed, 0)).Perm(n) {
		k += from
		cidrs[i] = fmt.Sprintf("10.%d.%d.%d/32", k>>16, k>>8&255, k&255)
	}
	return cidrs
}

func sortedSet(items []string) []string {
	items = slices.Clone(items)
	slices.Sort(items)
	return slices.Compact(items)
}

func BenchmarkEqual(b *testing.B) {
	sorting := cmpopts.SortSlices(strings.Compare)
	for _, n := range sizes {
		x, y := shuffledCIDRs(0, n, 1), shuffledCIDRs(0, n, 2)
		for _, impl := range []struct {
			name  string
			equal func() bool
		}{
			{"keelson", func() bool { return diffset.Equal(x, y) }},
			{"sets", func() bool { return sets.New(x...).Equal(sets.New(y...)) }},
			{"sort", func() bool { return slices.Equal(sortedSet(x), sortedSet(y)) }},
			{"go-cmp", func() bool { return cmp.Equal(x, y, sorting) }},
		} {
			b.Run(fmt.Sprintf("n=%d/impl=%s", n, impl.name), func(b *testing.B) {
				for b.Loop() {
					if !impl.equal() {
						b.Fatal("not equal")
					}
				}
			})
		}
	}
}

// BenchmarkDiff replaces an eighth of the elements.
func BenchmarkDiff(b *testing.B) {
	for _, n := range sizes {
		have, want := shuffledCIDRs(0, n, 1), shuffledCIDRs(n/8, n, 2)
		for _, impl := range []struct {
			name string
			diff func() (add, remove []string)
		}{
			{"keelson", func() (add, remove []string) {
				c := diffset.Diff(have, want)
				return c.Add, c.Remove
			}},
			{"sets", func() (add, remove []string) {
				had, wanted := sets.New(have...), sets.New(want...)
				return wanted.Difference(had).UnsortedList(), had.Difference(wanted).UnsortedList()
			}},
			{"sort", func() (add, remove []string) { return merge(sortedSet(have), sortedSet(want)) }},
		} {
			b.Run(fmt.Sprintf("n=%d/impl=%s", n, impl.name), func(b *testing.B) {
				for b.Loop() {
					if add, remove := impl.diff(); len(add) != n/8 || len(remove) != n/8 {
						b.Fatalf("+%d -%d", len(add), len(remove))
					}
				}
			})
		}
	}
}

func merge(have, want []string) (add, remove []string) {
	for len(have) > 0 && len(want) > 0 {
		switch strings.Compare(have[0], want[0]) {
		case -1:
			remove, have = append(remove, have[0]), have[1:]
		case 1:
			add, want = append(add, want[0]), want[1:]
		default:
			have, want = have[1:], want[1:]
		}
	}
	return append(add, want...), append(remove, have...)
}
