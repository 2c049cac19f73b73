package leader

import (
	"context"
	"errors"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/internal/termcheck"
)

// pausedTerm returns a term as a process finds it on waking: past its deadline,
// with a timer that has yet to fire.
func pausedTerm(ctx context.Context) *term {
	t := newTerm(ctx, nil, record{}, time.Now().Add(time.Second))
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
			return newTerm(t.ctx, nil, record{}, time.Now().Add(time.Hour)).Check() == nil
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

// skewed returns the time that is wall from now by one clock, and monotonic from
// now by the other. Package time has no way to make one.
func skewed(t *testing.T, wall, monotonic time.Duration) time.Time {
	t.Helper()
	now := time.Now()
	then := now.Add(wall)
	*(*int64)(reflect.ValueOf(&then).Elem().FieldByName("ext").Addr().UnsafePointer()) += int64(monotonic - wall)
	if then.Sub(now) != monotonic || then.Round(0).Sub(now) != wall {
		t.Fatalf("time.Time has changed its layout: %v from %v", then, now)
	}
	return then
}

// This runs on real time, because a synctest bubble has no monotonic clock.
func TestEitherClockEndsATerm(t *testing.T) {
	for name, test := range map[string]struct {
		wall, monotonic time.Duration // until the deadline
		want            error
	}{
		"both have time left":      {time.Hour, 2 * time.Hour, nil},
		"the host was suspended":   {-time.Hour, time.Hour, ErrExpired},
		"the wall clock was reset": {time.Hour, -time.Hour, ErrExpired},
	} {
		woken := newTerm(t.Context(), nil, record{}, time.Now().Add(time.Hour))
		woken.deadline.Store(pointerTo(skewed(t, test.wall, test.monotonic)))
		if err := Check(woken.ctx); !errors.Is(err, test.want) || !errors.Is(context.Cause(woken.ctx), test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
		woken.lose(nil)
	}
}
