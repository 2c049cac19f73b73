package fipalloc

import (
	"fmt"
	"net/url"
	"strings"
)

// This file is a stored format, which docs/formats.md describes. Every later
// release has to read what it writes.

const (
	markPrefix = "keelson.v1:"
	maxMark    = 255 // as Neutron's description
)

// A Mark says who created a cloud resource, and for what. Both fields may hold
// any bytes, and neither may be empty.
//
// As text it is "keelson.v1:OWNER:KEY", in ASCII. Each byte of a field other than
// a letter, a digit or one of "-._/" is written as %XX.
type Mark struct{ Owner, Key string }

// Encode returns the mark as text. It fails if that is over 255 bytes long.
func (m Mark) Encode() (string, error) {
	text := markPrefix + escape(m.Owner) + ":" + escape(m.Key)
	switch {
	case m.Owner == "":
		return "", invalid("the owner is empty")
	case m.Key == "":
		return "", invalid("the key is empty")
	case len(text) > maxMark:
		return "", invalid("the key is too long: with its owner it makes a mark of %d bytes, and the limit is %d", len(text), maxMark)
	}
	return text, nil
}

// ParseMark reads a mark. It accepts only the exact text that [Mark.Encode] gives.
func ParseMark(text string) (Mark, bool) {
	owner, key, _ := strings.Cut(strings.TrimPrefix(text, markPrefix), ":")
	var m Mark
	m.Owner, _ = url.PathUnescape(owner) // Bad input fails the comparison below.
	m.Key, _ = url.PathUnescape(key)
	if again, err := m.Encode(); err != nil || again != text {
		return Mark{}, false
	}
	return m, true
}

// escape is our own, because which bytes net/url escapes is not promised forever.
func escape(field string) string {
	var text []byte
	for _, b := range []byte(field) {
		if 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || strings.IndexByte("-._/", b) >= 0 {
			text = append(text, b)
		} else {
			text = fmt.Appendf(text, "%%%02X", b)
		}
	}
	return string(text)
}
