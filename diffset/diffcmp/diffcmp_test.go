package diffcmp_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/keelson/keelson/diffset/diffcmp"
)

type (
	cidr  string
	cidrs []cidr

	listener struct {
		Port    int
		ID      string
		Allowed cidrs
		Args    []string // Their order matters.
		Backups []listener
	}
)

var options = cmp.Options{
	diffcmp.Unordered[cidr](),
	diffcmp.UnorderedBy(func(l listener) int { return l.Port }),
	cmpopts.EquateEmpty(),
	cmpopts.IgnoreFields(listener{}, "ID"),
}

func Example() {
	have := []listener{{Port: 443, Allowed: cidrs{"10.0.0.0/8", "192.0.2.0/24"}}, {Port: 80}}
	want := []listener{{Port: 80, Allowed: cidrs{}}, {Port: 443, Allowed: cidrs{"192.0.2.0/24", "10.0.0.0/8"}}}
	fmt.Println(cmp.Equal(have, want,
		diffcmp.UnorderedBy(func(l listener) int { return l.Port }),
		diffcmp.Unordered[cidr](),
		cmpopts.EquateEmpty(),
	))
	// Output: true
}

func drawListeners(t *rapid.T, depth int) (listeners []listener) {
	for _, port := range rapid.SliceOfNDistinct(rapid.IntRange(1, 9), 0, depth*2, rapid.ID).Draw(t, "ports") {
		listeners = append(listeners, listener{
			Port: port, Args: []string{"a", "b"}, Backups: drawListeners(t, depth-1),
			Allowed: rapid.SliceOfN(rapid.SampledFrom(cidrs{"x", "y", "z"}), 0, 4).Draw(t, "allowed"),
		})
	}
	return listeners
}

// shuffled also collects the copy's listeners, at every depth.
func shuffled(t *rapid.T, listeners []listener, all *[]*listener) []listener {
	out := append([]listener{}, rapid.Permutation(listeners).Draw(t, "order")...)
	for i := range out {
		l := &out[i]
		l.ID, l.Allowed, l.Backups = "ignored", rapid.Permutation(l.Allowed).Draw(t, "order"), shuffled(t, l.Backups, all)
		*all = append(*all, l)
	}
	return out
}

func TestOrderOfNamedTypesIsIgnoredAtAnyDepthAndNothingElseIs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var all []*listener
		a := drawListeners(t, 2)
		b := shuffled(t, a, &all)
		if diff := cmp.Diff(map[string]any{"k": &a}, map[string]any{"k": &b}, options); diff != "" {
			t.Fatal(diff)
		}
		if len(all) == 0 {
			return
		}
		switch l := rapid.SampledFrom(all).Draw(t, "victim"); rapid.IntRange(0, 3).Draw(t, "change") {
		case 0:
			l.Port = 0
		case 1:
			l.Allowed = append(l.Allowed, "x") // Perhaps only a duplicate.
		case 2:
			l.Args = []string{"b", "a"}
		default:
			l.Backups = append(l.Backups, listener{Port: 1})
		}
		if cmp.Equal(a, b, options) {
			t.Fatalf("%v equals %v", a, b)
		}
	})
}

func TestNilDiffersFromEmptyWithoutEquateEmpty(t *testing.T) {
	if cmp.Equal(cidrs(nil), cidrs{}, diffcmp.Unordered[cidr]()) {
		t.Error("they are equal")
	}
}

func TestUnorderedTakesValuesAndRefusesAddresses(t *testing.T) {
	a, b := netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("::/0")
	if diff := cmp.Diff([]netip.Prefix{a, b}, []netip.Prefix{b, a}, diffcmp.Unordered[netip.Prefix]()); diff != "" {
		t.Error(diff)
	}
	for _, option := range []func() cmp.Option{
		diffcmp.Unordered[struct{ Inner [1]struct{ Name *string } }], diffcmp.Unordered[struct{ At time.Time }],
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, "use UnorderedBy") {
					t.Errorf("recovered %s", got)
				}
			}()
			option()
		}()
	}
}
