package akash

import (
	"errors"
	"fmt"
	"strings"
)

const (
	addressPrefix = "akash"
	alphabet      = "qpzry9x8gf2tvdw0s3jn54khce6mua7l"
	checksumSize  = 6
	maxAddress    = 90 // The limit of BIP 173. Accounts have 44 characters, and modules 64.
)

// ParseAddress reads an account address that a person typed, and returns it
// in its usual form: in lower case, and with no space around it.
func ParseAddress(text string) (string, error) {
	text = strings.TrimSpace(text)
	if err := CheckAddress(text); err != nil {
		return "", err
	}
	return strings.ToLower(text), nil
}

// CheckAddress reports why text is not a bech32 address with the prefix "akash".
func CheckAddress(text string) error {
	if len(text) > maxAddress {
		return fmt.Errorf("an Akash address has at most %d characters, not %d", maxAddress, len(text))
	}
	if err := checkBech32(text); err != nil {
		return fmt.Errorf("%q is not an Akash address: %w", text, err)
	}
	return nil
}

func checkBech32(text string) error {
	// Unicode's case mapping would turn some other characters into ASCII.
	if strings.ContainsFunc(text, func(r rune) bool { return r > '~' }) {
		return errors.New("it is not ASCII")
	}
	lower := strings.ToLower(text)
	if text != lower && text != strings.ToUpper(text) {
		return errors.New("it mixes upper and lower case")
	}
	data, ok := strings.CutPrefix(lower, addressPrefix+"1")
	if !ok {
		return fmt.Errorf("it does not start with %s1", addressPrefix)
	}
	values := make([]byte, len(data))
	for i := range len(data) {
		value := strings.IndexByte(alphabet, data[i])
		if value < 0 {
			return fmt.Errorf("bech32 has no character %q", data[i])
		}
		values[i] = byte(value) //nolint:gosec // The alphabet has 32 characters.
	}
	if len(values) < checksumSize+2 {
		return errors.New("it is too short")
	}
	if remainder(values) != 1 {
		return errors.New("its checksum is wrong")
	}
	payload := values[:len(values)-checksumSize]
	if spare := len(payload) * 5 % 8; spare > 4 || payload[len(payload)-1]&(1<<spare-1) != 0 {
		return errors.New("it does not hold a whole number of bytes")
	}
	return nil
}

// remainder is the checksum of BIP 173 over the prefix and the 5-bit values.
func remainder(values []byte) uint32 {
	sum := uint32(1)
	feed := func(value byte) {
		top := sum >> 25
		sum = sum&(1<<25-1)<<5 ^ uint32(value)
		for bit, term := range [...]uint32{0x3b6a57b2, 0x26508e6d, 0x1ea119fa, 0x3d4233dd, 0x2a1462b3} {
			if top>>bit&1 == 1 {
				sum ^= term
			}
		}
	}
	for _, c := range []byte(addressPrefix) {
		feed(c >> 5)
	}
	feed(0)
	for _, c := range []byte(addressPrefix) {
		feed(c & 31)
	}
	for _, value := range values {
		feed(value)
	}
	return sum
}
