package lbwait_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/lbwait"
)

// Changes race with each other and with a rival, under faults. Each is sent again
// only after a busy refusal, none overlap, and success means that it was applied.
func TestChangesUnderRandomFaults(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			f := newFixture()
			seconds := func(t *rapid.T) time.Duration {
				return time.Duration(rapid.IntRange(0, 12).Draw(t, "seconds")) * time.Second
			}
			var calls []*testenv.Call
			var inChange, unheard, failed atomic.Int32

			t.Repeat(map[string]func(*rapid.T){
				"":     func(*rapid.T) { synctest.Wait() },
				"time": func(t *rapid.T) { time.Sleep(seconds(t)) },
				"mutate": func(step *rapid.T) {
					takes, rival := seconds(step), seconds(step)
					calls = append(calls, testenv.Go(t, func(ctx context.Context) error {
						sent, accepted := false, false
						err := f.Mutate(ctx, f.id, func(ctx context.Context) error {
							if inChange.Add(1) > 1 || sent {
								t.Errorf("a change overlaps another, or was sent twice")
							}
							defer inChange.Add(-1)
							if rival > 8*time.Second {
								_ = f.cloud.Change(ctx, f.id, rival)
								rival = 0
							}
							err := f.cloud.Change(ctx, f.id, takes)
							sent, accepted = !f.cloud.Busy(err), err == nil
							return err
						})
						if err == nil && !accepted {
							t.Errorf("Mutate succeeded without its change")
						}
						if err != nil {
							failed.Add(1)
						}
						return err
					}))
				},
				"late commit": func(t *rapid.T) { f.cloud.CommitLate(3 * seconds(t)); unheard.Add(1) },
				"outage": func(t *rapid.T) {
					f.cloud.Fail(errDown)
					time.Sleep(seconds(t))
					synctest.Wait()
					f.cloud.Fail(nil)
				},
			})

			for _, call := range calls {
				if err := call.Wait(); err != nil && !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, errDown) {
					t.Fatalf("Mutate returned %v", err)
				} else if err != nil && unheard.Load() == 0 && !errors.Is(err, lbwait.ErrPending) && !errors.Is(err, errDown) {
					t.Fatalf("without a lost reply, Mutate returned %v", err)
				}
			}
			if err := f.Wait(t.Context(), f.id); err != nil || f.cloud.Changes(f.id) < len(calls)-int(failed.Load()) || f.Status() != (lbwait.Status{}) {
				t.Fatalf("%d changes for %d calls; status %+v: %v", f.cloud.Changes(f.id), len(calls), f.Status(), err)
			}
		})
	})
}
