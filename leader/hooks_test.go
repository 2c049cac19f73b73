package leader_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/requeue"
)

// observers make each hook, and the logger, call wait.
var observers = map[string]func(cfg *leader.Config, wait func()){
	"TermStarted":   func(cfg *leader.Config, wait func()) { cfg.Hooks.TermStarted = func(leader.TermStart) { wait() } },
	"TermEnded":     func(cfg *leader.Config, wait func()) { cfg.Hooks.TermEnded = func(leader.TermEnd) { wait() } },
	"Renewed":       func(cfg *leader.Config, wait func()) { cfg.Hooks.Renewed = func(leader.Renewal) { wait() } },
	"HolderChanged": func(cfg *leader.Config, wait func()) { cfg.Hooks.HolderChanged = func(leader.HolderChange) { wait() } },
	"Logger": func(cfg *leader.Config, wait func()) {
		cfg.Logger = slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.MessageKey {
				wait()
			}
			return a
		}}))
	},
}

func TestHookThatDoesNotReturnIsStuckWork(t *testing.T) {
	for name, set := range observers {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				a := c.replica(skipHold, func(cfg *leader.Config) { set(cfg, func() { <-t.Context().Done() }) }).start()
				advance(time.Second)
				b := c.replica().start()
				if name == "TermEnded" {
					a.stepDown()
					c.wantLeaderAfter(retryPeriod, b)
				}
				if advance(stopTimeout - 2*retryPeriod); a.run.Returned() || a.Status().Leading == (name == "TermEnded") {
					t.Fatalf("before StopTimeout: %+v", a.Status())
				}
				if advance(3 * retryPeriod); !a.run.Returned() {
					t.Fatal("Run has not returned")
				}
				if err := a.run.Wait(); !errors.Is(err, leader.ErrStuck) || !strings.Contains(err.Error(), name) || !strings.Contains(err.Error(), "hooks_test.go") {
					t.Errorf("Run returned %v", err)
				}
				advance(leaseDuration)
				c.wantLeader(b)
			})
		})
	}
}

func TestHookThatKeepsWorkFromStartingIsShown(t *testing.T) {
	for _, name := range []string{"TermStarted", "TermEnded"} {
		simulate(t, func(t *testing.T, c *cluster) {
			returns := make(chan struct{})
			a := c.replica(skipHold, func(cfg *leader.Config) { observers[name](cfg, func() { <-returns }) }).start()
			if name == "TermEnded" {
				c.deleteLease()
			}
			advance(2 * retryPeriod)
			if s := a.Status(); !strings.Contains(fmt.Sprint(s.Waiting), name) || a.log.Count("hook="+name) != 1 {
				t.Errorf("%+v: %v", s, a)
			}
			close(returns)
			if c.wantLeader(a); a.Status().Waiting != nil {
				t.Errorf("afterwards: %+v", a.Status())
			}
		})
	}
}

func TestSlowHookCostsNoTerm(t *testing.T) {
	for name, set := range observers {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				a := c.replica(skipHold, func(cfg *leader.Config) { set(cfg, func() { time.Sleep(stopTimeout - time.Second) }) }).start()
				advance(2 * time.Hour)
				if err := leader.Check(a.onlyTerm().ctx); err != nil {
					t.Error(err)
				}
				if a.stop(); c.holder() != "" {
					t.Error("the Lease was not released")
				}
			})
		})
	}
}

// Each layer has the default StopTimeout, and the elector's release comes on top of it.
func TestDefaultStopTimeoutsNest(t *testing.T) {
	for drain, want := range map[time.Duration]error{stopTimeout - time.Millisecond: nil, stopTimeout + time.Millisecond: leader.ErrStuck} {
		simulate(t, func(t *testing.T, c *cluster) {
			queue, err := requeue.New(requeue.Config[string]{
				Resync: func(context.Context) ([]string, error) { return []string{"key"}, nil },
				Reconcile: func(ctx context.Context, _ string) (requeue.Result, error) {
					<-ctx.Done()
					time.Sleep(drain)
					return requeue.Result{}, nil
				},
				Hooks: requeue.Hooks[string]{Stopped: func(requeue.Stop) { time.Sleep(time.Second) }},
			})
			gate, gateErr := barrier.New(barrier.Config{Logger: testenv.Quiet})
			if err = errors.Join(err, gateErr); err != nil {
				t.Fatal(err)
			}
			gate.Open()
			a := c.replica(skipHold)
			run := testenv.Go(t, gate.Guard(a.Guard(gate.Guard(queue.Run))))
			advance(time.Second)
			a.api.Slow(3 * time.Second)
			if err := run.Stop(); !errors.Is(err, want) || (c.holder() == "") != (want == nil) {
				t.Errorf("after a drain of %v the holder is %q, and the result %v", drain, c.holder(), err)
			}
			advance(time.Minute)
		})
	}
}
