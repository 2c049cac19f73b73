// Package lbwaittest is an in-memory load balancer API with faults, for testing
// code that uses package lbwait. It works inside [testing/synctest].
//
// It follows Octavia: a change makes its load balancer pending, and only an active
// one accepts a change. One contract suite passes on both it and a real Octavia.
//
// A [Provider] has only the states of load balancers. An [Octavia] serves the HTTP API, with their children.
package lbwaittest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/lbwait"
)

var errBusy = errors.New("the load balancer is immutable")

// A Provider implements [lbwait.Provider]. Its zero value has no load balancers,
// and it is safe for concurrent use.
type Provider struct {
	mu         sync.Mutex
	lbs        map[string]*loadBalancer
	err        error
	breaks     int
	unanswered []time.Duration // for each write that is to get no reply, its delay
}

type loadBalancer struct {
	during, after lbwait.State
	until         time.Time
	changes       int
}

// Create adds a load balancer that is pending for the given time.
func (p *Provider) Create(takes time.Duration) (id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lbs == nil {
		p.lbs = map[string]*loadBalancer{}
	}
	id = fmt.Sprint("lb-", len(p.lbs)+1)
	p.lbs[id] = &loadBalancer{}
	p.start(id, lbwait.StatePending, lbwait.StateActive, takes)
	return id
}

// Change makes an active load balancer pending for the given time. Any other it
// refuses as busy, as Octavia does even if it is in ERROR or gone.
func (p *Provider) Change(ctx context.Context, id string, takes time.Duration) error {
	return p.write(ctx, func() error {
		if p.state(id) != lbwait.StateActive {
			return errBusy
		}
		p.lbs[id].changes++
		p.start(id, lbwait.StatePending, lbwait.StateActive, takes)
		return nil
	})
}

// Delete starts to delete a load balancer that is active or in ERROR.
func (p *Provider) Delete(ctx context.Context, id string, takes time.Duration) error {
	return p.write(ctx, func() error {
		switch p.state(id) {
		case lbwait.StateActive, lbwait.StateError:
			p.start(id, lbwait.StateDeleting, lbwait.StateGone, takes)
			return nil
		case lbwait.StateGone:
			return fmt.Errorf("load balancer %q not found", id)
		default:
			return errBusy
		}
	})
}

// Changes returns how many changes a load balancer has accepted.
func (p *Provider) Changes(id string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if lb := p.lbs[id]; lb != nil {
		return lb.changes
	}
	return 0
}

// State implements [lbwait.Provider].
func (p *Provider) State(ctx context.Context, id string) (lbwait.State, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := errors.Join(ctx.Err(), p.err); err != nil {
		return "", err
	}
	return p.state(id), nil
}

// Busy implements [lbwait.Provider].
func (*Provider) Busy(err error) bool { return errors.Is(err, errBusy) }

// Fail makes State, Change and Delete return err without effect. Fail(nil) undoes it.
func (p *Provider) Fail(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = err
}

// BreakNext makes the next creation, change or deletion end in ERROR.
func (p *Provider) BreakNext() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.breaks++
}

// LoseReply makes the next change or deletion arrive, and its caller hang until
// its context ends.
func (p *Provider) LoseReply() { p.CommitLate(0) }

// CommitLate is like [Provider.LoseReply], except that the request arrives after
// delay, even if its caller has given up.
func (p *Provider) CommitLate(delay time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unanswered = append(p.unanswered, delay)
}

// write calls apply with the lock held, if and when the request arrives.
func (p *Provider) write(ctx context.Context, apply func() error) error {
	p.mu.Lock()
	if err := errors.Join(ctx.Err(), p.err); err != nil || len(p.unanswered) == 0 {
		defer p.mu.Unlock()
		if err != nil {
			return err
		}
		return apply()
	}
	delay := p.unanswered[0]
	p.unanswered = p.unanswered[1:]
	p.mu.Unlock()

	alarm.After(delay, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		_ = apply() // The reply is lost.
	})
	<-ctx.Done()
	return ctx.Err()
}

func (p *Provider) state(id string) lbwait.State {
	lb := p.lbs[id]
	switch {
	case lb == nil:
		return lbwait.StateGone
	case time.Now().Before(lb.until):
		return lb.during
	}
	return lb.after
}

func (p *Provider) start(id string, during, after lbwait.State, takes time.Duration) {
	if p.breaks > 0 {
		p.breaks--
		after = lbwait.StateError
	}
	lb := p.lbs[id]
	lb.during, lb.after, lb.until = during, after, time.Now().Add(takes)
}
