package requeue

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

func TestCallContextIsLikeWithDeadline(t *testing.T) {
	type key struct{}
	looks := map[string]func(context.Context) string{
		"Err":   func(ctx context.Context) string { return fmt.Sprint(ctx.Err()) },
		"Cause": func(ctx context.Context) string { return fmt.Sprint(context.Cause(ctx)) },
		"Value": func(ctx context.Context) string { return fmt.Sprint(ctx.Value(key{})) },
		"Deadline": func(ctx context.Context) string {
			deadline, _ := ctx.Deadline()
			return deadline.String()
		},
		"Done": func(ctx context.Context) string {
			select {
			case <-ctx.Done():
				return "closed"
			default:
				return "open"
			}
		},
		"a child": func(ctx context.Context) string {
			child, cancel := context.WithCancel(ctx)
			defer cancel()
			return fmt.Sprint(context.Cause(child))
		},
	}
	rapid.Check(t, func(t *rapid.T) {
		steps := rapid.SliceOf(rapid.SampledFrom([]string{"Err", "Cause", "Value", "Deadline", "Done", "a child", "wait", "end", "return"})).Draw(t, "steps")
		outer := rapid.SampledFrom([]time.Duration{time.Second, time.Hour}).Draw(t, "outer")
		rapid.SyncTest(t, func(t *rapid.T) {
			const timeout = 5 * time.Second
			start := time.Now()
			parent, cancel := context.WithTimeout(context.WithValue(context.Background(), key{}, "value"), outer)
			defer cancel()
			parent, end := context.WithCancelCause(parent)
			defer end(nil)
			got := &callContext{parent: parent, start: &start, deadline: instant(timeout)}
			defer got.finish(0)
			want, returned := context.WithTimeout(parent, timeout)
			defer returned()
			for _, step := range steps {
				if got.timed.Load() == nil && parent.Err() != nil && time.Since(start) > timeout {
					return // It has ended in two ways before anyone looked, so either is right.
				}
				switch step {
				case "wait":
					time.Sleep(2 * time.Second)
				case "end":
					end(errors.New("the term is over"))
				case "return":
					got.finish(instant(time.Since(start)))
					returned()
				default:
					if g, w := looks[step](got), looks[step](want); g != w {
						t.Fatalf("%s is %s, not %s", step, g, w)
					}
				}
				synctest.Wait()
			}
		})
	})
}
