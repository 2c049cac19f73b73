package leader_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/requeue"
)

var errBroken = errors.New("broken")

func TestLongDrainKeepsTheLeaseAndThenReleases(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a, b := c.pair()
		a.setDrain(leaseDuration + 10*time.Second)
		a.run.Cancel()
		c.wantLeaderAfter(leaseDuration+10*time.Second, b)
	})
}

func TestNextTermWaitsForTheLastOnesWork(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.replica(skipHold).start()
		a.setDrain(20 * time.Second)
		c.deleteLease()
		advance(time.Minute)
		if terms := a.history(); len(terms) != 2 || terms[1].started.Sub(terms[0].ended) != 20*time.Second {
			t.Errorf("terms: %v", terms)
		}
	})
}

func ignoreCancellation(until <-chan struct{}) func(context.Context) error {
	return func(context.Context) error {
		<-until
		return nil
	}
}

func TestStuckWorkIsReportedAndNeverReleased(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.replica(skipHold).startWith(ignoreCancellation(t.Context().Done()))
		b := c.replica().start()
		advance(time.Second)
		cancelled := time.Now()
		err := a.run.Stop()
		if !errors.Is(err, leader.ErrStuck) || !errclass.IsTerminal(err) || time.Since(cancelled) != stopTimeout {
			t.Fatalf("after %v, Run returned %v", time.Since(cancelled), err)
		}
		if !strings.Contains(err.Error(), "ignoreCancellation") {
			t.Errorf("the report lacks the stack: %v", err)
		}
		if again := a.Run(t.Context(), a.work); !errors.Is(again, leader.ErrStuck) {
			t.Errorf("a later Run returned %v", again)
		}
		c.wantLeaderAfter(leaseDuration-time.Second, b)
	})
}

func TestNothingThatBlocksKeepsTheLeaseForever(t *testing.T) {
	for name, block := range map[string]func(*leader.Config, func()){
		"TermStarted": func(cfg *leader.Config, wait func()) { cfg.Hooks.TermStarted = func(leader.TermStart) { wait() } },
		"TermEnded":   func(cfg *leader.Config, wait func()) { cfg.Hooks.TermEnded = func(leader.TermEnd) { wait() } },
		"the log": func(cfg *leader.Config, wait func()) {
			cfg.Logger = slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
				if a.Value.String() == "term ended" {
					wait()
				}
				return a
			}}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				a := c.replica(skipHold, func(cfg *leader.Config) { block(cfg, func() { <-t.Context().Done() }) }).start()
				b := c.replica().start()
				a.run.Cancel()
				advance(stopTimeout + leaseDuration)
				c.wantLeader(b)
			})
		})
	}
}

func TestRunEndsWithAnOuterTermThatItIsDetachedFrom(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		outer, inner := newCluster(t).replica(skipHold).start(), c.replica(skipHold)
		detached := context.WithoutCancel(outer.onlyTerm().ctx)
		run := testenv.Go(t, func(context.Context) error { return inner.Run(detached, inner.work) })
		c.wantLeader(inner)
		outer.stop()
		if err := run.Wait(); err != nil || c.holder() != "" {
			t.Errorf("the holder is %q, and Run returned %v", c.holder(), err)
		}
	})
}

func TestNegativeStopTimeoutWaitsForever(t *testing.T) {
	simulate(t, func(_ *testing.T, c *cluster) {
		a, b := c.pair(func(cfg *leader.Config) { cfg.StopTimeout = -1 })
		a.setDrain(time.Hour)
		a.run.Cancel()
		c.wantLeaderAfter(time.Hour, b)
	})
}

func TestWhatRunReturns(t *testing.T) {
	for name, test := range map[string]struct {
		prompted       bool
		returned, want error
		logged, kept   bool
	}{
		"nil, unprompted":           {},
		"an error, unprompted":      {returned: errBroken, want: errBroken},
		"stuck, unprompted":         {returned: leader.ErrStuck, want: leader.ErrStuck, kept: true},
		"the context's error":       {prompted: true, returned: context.Canceled},
		"an error, when cancelled":  {prompted: true, returned: errBroken, logged: true},
		"terminal, when cancelled":  {prompted: true, returned: requeue.Terminal(errBroken), want: errBroken},
		"partly terminal":           {prompted: true, returned: errors.Join(requeue.Terminal(errBroken), errBroken), logged: true},
		"stuck, joined with others": {prompted: true, returned: errors.Join(errBroken, requeue.ErrStuck), want: leader.ErrStuck, kept: true},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				a := c.replica(skipHold).startWith(func(ctx context.Context) error {
					if test.prompted {
						<-ctx.Done()
					}
					return test.returned
				})
				if a.run.Returned() == test.prompted {
					t.Errorf("returned before it was cancelled: %v", !test.prompted)
				}
				if err := a.run.Stop(); !errors.Is(err, test.want) {
					t.Errorf("Run returned %v, want %v", err, test.want)
				}
				if logged := a.log.Count("dropped an error") > 0; logged != test.logged {
					t.Errorf("log:\n%s", &a.log)
				}
				if kept := c.holder() != ""; kept != test.kept {
					t.Errorf("the holder is %q", c.holder())
				}
			})
		})
	}
}

func TestGoexitInTheWorkEndsRun(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.replica(skipHold).startWith(func(context.Context) error {
			runtime.Goexit()
			return nil
		})
		if err := a.run.Wait(); !strings.Contains(fmt.Sprint(err), "Goexit") {
			t.Errorf("Run returned %v", err)
		}
	})
}

func TestRunRefusesMisuse(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, _ := c.pair()
		if a.Run(t.Context(), a.work) == nil || c.replica().Run(t.Context(), nil) == nil {
			t.Error("a second Run, or one without a function, succeeded")
		}
		c.wantLeader(a)
	})
}

func TestCheckAndTokenWorkThroughDerivedContexts(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		if _, ok := leader.Token(t.Context()); ok || !errors.Is(leader.Check(t.Context()), leader.ErrNotLeader) {
			t.Error("a plain context counts as a term")
		}
		a, _ := c.pair()
		ctx := a.onlyTerm().ctx
		if _, ok := ctx.Deadline(); ok {
			t.Error("the term has a deadline")
		}
		detached := context.WithoutCancel(ctx)
		token, _ := leader.Token(detached)
		if err := leader.Check(detached); err != nil || fmt.Sprint(token) != c.lease().ResourceVersion || token != a.Status().Token {
			t.Errorf("in the term: token %d, %v", token, err)
		}
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		if err := leader.Check(cancelled); !errors.Is(err, context.Canceled) {
			t.Errorf("Check of a cancelled context: %v", err)
		}
		a.stop()
		a.start()
		if err := leader.Check(detached); !errors.Is(err, leader.ErrNotLeader) {
			t.Errorf("after the term: %v", err)
		}
	})
}

func TestHooksDescribeATerm(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		starts, ends := make(chan leader.TermStart, 9), make(chan leader.TermEnd, 9)
		renewals, holders := make(chan leader.Renewal, 9), make(chan leader.HolderChange, 9)
		var a *replica
		a = c.replica(skipHold, func(cfg *leader.Config) {
			cfg.Hooks = leader.Hooks{
				TermStarted: func(e leader.TermStart) { starts <- e },
				TermEnded:   func(e leader.TermEnd) { ends <- e },
				Renewed:     func(e leader.Renewal) { renewals <- e },
				HolderChanged: func(e leader.HolderChange) {
					a.Status() // No lock is held.
					holders <- e
				},
			}
		})
		a.start().setDrain(time.Second)
		status := a.Status()
		a.api.Slow(time.Second)
		advance(retryPeriod + time.Second)
		a.api.Heal()
		c.foreignWrite("other", 15)
		advance(time.Second)

		if diff := cmp.Diff(
			[]any{<-starts, <-renewals, <-ends, <-holders, <-holders},
			[]any{
				leader.TermStart{Token: status.Token},
				leader.Renewal{Duration: time.Second},
				leader.TermEnd{Token: status.Token, Cause: leader.ErrDeposed, Duration: 3 * time.Second, Drain: time.Second},
				leader.HolderChange{To: status.Identity},
				leader.HolderChange{From: status.Identity, To: "other"},
			}, cmpopts.EquateErrors()); diff != "" {
			t.Error(diff)
		}
	})
}

func TestStuckReportAbortsEveryRequestInFlight(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a := c.replica(skipHold).startWith(func(context.Context) error {
			time.Sleep(retryPeriod + time.Second)
			return leader.ErrStuck
		})
		write := testenv.Go(t, func(ctx context.Context) error { return request(ctx, a.Fence(hanging), "PUT") })
		version := c.lease().ResourceVersion
		a.api.Slow(3 * time.Second) // The first renewal is still on its way when the work returns.
		if advance(retryPeriod + time.Second); !a.run.Returned() || !write.Returned() {
			t.Errorf("Run has returned: %v; the fenced write: %v", a.run.Returned(), write.Returned())
		}
		if advance(time.Minute); c.lease().ResourceVersion != version {
			t.Error("the Lease was written after the report")
		}
		if err := write.Stop(); !errors.Is(err, leader.ErrNotLeader) {
			t.Errorf("the fenced write returned %v", err)
		}
	})
}
