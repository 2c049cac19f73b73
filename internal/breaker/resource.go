package breaker

import (
	"cmp"
	"errors"
	"time"

	"github.com/keelson/keelson/internal/backoff"
)

// Five failures in a row may be an outage, or one sick resource that is asked about more often
// than any other. Only a call for another resource can tell. So those get turns while the
// breaker is open, and once one succeeds, each that has failed is braked by itself.

// turnIntervals are the times between those turns, for resources with no failure, one, and more.
// Each kind has its own turns, so that sick resources cannot take those of a healthy one.
var turnIntervals = [...]time.Duration{250 * time.Millisecond, time.Second, 3 * time.Second}

// turns are those of one kind, since the breaker opened.
type turns struct {
	taken int
	next  time.Time
}

const forgetAfter = 10 * time.Minute // without a call

// failing is what is known of a resource whose latest call failed.
type failing struct {
	failures int
	err      error
	last     time.Time
	until    time.Time // when it may be asked about again, if it is alone or the breaker is open
	alone    bool      // a call for another resource has succeeded since it began to fail
	counted  bool      // towards an outage, since the last success; one that is alone counts only once
}

func (f *failing) rank() int { return min(f.failures, len(turnIntervals)-1) }

// takeTurn is called with the lock held, as is recordResource.
func (b *Breaker) takeTurn(resource string, own *failing, now time.Time) bool {
	t, interval := &b.turns[own.rank()], turnIntervals[own.rank()]
	// One that keeps failing tells nothing new until another has been tried.
	if now.Before(own.until) || now.Before(t.next) || resource == b.lastFailed && own.failures >= threshold {
		return false
	}
	if own.failures > 0 { // The more of those fail again, the surer the outage.
		interval = min(interval+interval*time.Duration(t.taken/10), maxOpen)
	}
	t.taken, t.next = t.taken+1, now.Add(interval)
	return true
}

func (b *Breaker) recordResource(resource string, verdict error) {
	now := time.Now()
	switch {
	case resource == "", errors.Is(verdict, errNoVerdict):
	case verdict == nil:
		// One that had failed may have shared an outage with the others.
		recovered := b.failing[resource] != nil
		delete(b.failing, resource)
		b.lastFailed = ""
		for name, other := range b.failing {
			other.alone, other.counted = other.alone || !recovered, false
			switch {
			case now.Sub(other.last) > forgetAfter:
				delete(b.failing, name)
			case !other.alone:
				// It is free to go. It keeps its rank, so that if it is sick it takes no turn from the healthy.
				other.failures, other.until = other.rank(), time.Time{}
			}
		}
	default:
		own := cmp.Or(b.failing[resource], &failing{})
		b.lastFailed = resource
		own.failures, own.err, own.last, own.counted = own.failures+1, verdict, now, true
		if b.failing[resource] = own; own.failures >= threshold {
			own.until = now.Add(backoff.Delay(own.failures-threshold+1, minOpen, maxOpen))
		}
	}
}
