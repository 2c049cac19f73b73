package barrier_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/internal/testing/testenv"
)

func seconds(t *rapid.T, label string, from, to int) time.Duration {
	return time.Duration(rapid.IntRange(from, to).Draw(t, label)) * time.Second
}

func TestAfterAnyHistoryItOpensInTime(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			var openings atomic.Int64
			cfg := barrier.Config{
				Checks: checks{}, Interval: seconds(t, "interval", 1, 9), Timeout: seconds(t, "timeout", 1, 9),
				Failures: rapid.IntRange(1, 3).Draw(t, "failures"), Logger: testenv.Quiet,
			}
			var b *barrier.Barrier
			var flicker atomic.Bool
			cfg.Hooks.Changed = func(c barrier.Change) {
				if c.Open {
					openings.Add(1)
					if flicker.Swap(false) { // The briefest opening there can be.
						b.Reset(errDown)
					}
				}
			}
			deps := make([]*dependency, rapid.IntRange(1, 3).Draw(t, "checks"))
			for i := range deps {
				deps[i] = &dependency{behaviour: pass}
				cfg.Checks[fmt.Sprint(i)] = deps[i].check
			}
			b, err := barrier.New(cfg)
			if err != nil {
				t.Fatal(err)
			}
			run := testenv.Go(t, b.Run)

			var working, live atomic.Int32
			drain := seconds(t, "drain", 0, 20)
			testenv.Go(t, b.Guard(func(ctx context.Context) error {
				if working.Add(1) > 1 {
					t.Errorf("guarded work runs twice")
				}
				defer working.Add(-1)
				live.Add(1)
				<-ctx.Done()
				live.Add(-1)
				time.Sleep(drain)
				return nil
			}))

			// All hung calls return together, before any check has a hundred.
			hang, release := context.WithCancel(t.Context())
			defer func() { release() }()
			var hung atomic.Int32
			healthy := func(t *rapid.T) func(context.Context) error {
				return slow(time.Duration(rapid.Int64Range(1, int64(min(cfg.Interval, cfg.Timeout))-1).Draw(t, "takes")))
			}
			some := func(t *rapid.T) *dependency { return rapid.SampledFrom(deps).Draw(t, "check") }
			waiters := map[*testenv.Call]int64{}

			t.Repeat(map[string]func(*rapid.T){
				"pass":  func(t *rapid.T) { some(t).set(healthy(t)) },
				"fail":  func(t *rapid.T) { some(t).set(fail) },
				"panic": func(t *rapid.T) { some(t).set(panics) },
				"hang": func(t *rapid.T) {
					until := hang
					some(t).set(func(ctx context.Context) error {
						hung.Add(1)
						return hangs(until)(ctx)
					})
				},
				"reset":   func(*rapid.T) { b.Reset(errDown) },
				"flicker": func(*rapid.T) { flicker.Store(true) },
				"waiter": func(*rapid.T) {
					if b.Err() != nil {
						waiters[testenv.Go(t, b.Wait)] = openings.Load()
					}
				},
				"time": func(t *rapid.T) { advance(time.Duration(rapid.IntRange(1, 200).Draw(t, "tenths")) * time.Second / 10) },
				"recover": func(t *rapid.T) {
					flicker.Store(false)
					for _, d := range deps {
						d.set(healthy(t))
					}
					// A call that is already hanging may yet close an open barrier.
					if advance(cfg.Interval + cfg.Timeout); b.Err() != nil {
						t.Fatalf("still closed: %v", b.Err())
					}
					if advance(drain); live.Load() != 1 {
						t.Fatalf("guarded work is not running")
					}
				},
				"": func(t *rapid.T) {
					if hung.Load() > 70 {
						release()
						hung.Store(0)
						hang, release = context.WithCancel(context.Background())
					}
					synctest.Wait()
					if run.Returned() || b.Err() != nil && live.Load() > 0 {
						t.Fatalf("Run returned: %v; %d live under %v", run.Returned(), live.Load(), b.Err())
					}
					for waiter, before := range waiters {
						if waiter.Returned() != (openings.Load() > before) {
							t.Fatalf("after %d openings, a waiter has returned: %v", openings.Load()-before, waiter.Returned())
						}
					}
				},
			})
		})
	})
}
