package cachesync

import (
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
)

// A version is a resourceVersion. Decimal numbers of any length have an order. Other
// versions can only be equal or not.
type version string

func (v version) isNumber() bool {
	return v != "" && v[0] != '0' && strings.Trim(string(v), "0123456789") == ""
}

// reached reports whether v is w or later. It is false unless both are numbers.
func (v version) reached(w version) bool {
	//mutant:true A version that is not a number never counts as reached.
	if v.isNumber() && w.isNumber() {
		return len(v) > len(w) || len(v) == len(w) && v >= w
	}
	return false
}

// Reached reports whether the resourceVersion v is w, or is known to be later.
func Reached(v, w string) bool { return v == w || version(v).reached(version(w)) }

// passed reports whether v is later than w.
func (v version) passed(w version) bool { return v != w && v.reached(w) }

// latest returns the later of two versions, or the one that is a number.
func latest(v, w version) version {
	if v.reached(w) || !w.isNumber() {
		return v
	}
	return w
}

func versionOf(obj any) version {
	accessor, err := meta.Accessor(obj)
	if err != nil {
		return ""
	}
	return version(accessor.GetResourceVersion())
}
