package requeuetest

import (
	"context"
	"fmt"

	"github.com/keelson/keelson/internal/termcheck"
)

var errTermEnded = fmt.Errorf("%w: requeuetest ended the term", termcheck.ErrNotLeader)

const firstToken uint64 = 1

// A term stands in for an elector's.
type term struct {
	ctx   context.Context
	end   context.CancelCauseFunc
	token uint64
}

func newTerm(ctx context.Context, token uint64) *term {
	t := &term{token: token}
	t.ctx, t.end = context.WithCancelCause(termcheck.With(context.WithValue(ctx, termKey{}, t), t))
	return t
}

type termKey struct{}

// termOf returns nil outside a run.
func termOf(ctx context.Context) *term {
	t, _ := ctx.Value(termKey{}).(*term)
	return t
}

// Check implements termcheck.Term.
func (t *term) Check() error { return context.Cause(t.ctx) }

// Token is for leader.Token.
func (t *term) Token() uint64 { return t.token }
