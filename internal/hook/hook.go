// Package hook composes optional callbacks.
package hook

// Join returns a function that calls first and then second. Either may be nil, and if
// both are, so is the result: callers skip work for a hook that is not set.
func Join[T any](first, second func(T)) func(T) {
	switch {
	case first == nil:
		return second
	case second == nil:
		return first
	}
	return func(event T) {
		first(event)
		second(event)
	}
}
