package akash

import (
	"encoding/base32"
	"strings"
	"testing"
)

// FuzzAddressWithATypo makes its own addresses, since a fuzzer seldom hits on a
// checksum. Bech32 detects any one wrong character.
func FuzzAddressWithATypo(f *testing.F) {
	f.Add([]byte("twenty bytes of hash"), uint8(10), byte('q'))
	f.Add([]byte{0}, uint8(0), byte('A'))
	f.Add(make([]byte, 49), uint8(5), byte(0xff))
	encoding := base32.NewEncoding(alphabet).WithPadding(base32.NoPadding)
	f.Fuzz(func(t *testing.T, account []byte, at uint8, typo byte) {
		data := encoding.EncodeToString(account)
		values := make([]byte, len(data)+checksumSize)
		for i := range len(data) {
			values[i] = byte(strings.IndexByte(alphabet, data[i]))
		}
		address, checksum := []byte("akash1"+data), remainder(values)^1
		for shift := 25; shift >= 0; shift -= 5 {
			address = append(address, alphabet[checksum>>shift&31])
		}

		got, err := ParseAddress(" " + strings.ToUpper(string(address)) + "\n")
		if valid := len(account) > 0 && len(address) <= 90; valid != (err == nil) || valid && got != string(address) {
			t.Fatalf("%s gave %q, %v", address, got, err)
		}
		if i := int(at) % len(address); address[i] != typo {
			if address[i] = typo; CheckAddress(string(address)) == nil {
				t.Errorf("accepted %q for %s", address, got)
			}
		}
	})
}
