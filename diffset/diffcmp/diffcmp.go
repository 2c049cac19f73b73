// Package diffcmp has go-cmp options that ignore the order of slices.
//
// Each option names one element type. It applies to slices of that type at any
// depth, also inside the elements of another unordered slice, and leaves all
// other slices ordered. Only order is ignored: duplicates count, and nil differs
// from empty unless cmpopts.EquateEmpty is given too.
package diffcmp

import (
	"fmt"
	"reflect"

	"github.com/google/go-cmp/cmp"
)

// Unordered ignores the order of slices of T, whose elements are matched with ==.
//
// It panics if == could mislead: if T, or an exported field of it, is a pointer or
// an interface, or has an Equal method as time.Time does. Use [UnorderedBy] for
// those, and where other options should apply to the elements.
func Unordered[T comparable]() cmp.Option {
	if t := reflect.TypeFor[T](); misleads(t) {
		panic(fmt.Sprintf("diffcmp: == can tell equal values of %v apart; use UnorderedBy", t))
	}
	return whenBothHaveElements(func(items []T) map[T]int {
		counts := make(map[T]int, len(items))
		for _, item := range items {
			counts[item]++
		}
		return counts
	})
}

// UnorderedBy ignores the order of slices of T. It pairs elements by key, and
// go-cmp then compares each pair under all the options given. Elements that
// share a key are paired in the order in which they appear.
func UnorderedBy[T any, K comparable](key func(T) K) cmp.Option {
	if key == nil {
		panic("diffcmp: UnorderedBy needs a key function")
	}
	return whenBothHaveElements(func(items []T) map[at[K]]T {
		byKey, seen := make(map[at[K]]T, len(items)), make(map[K]int, len(items))
		for _, item := range items {
			k := key(item)
			byKey[at[K]{k, seen[k]}] = item
			seen[k]++
		}
		return byKey
	})
}

// at names an element in a diff.
type at[K comparable] struct {
	Key    K
	Repeat int
}

// whenBothHaveElements keeps clear of EquateEmpty: go-cmp panics if two options
// apply to one value.
func whenBothHaveElements[T, U any](transform func([]T) U) cmp.Option {
	return cmp.FilterValues(func(a, b []T) bool { return len(a) > 0 && len(b) > 0 }, cmp.Transformer("Unordered", transform))
}

func misleads(t reflect.Type) bool {
	if _, ok := reflect.PointerTo(t).MethodByName("Equal"); ok {
		return true
	}
	switch t.Kind() {
	case reflect.Pointer, reflect.Interface:
		return true
	case reflect.Array:
		return misleads(t.Elem())
	case reflect.Struct:
		for i := range t.NumField() {
			// Unexported pointers are the type's own business, as in netip.Addr.
			if field := t.Field(i); (field.IsExported() || field.Anonymous) && misleads(field.Type) {
				return true
			}
		}
		return false
	default:
		return false
	}
}
