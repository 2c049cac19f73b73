// Package backoff computes retry delays.
package backoff

import (
	"math/rand/v2"
	"time"
)

// Delay returns the wait after the given number of consecutive failures,
// counted from 1. It starts at base, doubles up to limit, and is jittered.
func Delay(failures int, base, limit time.Duration) time.Duration {
	d := limit
	if doublings := max(failures-1, 0); base <= limit>>doublings {
		d = base << doublings
	}
	return Jitter(d)
}

// Jitter shortens d by up to a quarter, so that d remains an upper bound.
func Jitter(d time.Duration) time.Duration {
	return d - rand.N(d/4+1)
}
