package diffset_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson/keelson/diffset"
	"github.com/keelson/keelson/internal/errclass"
)

// What Octavia returns for each list. internal/suite/openstack sends such lists to the real one.
var spellings = map[string]string{
	"9.0.0.0/8,200.0.0.0/8,10.0.0.0/8,100.0.0.0/8,10.0.0.0/16": "10.0.0.0/16,10.0.0.0/8,100.0.0.0/8,200.0.0.0/8,9.0.0.0/8",

	"10.0.0.5/24":                          "10.0.0.0/24",
	"10.0.0.0/0.0.0.255,1.2.3.4/0.0.0.0":   "0.0.0.0/0,10.0.0.0/24",
	"10.0.0.5":                             "10.0.0.5/32",
	"10.0.0.0/255.255.255.0,10.0.0.0/08":   "10.0.0.0/24,10.0.0.0/8",
	"2001:DB8:0:0::5/64,2001:0db8:0001::1": "2001:db8:1::1/128,2001:db8::/64",
	"::ffff:10.0.0.1/128":                  "::ffff:a00:1/128",
	"10.0.0.0/8,0.0.0.0/0,10.1.0.0/16":     "0.0.0.0/0,10.0.0.0/8,10.1.0.0/16",
	"10.2.0.5/24,10.2.0.6/24,10.2.0.5/24":  "10.2.0.0/24",
	"10.0.0.0/8\n, 10.0.0.0/8":             "10.0.0.0/8",
}

func TestCanonicalFormIsOctavias(t *testing.T) {
	for sent, want := range spellings {
		for _, list := range []string{sent, want} {
			if got, err := diffset.CanonicalCIDRs(strings.Split(list, ",")); err != nil || strings.Join(got, ",") != want {
				t.Errorf("%q became %q, %v", list, got, err)
			}
		}
	}
	if got, err := diffset.CanonicalCIDRs([]string{}); got != nil || err != nil {
		t.Errorf("an empty list became %q, %v", got, err)
	}
}

func TestCanonicalCIDRsChangesNoInput(t *testing.T) {
	const list = " 9.0.0.1/8,10.0.0.1,9.0.0.0/8"
	sent := strings.Split(list, ",")
	if _, err := diffset.CanonicalCIDRs(sent); err != nil || strings.Join(sent, ",") != list {
		t.Errorf("the input became %q: %v", sent, err)
	}
}

func TestInvalidEntryIsNamedAndNeverDropped(t *testing.T) {
	for _, bad := range []string{
		"", " ", "junk", "010.0.0.0/8", "10/8", "10.0.0.0/", "10.0.0.0/33", "10.0.0.0/-1", "10.0.0.0/8/8", "::/129", "\x1b[2J",
		"10.0.0.0/255.0.255.0", "::/255.0.0.0", "10.0.0.0/ffff::", "fe80::1%eth0", "10.0.0.0/8,10.1.0.0/16",
	} {
		got, err := diffset.CanonicalCIDRs([]string{"10.0.0.0/8", bad})
		if got != nil || !errclass.IsTerminal(err) || !strings.Contains(err.Error(), fmt.Sprintf("%q at index 1", bad)) {
			t.Errorf("%q gave %q, %v", bad, got, err)
		}
	}
}

func TestCanonicalisingKeepsTheRangesAndIgnoresOrder(t *testing.T) {
	somePrefix := rapid.Custom(func(t *rapid.T) netip.Prefix {
		head := rapid.SampledFrom([][]byte{{}, make([]byte, 12), {0x20, 11: 0}, {10: 0xff, 11: 0xff}}).Draw(t, "head")
		addr, _ := netip.AddrFromSlice(slices.Concat(head, rapid.SliceOfN(rapid.Byte(), 4, 4).Draw(t, "tail")))
		return netip.PrefixFrom(addr, addr.BitLen()-rapid.IntRange(0, addr.BitLen()).Draw(t, "host bits"))
	})
	rapid.Check(t, func(t *rapid.T) {
		var sent []string
		var want, got []netip.Prefix
		for _, p := range rapid.SliceOf(somePrefix).Draw(t, "ranges") {
			sent, want = append(sent, strings.ToUpper(p.String())), append(want, p.Masked())
		}
		once, err := diffset.CanonicalCIDRs(sent)
		if err != nil {
			t.Fatal(err)
		}
		for _, cidr := range once {
			got = append(got, netip.MustParsePrefix(cidr))
		}
		again, err := diffset.CanonicalCIDRs(rapid.Permutation(slices.Concat(sent, once)).Draw(t, "order"))
		if !diffset.Equal(got, want) || !slices.Equal(again, once) {
			t.Fatalf("%q became %q, and then %q, %v", sent, once, again, err)
		}
	})
}

func FuzzCanonicalisingIsIdempotent(f *testing.F) {
	for sent := range spellings {
		f.Add(sent)
	}
	f.Fuzz(func(t *testing.T, list string) {
		once, err := diffset.CanonicalCIDRs(strings.Split(list, ","))
		if err != nil {
			return
		}
		if twice, err := diffset.CanonicalCIDRs(once); len(once) == 0 || !slices.Equal(once, twice) {
			t.Errorf("%q became %q, and then %q, %v", list, once, twice, err)
		}
	})
}
