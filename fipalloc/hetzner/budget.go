package hetzner

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/errclass"
)

// maxQueue is the longest that a request waits for its turn.
const maxQueue = 10 * time.Second

// A budget spaces requests out, to fit both our own allowance and what is left of
// the project's.
//
// RateLimit-Reset is of no use for that: it says when the project's bucket will be
// full, up to an hour away, while the next request is allowed after a second.
type budget struct {
	own *rate.Limiter

	mu    sync.Mutex
	empty bool      // the latest reply said that the project has no request left
	next  time.Time // the next free turn while that is so
}

func newBudget(perHour int) *budget {
	burst := perHour / 12
	return &budget{own: rate.NewLimiter(rate.Limit(perHour-burst)/3600, burst)}
}

// refill is the time in which the project gains a request, with jitter that keeps
// its clients apart.
func refill() time.Duration { return time.Second + rand.N(time.Second/4) }

// wait returns when a request may be sent. If that is too far off, it returns an
// error with a RetryAfter at once.
func (b *budget) wait(ctx context.Context) error {
	limit := maxQueue
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline))
	}
	delay, ok := b.reserve(limit)
	switch {
	case ctx.Err() != nil:
	case !ok:
		return errclass.Retry(errors.New("the budget of requests to Hetzner is used up for now"), delay+rand.N(time.Second))
	case delay > 0:
		alarm.Sleep(ctx, delay)
	}
	return ctx.Err()
}

func (b *budget) reserve(limit time.Duration) (delay time.Duration, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	turn := b.own.ReserveN(now, 1)
	if delay = turn.DelayFrom(now); b.empty {
		delay = max(delay, b.next.Sub(now))
	}
	if delay > limit {
		turn.CancelAt(now)
		return delay, false
	}
	if b.empty {
		b.next = now.Add(delay + refill())
	}
	return delay, true
}

// observe records whether a reply said that the project has no request left. While
// that is so, requests are spaced out. Otherwise each retry would spend the one
// refilled request on its read, and never get to its write.
func (b *budget) observe(empty bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.empty = empty; empty && time.Until(b.next) < time.Second {
		b.next = time.Now().Add(refill())
	}
}
