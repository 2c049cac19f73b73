package requeue

import "time"

// A retryLimit is a token bucket, and the retries that wait for it.
//
// A retry spends its token when a worker takes it. If it did when it failed, as in workqueue,
// keys that were all told to come back at one time would all come back then. If it did when it
// became ready, they would pile up behind workers that hang.
type retryLimit[K comparable] struct {
	waiting  list[K]
	len      int
	admitted int // retries that are ready, and have yet to spend their tokens
	burst    int
	interval time.Duration // between tokens; zero if there is no limit
	slack    instant       // the time that all tokens but one take to refill
	full     instant       // when the bucket will be full again
}

func newRetryLimit[K comparable](rate float64, burst int) retryLimit[K] {
	if rate == 0 {
		return retryLimit[K]{}
	}
	interval := time.Duration(float64(time.Second) / rate)
	return retryLimit[K]{burst: burst, interval: interval, slack: instant(interval) * instant(burst-1)}
}

func (l *retryLimit[K]) push(e *entry[K]) {
	l.waiting.push(e)
	l.len++
}

func (l *retryLimit[K]) remove(e *entry[K]) {
	l.waiting.remove(e)
	l.len--
}

// nextDue returns when the first retry may become ready.
func (l *retryLimit[K]) nextDue() instant {
	if l.len == 0 || l.admitted >= l.burst {
		return never
	}
	return l.full - l.slack + instant(l.interval)*instant(l.admitted)
}

// admit returns the first retry, and sets a token aside for it.
func (l *retryLimit[K]) admit() *entry[K] {
	e := l.waiting.head
	l.remove(e)
	l.admitted++
	return e
}

// spend uses a token that was set aside.
func (l *retryLimit[K]) spend(now instant) {
	l.admitted--
	l.full = max(l.full, now).add(l.interval)
}
