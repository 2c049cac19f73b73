package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/keelson/keelson/lbwait"
	"github.com/keelson/keelson/requeue"
)

const maxRepeat = 5 * time.Minute // the longest wait before a change that did not last is made again

var errAccepted = fmt.Errorf("%w: a change was accepted", lbwait.ErrPending)

// accepted turns the result of a deletion that was sent into errAccepted.
func accepted(err error) error {
	if err == nil || errors.Is(err, lbwait.ErrPending) {
		return errAccepted
	}
	return err
}

// An attempt says how often Octavia has accepted one change, and when it last did.
type attempt struct {
	times int
	at    time.Time
}

// attemptsOf returns a key's attempts by their text. Only the key's own reconcile uses them.
func (c *controller) attemptsOf(key string) map[string]attempt {
	stored, _ := c.attempts.LoadOrStore(key, map[string]attempt{})
	attempts, _ := stored.(map[string]attempt)
	return attempts
}

// attempt backs off from a change that is accepted again and again, and ends in ERROR each time.
// The queue cannot, since each of those reconciles is only pending.
func (c *controller) attempt(key, what string, change func() error) error {
	attempts := c.attemptsOf(key)
	last := attempts[what]
	if left := min(*c.options.poll<<min(last.times, 12), maxRepeat) - time.Since(last.at); left > 0 && last.times > 1 {
		return requeue.RetryAfter(fmt.Errorf("%s: Octavia has accepted that %d times, and it did not last", what, last.times), left)
	}
	err := change()
	if errors.Is(err, errAccepted) {
		attempts[what] = attempt{last.times + 1, time.Now()}
	}
	return err
}
