package diffset_test

import (
	"bytes"
	"net"
	"testing"

	"github.com/keelson/keelson/diffset"
)

// FuzzCanonicalisingKeepsTheRange takes package net's parser as the reference.
func FuzzCanonicalisingKeepsTheRange(f *testing.F) {
	for _, seed := range []string{"10.0.0.5/24", "0.0.0.0/00", "2001:DB8::5/64", "::ffff:10.0.0.1/100", "::ffff:10.0.0.1/90", "10.0.0.0/0.0.0.255", "::1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, want, wantErr := net.ParseCIDR(text)
		canonical, err := diffset.CanonicalCIDRs([]string{text})
		if err != nil {
			if wantErr == nil {
				t.Errorf("%v was refused: %v", want, err)
			}
			return
		}
		ip, got, err := net.ParseCIDR(canonical[0])
		if err != nil || !ip.Equal(got.IP) || wantErr == nil && (!got.IP.Equal(want.IP) || !bytes.Equal(got.Mask, want.Mask)) {
			t.Errorf("%q became %q, %v", text, canonical, err)
		}
	})
}
