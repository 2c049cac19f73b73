// Package wrapped finds a provider's optional methods through whatever wraps it.
package wrapped

// Find returns the outermost T among p and the providers that its Unwrap methods lead to.
func Find[P, T any](p P) (T, bool) {
	for {
		if found, ok := any(p).(T); ok {
			return found, true
		}
		wrapper, ok := any(p).(interface{ Unwrap() P })
		if !ok {
			var none T
			return none, false
		}
		p = wrapper.Unwrap()
	}
}
