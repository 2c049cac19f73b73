package leader

import (
	"context"

	"github.com/keelson/keelson/internal/termcheck"
)

// A part is the term of one slot, within a member's. It has that one's clock, and a token and
// contexts of its own.
type part struct {
	*term
	token      uint64
	ctx        context.Context
	cancel     context.CancelCauseFunc
	held       context.Context
	cancelHeld context.CancelCauseFunc
}

// Divide implements termcheck.Leadership.
func (t *term) Divide(token uint64) termcheck.Part {
	p := &part{term: t, token: token}
	p.ctx, p.cancel = context.WithCancelCause(t.ctx)
	p.held, p.cancelHeld = context.WithCancelCause(t.held)
	return p
}

func (p *part) Check() error          { return p.check(p.ctx) }
func (p *part) Token() uint64         { return p.token }
func (p *part) Held() context.Context { return p.held }
func (p *part) End(cause error)       { p.cancel(cause) }
func (p *part) Release()              { p.cancelHeld(context.Cause(p.ctx)) }

// StepDown does nothing for work whose slot has moved, which may only be reporting its cancellation.
func (p *part) StepDown(cause error) {
	if p.Check() == nil {
		p.term.StepDown(cause)
	}
}
