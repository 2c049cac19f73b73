package chain

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"
	"golang.org/x/time/rate"
)

const (
	tripAfter = 10 // outages in a row
	openFor   = 10 * time.Second
)

// A throttle is the rate limit and the breaker that lease queries pass through. Health
// checks bypass it. Queued behind a pass, they would time out on a healthy node.
type throttle struct {
	limiter *rate.Limiter
	breaker atomic.Pointer[gobreaker.CircuitBreaker[struct{}]]
}

func newThrottle(perSecond float64) *throttle {
	t := &throttle{limiter: rate.NewLimiter(rate.Inf, 1)}
	if perSecond > 0 {
		t.limiter.SetLimit(rate.Limit(perSecond))
	}
	t.breaker.Store(newBreaker())
	return t
}

// newBreaker counts only outages, so that the node's complaints about some leases
// do not keep it from being asked about the others.
func newBreaker() *gobreaker.CircuitBreaker[struct{}] {
	return gobreaker.NewCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     openFor,
		ReadyToTrip: func(c gobreaker.Counts) bool { return c.ConsecutiveFailures >= tripAfter },
		IsExcluded:  func(err error) bool { return errors.Is(err, context.Canceled) },
		IsSuccessful: func(err error) bool {
			return !errors.As(err, new(outageError))
		},
	})
}

func (t *throttle) do(ctx context.Context, call func() error) error {
	// The breaker decides after the wait, during which it may open. An open one refuses at once.
	if t.breaker.Load().State() != gobreaker.StateOpen {
		if err := t.limiter.Wait(ctx); err != nil {
			return err
		}
	}
	_, err := t.breaker.Load().Execute(func() (struct{}, error) { return struct{}{}, call() })
	if errors.Is(err, gobreaker.ErrOpenState) || errors.Is(err, gobreaker.ErrTooManyRequests) {
		return fmt.Errorf("not asked, because %d requests in a row have failed", tripAfter)
	}
	return err
}

// resetBreaker lets queries through again once a health check has passed. Otherwise a
// few leases whose queries always time out could hold back the removal of the rest.
func (t *throttle) resetBreaker() {
	if t.breaker.Load().State() != gobreaker.StateClosed {
		t.breaker.Store(newBreaker())
	}
}
