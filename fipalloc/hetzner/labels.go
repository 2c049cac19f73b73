package hetzner

import (
	"crypto/sha256"
	"encoding/base32"
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/keelson/keelson/fipalloc"
)

// This file is a stored format, which docs/formats.md describes. Every later
// release has to read what it writes.

const (
	namePrefix = "keelson-"
	ownerLabel = "keelson.v1.owner" // a digest of the owner, to select by
	idLabel    = "keelson.v1.id"    // a digest of the mark, to select by
	partLabel  = "keelson.v1.mark." // and a number from 0: the mark itself, in parts
	maxValue   = 63
)

// A label's value must start and end with a letter or a digit. In this alphabet
// it does, wherever it is cut.
var alphabet = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:20])
}

// encodeMark returns the name and the labels of the address that bears a mark.
func encodeMark(mark fipalloc.Mark) (name string, labels map[string]string, err error) {
	text, err := mark.Encode()
	if err != nil {
		return "", nil, err
	}
	labels = map[string]string{ownerLabel: digest(mark.Owner), idLabel: digest(text)}
	for i, rest := 0, alphabet.EncodeToString([]byte(text)); rest != ""; i++ {
		n := min(len(rest), maxValue)
		labels[partLabel+strconv.Itoa(i)], rest = rest[:n], rest[n:]
	}
	return namePrefix + labels[idLabel], labels, nil
}

// decodeMark returns no mark unless all of its labels are intact. Without that, a
// lost last part could turn one key into another.
func decodeMark(labels map[string]string) fipalloc.Mark {
	var encoded strings.Builder
	for i := 0; labels[partLabel+strconv.Itoa(i)] != ""; i++ {
		encoded.WriteString(labels[partLabel+strconv.Itoa(i)])
	}
	text, _ := alphabet.DecodeString(encoded.String()) // Bad input fails the comparison below.
	mark, _ := fipalloc.ParseMark(string(text))
	_, want, err := encodeMark(mark)
	if err != nil {
		return fipalloc.Mark{}
	}
	for key, value := range want {
		if labels[key] != value {
			return fipalloc.Mark{}
		}
	}
	return mark
}

// selectOwned returns a label selector for an owner's addresses, or for one key's.
func selectOwned(owner, key string) string {
	if text, err := (fipalloc.Mark{Owner: owner, Key: key}).Encode(); err == nil {
		return idLabel + "=" + digest(text)
	}
	return ownerLabel + "=" + digest(owner)
}
