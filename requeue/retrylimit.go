package requeue

import "time"

// A retryLimit is a token bucket, and the retries that wait for it.
//
// A retry asks for its token when its backoff is over. If it asked when it failed, as in
// workqueue, keys that were all told to come back at one time would all come back then.
type retryLimit[K comparable] struct {
	waiting  list[K]
	len      int
	interval time.Duration // between tokens; zero if there is no limit
	slack    instant       // the time that all tokens but one take to refill
	full     instant       // when the bucket will be full again
}

func newRetryLimit[K comparable](rate float64, burst int) retryLimit[K] {
	if rate == 0 {
		return retryLimit[K]{}
	}
	interval := time.Duration(float64(time.Second) / rate)
	return retryLimit[K]{interval: interval, slack: instant(interval) * instant(burst-1)}
}

func (l *retryLimit[K]) push(e *entry[K]) {
	l.waiting.push(e)
	l.len++
}

func (l *retryLimit[K]) remove(e *entry[K]) {
	l.waiting.remove(e)
	l.len--
}

// nextDue returns when the first retry may go.
func (l *retryLimit[K]) nextDue() instant {
	if l.len == 0 {
		return never
	}
	return l.full - l.slack
}

// admit spends a token on the first retry.
func (l *retryLimit[K]) admit(now instant) *entry[K] {
	e := l.waiting.head
	l.remove(e)
	l.full = max(l.full, now).add(l.interval)
	return e
}
