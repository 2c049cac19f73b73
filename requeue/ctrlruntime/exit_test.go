package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/leadertest"
)

type failer interface{ Fatal(...any) }

func must(t failer, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func newElector(t failer, api *leadertest.Client) *leader.Elector {
	elector, err := leader.New(leader.Config{Client: api, Namespace: "ns", Name: "lease", SkipCreateHold: true, Logger: testenv.Quiet})
	must(t, err)
	return elector
}

// offline returns a manager that sends no request as long as it has no informer.
func offline(t failer, options manager.Options, cfg Config) manager.Manager {
	options.Metrics, options.Controller.SkipNameValidation = metricsserver.Options{BindAddress: "0"}, ptr.To(true)
	if options.Logger.GetSink() == nil {
		options.Logger = logr.FromSlogHandler(testenv.Quiet.Handler())
	}
	mgr, err := NewManager(&rest.Config{Host: "server.invalid"}, options, cfg)
	must(t, err)
	return mgr
}

type everywhere struct{ manager.RunnableFunc }

func (everywhere) NeedLeaderElection() bool { return false }

func stoppingIn(d time.Duration, running *atomic.Bool, terms chan<- context.Context) manager.RunnableFunc {
	return func(ctx context.Context) error {
		running.Store(true)
		defer running.Store(false)
		terms <- ctx
		<-ctx.Done()
		time.Sleep(d)
		return nil
	}
}

type slowWarmup struct{}

func (slowWarmup) Start(context.Context) error { return nil }

func (slowWarmup) Warmup(ctx context.Context) error {
	<-ctx.Done()
	time.Sleep(20 * time.Second)
	return nil
}

// The process is taken to exit when Start returns. Until then its Runnables may be running,
// and so may work behind Elected.
func TestNoStandbyLeadsWhileAManagerWithOneTermMayBeWorking(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		durations := rapid.SampledFrom([]time.Duration{time.Millisecond, 3 * time.Second, 12 * time.Second, 50 * time.Second})
		drain, othersDrain := durations.Draw(t, "drain"), durations.Draw(t, "others")
		setup, gated, release := rapid.Bool().Draw(t, "Setup"), rapid.Bool().Draw(t, "Elected"), rapid.Bool().Draw(t, "release")
		end := rapid.SampledFrom([]string{"partition", "step-down", "barrier", "failure", "shutdown", "shutdown in a partition"}).Draw(t, "end")
		rapid.SyncTest(t, func(t *rapid.T) {
			server := leadertest.NewServer()
			api := server.Client()
			deps, err := barrier.New(barrier.Config{Logger: testenv.Quiet})
			must(t, err)
			deps.Open()
			var working, other atomic.Bool
			terms, fail := make(chan context.Context, 10), make(chan struct{})
			add := func(mgr manager.Manager) error {
				return errors.Join(mgr.Add(stoppingIn(drain, &working, terms)), mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
					select {
					case <-fail:
						return errors.New("broken")
					case <-ctx.Done():
						return nil
					}
				})))
			}
			cfg := Config{Elector: newElector(t, api), Barrier: deps}
			if setup {
				cfg.Setup, cfg.ExitOnLoss = add, true
			}
			mgr := offline(t, manager.Options{LeaderElectionReleaseOnCancel: release}, cfg)
			if !setup {
				must(t, add(mgr))
			}
			must(t, mgr.Add(everywhere{stoppingIn(othersDrain, &other, make(chan context.Context, 1))}))
			if !setup && rapid.Bool().Draw(t, "a slow Warmup") {
				must(t, mgr.Add(slowWarmup{}))
			}
			var returned time.Time
			run := testenv.Go(t, func(ctx context.Context) error {
				defer func() { returned = time.Now() }()
				return mgr.Start(ctx)
			})
			if gated {
				<-mgr.Elected()
			}
			term := <-terms
			type takeover struct {
				at      time.Time
				working bool
			}
			led := make(chan takeover, 1)
			testenv.Go(t, newElector(t, server.Client()).Guard(func(context.Context) error {
				led <- takeover{time.Now(), working.Load()}
				return nil
			}))
			time.Sleep(3 * time.Second)

			want := "leader election lost"
			switch end {
			case "partition":
				api.BlackHole()
			case "step-down":
				leader.StepDown(term, nil)
			case "barrier":
				deps.Reset(errors.New("the database is down"))
			case "failure":
				close(fail)
				want = "broken"
			case "shutdown in a partition":
				api.BlackHole()
				fallthrough
			case "shutdown":
				run.Cancel()
				want = ""
			}
			<-term.Done()
			ended := time.Now()
			next := <-led
			time.Sleep(3 * time.Minute)
			if !run.Returned() {
				t.Fatal("Start has not returned")
			}
			err = run.Wait()
			stuck := drain > 30*time.Second || gated && drain+othersDrain > 30*time.Second
			expected := strings.Contains(fmt.Sprint(err), want) || stuck && errors.Is(err, leader.ErrStuck)
			switch {
			case !expected, end == "shutdown" && drain+othersDrain < 30*time.Second && err != nil:
				t.Fatalf("Start returned %v", err)
			case (next.working || gated) && returned.After(next.at):
				t.Fatalf("Start returned %v after a standby began", returned.Sub(next.at))
			case end == "partition" && returned.Sub(ended) >= 5*time.Second:
				t.Fatalf("Start took %v after the loss", returned.Sub(ended))
			case end == "partition" && drain+othersDrain < time.Second && returned.Sub(ended) > time.Second:
				t.Fatalf("Start took %v, though all had stopped", returned.Sub(ended))
			case len(terms) > 0:
				t.Fatal("there was a second term")
			}
			if !stuck && !strings.Contains(end, "partition") {
				held := drain
				if gated {
					held += othersDrain
				}
				if released := next.at.Sub(ended) <= held+time.Second; released != (!gated || release) {
					t.Fatalf("the standby led after %v", next.at.Sub(ended))
				}
			}
		})
	})
}

func TestNoGraceReleasesOnlyIfTheWorkStopsAtOnce(t *testing.T) {
	for drain, released := range map[time.Duration]bool{time.Millisecond: true, 10 * time.Second: false} {
		synctest.Test(t, func(t *testing.T) {
			server, terms := leadertest.NewServer(), make(chan context.Context, 2)
			api := server.Client()
			api.Slow(time.Second)
			mgr := offline(t, manager.Options{GracefulShutdownTimeout: new(time.Duration)}, Config{
				Elector: newElector(t, api),
				Setup:   func(mgr manager.Manager) error { return mgr.Add(stoppingIn(drain, new(atomic.Bool), terms)) },
			})
			run := testenv.Go(t, mgr.Start)
			leader.StepDown(<-terms, nil) // Between terms, it waits all the same.
			<-terms
			began := time.Now()
			must(t, run.Stop())
			lease, err := server.Client().Leases("ns").Get(t.Context(), "lease", metav1.GetOptions{})
			if must(t, err); !released && time.Since(began) > briefWait || (*lease.Spec.HolderIdentity == "") != released {
				t.Errorf("after %v, the Lease is %v", time.Since(began), lease.Spec)
			}
			time.Sleep(time.Minute)
		})
	}
}
