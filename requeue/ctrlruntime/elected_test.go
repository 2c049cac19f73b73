package ctrlruntime

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache/informertest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/leadertest"
)

// A gatedManager leads, and its Elected has been called. A standby is waiting.
type gatedManager struct {
	*testenv.Call
	api     *leadertest.Client
	term    context.Context
	standby chan time.Time // when that led
}

type tester interface {
	failer
	testenv.Cleaner
}

func startGated(t tester, cfg leader.Config, options manager.Options) gatedManager {
	server := leadertest.NewServer()
	m := gatedManager{api: server.Client(), standby: make(chan time.Time, 1)}
	cfg.Client, cfg.Namespace, cfg.Name, cfg.SkipCreateHold, cfg.Logger = m.api, "ns", "lease", true, testenv.Quiet
	elector, err := leader.New(cfg)
	must(t, err)
	mgr := offline(t, options, Config{Elector: elector})
	terms := make(chan context.Context, 1)
	must(t, mgr.Add(stoppingIn(0, new(atomic.Bool), terms)))
	m.Call = testenv.Go(t, mgr.Start)
	<-mgr.Elected()
	m.term = <-terms

	cfg.Client, cfg.Hooks = server.Client(), leader.Hooks{}
	standby, err := leader.New(cfg)
	must(t, err)
	testenv.Go(t, standby.Guard(func(context.Context) error {
		m.standby <- time.Now()
		return nil
	}))
	return m
}

// overlap returns for how long the standby had led when Start returned, and Start's error.
func (m gatedManager) overlap() (time.Duration, error) {
	err := m.Wait()
	returned := time.Now()
	overlap := returned.Sub(<-m.standby)
	time.Sleep(time.Minute) // Hooks may still be running.
	return overlap, err
}

func hooksThatTake(d time.Duration) leader.Hooks {
	return leader.Hooks{
		TermEnded: func(leader.TermEnd) { time.Sleep(d) },
		HolderChanged: func(change leader.HolderChange) {
			if change.To == "" {
				time.Sleep(d)
			}
		},
	}
}

// When the work has drained, the elector may still wait for a renewal, a release or a hook.
// Work behind Elected goes on meanwhile.
func TestAShutdownEndsWorkBehindElectedBeforeTheLeaseExpires(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cfg := rapid.SampledFrom([]leader.Config{
			{LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second},
			{LeaseDuration: 6 * time.Second, RenewDeadline: 4 * time.Second, RetryPeriod: time.Second},
		}).Draw(t, "timings")
		if rapid.Bool().Draw(t, "slow hooks") {
			cfg.Hooks = hooksThatTake(25 * time.Second)
		}
		options := manager.Options{LeaderElectionReleaseOnCancel: rapid.Bool().Draw(t, "release")}
		if rapid.Bool().Draw(t, "no grace") {
			options.GracefulShutdownTimeout = new(time.Duration)
		}
		step := cfg.RenewDeadline / 20
		cutOff := rapid.IntRange(0, 19).Draw(t, "steps cut off")
		refused := rapid.IntRange(0, cutOff).Draw(t, "of which refused")
		rapid.SyncTest(t, func(t *rapid.T) {
			m := startGated(t, cfg, options)
			m.api.Fail(errors.New("connection refused"))
			time.Sleep(time.Duration(refused) * step)
			m.api.BlackHole()
			m.api.Fail(nil)
			time.Sleep(time.Duration(cutOff-refused) * step)
			m.Cancel()
			if overlap, err := m.overlap(); overlap >= 0 || err != nil {
				t.Fatalf("Start returned %v, %v after the standby began", err, overlap)
			}
		})
	})
}

// A standby leads from the moment that the release is stored, which Start learns only later.
func TestWorkBehindElectedOutlastsAReleaseOnlyBriefly(t *testing.T) {
	slow := leader.Config{Hooks: hooksThatTake(25 * time.Second)}
	for name, c := range map[string]struct {
		cfg                 leader.Config
		replyLost, stepDown bool
		limit               time.Duration
	}{
		"shutdown":                  {},
		"lost reply":                {replyLost: true, limit: time.Second},
		"slow hooks":                {cfg: slow, limit: time.Second},
		"step-down with slow hooks": {cfg: slow, stepDown: true, limit: time.Second},
		"slow hooks, thin margin":   {cfg: leader.Config{LeaseDuration: 12 * time.Second, RenewDeadline: 10 * time.Second, Hooks: slow.Hooks}, limit: time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := startGated(t, c.cfg, manager.Options{LeaderElectionReleaseOnCancel: true})
				if c.replyLost {
					m.api.LoseReply()
				}
				if c.stepDown {
					leader.StepDown(m.term, nil)
				} else {
					m.Cancel()
				}
				// A negative overlap would mean that Start returned without a release.
				if overlap, err := m.overlap(); overlap < 0 || overlap > c.limit || (err != nil) != c.stepDown {
					t.Errorf("Start returned %v, %v after the standby began", err, overlap)
				}
			})
		})
	}
}

// A withCache is stopped after the leader's work.
type withCache struct{ manager.RunnableFunc }

func (withCache) GetCache() cache.Cache { return &informertest.FakeInformers{} }

func TestStartReportsAFailedRunnableEvenIfItCannotWait(t *testing.T) {
	for cacheDrain, want := range map[time.Duration]string{0: "broken", 20 * time.Second: "a Runnable that needs no election has failed"} {
		synctest.Test(t, func(t *testing.T) {
			api, fail := leadertest.NewServer().Client(), make(chan struct{})
			mgr := offline(t, manager.Options{LeaderElectionReleaseOnCancel: true}, Config{Elector: newElector(t, api)})
			must(t, mgr.Add(everywhere{func(context.Context) error {
				<-fail
				return errors.New("broken")
			}}))
			must(t, mgr.Add(withCache{stoppingIn(cacheDrain, new(atomic.Bool), make(chan context.Context, 1))}))
			run := testenv.Go(t, mgr.Start)
			<-mgr.Elected()
			api.Fail(errors.New("connection refused"))
			time.Sleep(7 * time.Second)
			api.BlackHole()
			api.Fail(nil)
			time.Sleep(2500 * time.Millisecond)
			close(fail)
			if err := run.Wait(); err == nil || strings.Count(err.Error(), want) != 1 {
				t.Errorf("Start returned %v, want %q", err, want)
			}
			time.Sleep(time.Minute)
		})
	}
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
