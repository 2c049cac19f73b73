package hetzner

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/errclass"
)

const (
	maxQueue = 10 * time.Second // the longest that work waits for its turn, before it has begun
	maxYield = 15 * time.Minute // the longest that other work gives way to reservations
)

var errSpent = errors.New("the budget of requests to Hetzner is used up for now")

// A budget spaces requests out, to fit both our own allowance and what is left of
// the project's.
//
// RateLimit-Reset is of no use for that: it says when the project's bucket will be
// full, up to an hour away, while the next request is allowed after a second.
//
// It has a token bucket of its own, because rate.Limiter cannot take tokens back.
type budget struct {
	perSecond, burst float64

	mu      sync.Mutex
	tokens  float64 // below zero while work is queued
	granted int     // tokens that grants hold
	filled  time.Time
	empty   bool      // the latest reply said that the project has no request left
	next    time.Time // the next free turn while that is so

	wanted   time.Time // until when a reservation is waiting for tokens
	yielding time.Time // since when other work has been refused for that, or zero
}

func newBudget(perHour int) *budget {
	burst := perHour / 12
	return &budget{perSecond: float64(perHour-burst) / 3600, burst: float64(burst), tokens: float64(burst), filled: time.Now()}
}

// refill is the time in which the project gains a request, with jitter that keeps
// its clients apart.
func refill() time.Duration { return time.Second + rand.N(time.Second/4) }

// A grant is tokens that one piece of work has taken and not yet used. The budget's lock
// guards it.
type grant struct{ left int }

// Reserve sets requests aside for work that must not be left half done, such as a move. It
// takes all of them or none: if they are over 10s away, it returns an error with a RetryAfter
// at once. Work without a reservation gives way meanwhile, for up to 15 minutes at a time.
//
// Calls with the returned context use those requests. If they need more, they wait for as
// long as their deadlines allow. Release gives back what was not used.
func (p *Provider) Reserve(ctx context.Context, requests int) (reserved context.Context, release func(), err error) {
	return p.budget.begin(ctx, requests, true)
}

// begin returns a context with a grant of n tokens, unless ctx has one already.
func (b *budget) begin(ctx context.Context, n int, urgent bool) (context.Context, func(), error) {
	if ctx.Value(b) != nil {
		return ctx, func() {}, nil
	}
	g := &grant{left: min(max(n, 1), int(b.burst))}
	release := func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.fill(time.Now())
		b.tokens, b.granted, g.left = b.tokens+float64(g.left), b.granted-g.left, 0
	}
	delay, ok := b.admit(g.left, urgent, min(maxQueue, timeLeft(ctx)))
	if !ok {
		return ctx, func() {}, errclass.Retry(errSpent, delay+rand.N(time.Second))
	}
	if delay > 0 {
		alarm.Sleep(ctx, delay)
	}
	if ctx.Err() != nil {
		release()
		return ctx, func() {}, ctx.Err()
	}
	return context.WithValue(ctx, b, g), release, nil
}

func timeLeft(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline)
	}
	return math.MaxInt64
}

func (b *budget) admit(n int, urgent bool, limit time.Duration) (delay time.Duration, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	b.fill(now)
	delay = b.delay(n, now)
	switch {
	case urgent && delay > 0:
		// It comes back after the delay and its jitter.
		if until := now.Add(delay + 2*time.Second); until.After(b.wanted) {
			b.wanted = until
		}
	//mutant:false Other work gives way to a reservation.
	case !urgent && now.Before(b.wanted):
		if b.yielding.IsZero() {
			b.yielding = now
		}
		if now.Sub(b.yielding) < maxYield {
			return max(delay, b.wanted.Sub(now)), false
		}
	}
	if delay > limit {
		return delay, false
	}
	if b.tokens, b.granted = b.tokens-float64(n), b.granted+n; !urgent {
		b.yielding = time.Time{}
	}
	return delay, true
}

// fill is called with the lock held, as is delay.
func (b *budget) fill(now time.Time) {
	// Tokens that are granted still count, or they could be spent on top of a full burst.
	b.tokens, b.filled = min(b.tokens+now.Sub(b.filled).Seconds()*b.perSecond, b.burst-float64(b.granted)), now
}

func (b *budget) delay(n int, now time.Time) time.Duration {
	delay := time.Duration(math.Ceil(max(float64(n)-b.tokens, 0) / b.perSecond * float64(time.Second)))
	if b.empty {
		return max(delay, b.next.Sub(now))
	}
	return delay
}

// wait returns when a request may be sent. If that is too far off, it returns an
// error with a RetryAfter at once.
func (b *budget) wait(ctx context.Context) error {
	ctx, release, err := b.begin(ctx, 1, false)
	if err != nil {
		return err
	}
	defer release()
	g, _ := ctx.Value(b).(*grant)
	delay, ok := b.spend(g, timeLeft(ctx))
	switch {
	case ctx.Err() != nil:
	case !ok:
		return errclass.Retry(errSpent, delay+rand.N(time.Second))
	case delay > 0:
		alarm.Sleep(ctx, delay)
	}
	return ctx.Err()
}

// spend takes a token from g, or if that has none, the next that the bucket will have.
func (b *budget) spend(g *grant, limit time.Duration) (delay time.Duration, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	b.fill(now)
	if g.left == 0 {
		delay = b.delay(1, now)
	} else if b.empty {
		delay = max(b.next.Sub(now), 0)
	}
	if delay > limit {
		return delay, false
	}
	if g.left > 0 {
		g.left--
		b.granted--
	} else {
		b.tokens--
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
