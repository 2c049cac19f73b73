package cachesync

import (
	"math/big"
	"testing"

	"pgregory.net/rapid"
)

func TestNumbersOfAnyLengthAreOrderedAndNothingElseIs(t *testing.T) {
	number := rapid.StringMatching(`[1-9][0-9]{0,40}`)
	other := rapid.StringMatching(`|0[0-9]*|[0-9]*[-+a-f. ٣][0-9]*`)
	rapid.Check(t, func(t *rapid.T) {
		a, b, odd := number.Draw(t, "a"), number.Draw(t, "b"), version(other.Draw(t, "odd"))
		x, _ := new(big.Int).SetString(a, 10)
		y, _ := new(big.Int).SetString(b, 10)
		if got := version(a).reached(version(b)); got != (x.Cmp(y) >= 0) {
			t.Errorf("%s reached %s: %v", a, b, got)
		}
		if odd.reached(version(a)) || version(a).reached(odd) || odd.reached(odd) {
			t.Errorf("%q is ordered", odd)
		}
	})
}

func FuzzVersions(f *testing.F) {
	for _, seed := range [][2]string{{"10", "9"}, {"010", "9"}, {"+10", "9"}, {"", "0"}, {"1_0", "1"}, {"18446744073709551616", "1"}} {
		f.Add(seed[0], seed[1])
	}
	number := func(text string) *big.Int {
		if n, ok := new(big.Int).SetString(text, 10); ok && n.Sign() > 0 && n.String() == text {
			return n
		}
		return nil
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		x, y := number(a), number(b)
		if got := version(a).reached(version(b)); got != (x != nil && y != nil && x.Cmp(y) >= 0) {
			t.Errorf("%q reached %q: %v", a, b, got)
		}
	})
}
