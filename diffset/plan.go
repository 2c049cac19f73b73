package diffset

import (
	"fmt"
	"strings"

	"github.com/keelson/keelson/internal/errclass"
)

// A Plan turns the things that exist, of type H, into those wanted, of type W.
type Plan[H, W any] struct {
	Create []W            // wanted, and nothing has its key
	Update []Update[H, W] // in the order in which they are wanted
	Delete []H            // not wanted, or a surplus copy of what is
}

// An Update pairs a thing that exists with what it should become.
type Update[H, W any] struct {
	Have H
	Want W
}

// ByKey matches have with want by key, and plans the changes. A match is updated
// unless same says that it is as wanted; with a nil same, none is.
//
// If have holds several things under one key, ByKey keeps the first that is as
// wanted, or else the first, and deletes the rest. A key that is in want twice is a
// terminal error, and nothing is planned.
func ByKey[H, W any, K comparable](have []H, want []W, haveKey func(H) K, wantKey func(W) K, same func(H, W) bool) (Plan[H, W], error) {
	wanted := make(map[K]int, len(want))
	for i, w := range want {
		key := wantKey(w)
		if first, twice := wanted[key]; twice {
			return Plan[H, W]{}, errclass.Terminal(fmt.Errorf("the key %.80q is wanted twice, at index %d and %d", fmt.Sprint(key), first, i))
		}
		wanted[key] = i
	}

	type match struct {
		have        int
		found, same bool
	}
	matches, kept := make([]match, len(want)), make([]bool, len(have))
	for j, h := range have {
		i, ok := wanted[haveKey(h)]
		if !ok || matches[i].same {
			continue
		}
		if candidate := (match{j, true, same == nil || same(h, want[i])}); candidate.same || !matches[i].found {
			matches[i] = candidate
		}
	}

	var p Plan[H, W]
	for i, m := range matches {
		if !m.found {
			p.Create = append(p.Create, want[i])
			continue
		}
		kept[m.have] = true
		if !m.same {
			p.Update = append(p.Update, Update[H, W]{have[m.have], want[i]})
		}
	}
	for j, h := range have {
		if !kept[j] {
			p.Delete = append(p.Delete, h)
		}
	}
	return p, nil
}

// Empty reports whether there is nothing to do.
func (p Plan[H, W]) Empty() bool { return len(p.Create)+len(p.Update)+len(p.Delete) == 0 }

// String fits a log line: "create 2, delete 1", or "no changes". It leaves the
// elements out, because they may be large or secret.
func (p Plan[H, W]) String() string {
	if p.Empty() {
		return "no changes"
	}
	var parts []string
	for i, n := range []int{len(p.Create), len(p.Update), len(p.Delete)} {
		if n > 0 {
			parts = append(parts, fmt.Sprint([]string{"create ", "update ", "delete "}[i], n))
		}
	}
	return strings.Join(parts, ", ")
}
