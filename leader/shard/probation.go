package shard

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/joint"
	"github.com/keelson/keelson/internal/termcheck"
	"github.com/keelson/keelson/leader"
)

// A probation is the time in which a member takes no share, unless no other has one. Without it, a
// replica that cannot work would take a share again and again, and each time leave it undone.
type probation struct {
	cause  error // nil once it is over
	length time.Duration
	ended  time.Time
}

// maxProbation is also how long a member must do well for its next probation to be short again.
const maxProbation = 10 * time.Minute

var (
	errSteppedDown = errors.New("it has stepped down")
	errTooSlow     = errors.New("its requests for the Lease were too slow to claim a slot")
)

// judge begins a probation, if the end of a membership calls for one.
func (m *member) judge(end error, gained bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case errors.Is(end, leader.ErrSteppedDown):
		m.beginProbation(errSteppedDown)
	//mutant:false A member that is too slow to claim its share gives it up.
	case errors.Is(end, leader.ErrExpired) && !gained && m.included() && m.open() && m.shares[m.id].Len() > 0:
		m.beginProbation(errTooSlow)
	}
}

// GaveWay does not lengthen a probation: a member without a share interrupts nobody by trying.
func (m *member) GaveWay(cause error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.probation.cause == nil {
		m.beginProbation(cause)
	}
}

func (m *member) beginProbation(cause error) {
	// A member whose requests are too slow does not last for half of RenewDeadline.
	length := max(m.host.RetryPeriod*5/2, m.host.RenewDeadline/2)
	//mutant:false Each probation in a row is longer.
	if m.probation.cause != nil || time.Since(m.probation.ended) < maxProbation {
		length = max(length, min(2*m.probation.length, maxProbation))
	}
	m.probation = probation{cause: cause, length: length}
}

// serveProbation ends it once the membership has lasted for its length, and the work shows no wait.
func (m *member) serveProbation(ctx context.Context, term termcheck.Leadership, host joint.Host) {
	m.mu.Lock()
	p := m.probation
	m.mu.Unlock()
	for wait := p.length; p.cause != nil && alarm.Sleep(ctx, wait); wait = host.RetryPeriod / 2 {
		if term.Waiting() == nil {
			p.cause, p.ended = nil, time.Now()
			m.update(func() { m.probation = p })
		}
	}
}

func (p probation) reason() error {
	if p.cause == nil {
		return nil
	}
	return fmt.Errorf("%w, so it takes no share until it has been a member for %v, and its work waits for nothing", p.cause, p.length)
}
