package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/leadertest"
)

// When the work has drained, the elector may still wait for a renewal, a release or a hook.
// Work behind Elected goes on meanwhile.
func TestAShutdownEndsWorkBehindElectedBeforeTheLeaseExpires(t *testing.T) {
	for _, release := range []bool{false, true} {
		for _, refusedFor := range []time.Duration{0, 7 * time.Second} {
			for _, hookTakes := range []time.Duration{0, 25 * time.Second} {
				for silentFor := time.Second / 2; refusedFor+silentFor < 10*time.Second; silentFor += 2 * time.Second {
					name := fmt.Sprintf("release=%v,refused=%v,silent=%v,hook=%v", release, refusedFor, silentFor, hookTakes)
					t.Run(name, func(t *testing.T) {
						synctest.Test(t, func(t *testing.T) {
							server := leadertest.NewServer()
							api := server.Client()
							run, _ := startGated(t, api, release, hookTakes)
							running := make(chan bool, 1)
							testenv.Go(t, newElector(t, server.Client()).Guard(func(context.Context) error {
								running <- !run.Returned()
								return nil
							}))
							api.Fail(errors.New("connection refused"))
							time.Sleep(refusedFor)
							api.Heal()
							api.BlackHole()
							time.Sleep(silentFor)
							run.Cancel()
							if <-running {
								t.Error("a standby led before Start had returned")
							}
							must(t, run.Wait())
							time.Sleep(time.Minute)
						})
					})
				}
			}
		}
	}
}

// A standby leads from the moment that the release is stored, which Start learns only later.
func TestWorkBehindElectedOutlastsAReleaseOnlyBriefly(t *testing.T) {
	for name, c := range map[string]struct {
		replyLost, stepDown bool
		limit               time.Duration
	}{
		"shutdown":   {limit: briefWait},
		"step-down":  {stepDown: true, limit: briefWait},
		"lost reply": {replyLost: true, limit: 4 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := leadertest.NewServer()
				api := server.Client()
				run, term := startGated(t, api, true, 25*time.Second)
				led := make(chan time.Time, 1)
				testenv.Go(t, newElector(t, server.Client()).Guard(func(context.Context) error {
					led <- time.Now()
					return nil
				}))
				if c.replyLost {
					api.LoseReply()
				}
				if c.stepDown {
					leader.StepDown(term, nil)
				} else {
					run.Cancel()
				}
				err := run.Wait()
				if overlap := time.Since(<-led); (err != nil) != c.stepDown || overlap > c.limit {
					t.Errorf("Start returned %v, %v after the standby began", err, overlap)
				}
				time.Sleep(time.Minute)
			})
		})
	}
}

// startGated starts a manager whose Elected has been called, and returns when it leads.
func startGated(t *testing.T, api *leadertest.Client, release bool, hookTakes time.Duration) (run *testenv.Call, term context.Context) {
	elector, err := leader.New(leader.Config{
		Client: api, Namespace: "ns", Name: "lease", SkipCreateHold: true, Logger: testenv.Quiet,
		Hooks: leader.Hooks{TermEnded: func(leader.TermEnd) { time.Sleep(hookTakes) }},
	})
	must(t, err)
	mgr := offline(t, manager.Options{LeaderElectionReleaseOnCancel: release}, Config{Elector: elector})
	terms := make(chan context.Context, 1)
	must(t, mgr.Add(stoppingIn(0, new(atomic.Bool), terms)))
	run = testenv.Go(t, mgr.Start)
	<-mgr.Elected()
	return run, <-terms
}

func TestElectedWithSetupIsAnErrorInTheLogAndNothingMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log testenv.Log
		terms := make(chan context.Context, 2)
		mgr := offline(t, manager.Options{Logger: logr.FromSlogHandler(log.Logger().Handler())}, Config{
			Elector: newElector(t, leadertest.NewServer().Client()),
			Setup:   func(mgr manager.Manager) error { return mgr.Add(stoppingIn(1, new(atomic.Bool), terms)) },
		})
		run := testenv.Go(t, mgr.Start)
		<-mgr.Elected()
		leader.StepDown(<-terms, nil)
		<-terms
		<-mgr.Elected()
		if log.Count("level=ERROR") != 1 || log.Count("Config.ExitOnLoss") != 1 || run.Returned() {
			t.Errorf("Start returned: %v\n%s", run.Returned(), &log)
		}
	})
}

func TestElectedStaysOpenOnceTheLeaseMayHaveBeenReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mgr := offline(t, manager.Options{}, Config{Elector: newElector(t, leadertest.NewServer().Client())})
		run := testenv.Go(t, mgr.Start)
		time.Sleep(time.Second)
		must(t, run.Stop())
		select {
		case <-mgr.Elected():
			t.Error("it is closed")
		default:
		}
	})
}
