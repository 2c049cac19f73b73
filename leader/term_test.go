package leader

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/internal/termcheck"
)

// pausedTerm returns a term as a process finds it on waking: past its deadline,
// with a timer that has yet to fire.
func pausedTerm(ctx context.Context) *term {
	t := newTerm(ctx, record{}, time.Now().Add(time.Second))
	t.timer.Stop()
	time.Sleep(time.Second)
	return t
}

func TestEveryCheckReadsTheClock(t *testing.T) {
	for name, allows := range map[string]func(*Elector, *term) bool{
		"Check":  func(_ *Elector, t *term) bool { return Check(context.WithoutCancel(t.ctx)) == nil },
		"Status": func(e *Elector, _ *term) bool { return e.Status().Leading },
		"queue":  func(_ *Elector, t *term) bool { return termcheck.From(t.ctx).Check() == nil },
		"Fence": func(e *Elector, _ *term) bool {
			_, err := (&fence{elector: e}).admit(context.Background())
			return err == nil
		},
		"a late reply": func(_ *Elector, t *term) bool {
			t.extend(time.Now().Add(time.Hour))
			return t.ctx.Err() == nil
		},
		"an inner term": func(_ *Elector, t *term) bool {
			return newTerm(t.ctx, record{}, time.Now().Add(time.Hour)).Check() == nil
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			e, paused := &Elector{}, pausedTerm(t.Context())
			e.term.Store(paused)
			if allows(e, paused) || !errors.Is(context.Cause(paused.ctx), ErrExpired) {
				t.Errorf("%s did not end the expired term", name)
			}
		})
	}
}
