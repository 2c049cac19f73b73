package breaker

import (
	"errors"
	"time"

	"github.com/keelson/keelson/internal/backoff"
)

// Five failures in a row may be an outage, or one sick resource that is asked about more often
// than any other. Only a call for another resource can tell. So those get a turn while the
// breaker is open, and once one succeeds, each that has failed is braked by itself.

const (
	strangerInterval = time.Second      // between those turns
	forgetAfter      = 10 * time.Minute // without a call
)

// failing is what is known of a resource whose latest call failed.
type failing struct {
	failures int
	err      error
	last     time.Time
	alone    bool      // a call for another resource has succeeded since the first failure
	until    time.Time // if so, when it may be asked about again
}

// recordResource is called with the lock held.
func (b *Breaker) recordResource(resource string, verdict error) {
	now := time.Now()
	switch {
	case resource == "", errors.Is(verdict, errNoVerdict):
	case verdict == nil:
		// One that had failed may have shared an outage with the others.
		recovered := b.failing[resource] != nil
		delete(b.failing, resource)
		for name, other := range b.failing {
			if other.alone = other.alone || !recovered; now.Sub(other.last) > forgetAfter || recovered && !other.alone {
				delete(b.failing, name)
			}
		}
	default:
		own := b.failing[resource]
		if own == nil {
			own = &failing{}
			b.failing[resource] = own
		}
		own.failures, own.err, own.last = own.failures+1, verdict, now
		if own.failures >= threshold {
			own.until = now.Add(backoff.Delay(own.failures-threshold+1, minOpen, maxOpen))
		}
	}
}
