package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/leadertest"
)

// run starts a manager that has no informers, and so sends no request.
func run(t *testing.T, setup func(manager.Manager) error) (*testenv.Call, *leader.Elector) {
	t.Helper()
	elector, err := leader.New(leader.Config{Client: leadertest.NewServer().Client(), Namespace: "ns", Name: "lease", SkipCreateHold: true, Logger: testenv.Quiet})
	if err != nil {
		t.Fatal(err)
	}
	options := manager.Options{Metrics: metricsserver.Options{BindAddress: "0"}}
	options.Controller.SkipNameValidation = ptr.To(true)
	mgr, err := NewManager(&rest.Config{Host: "server.invalid"}, options, Config{Setup: setup, Elector: elector})
	if err != nil {
		t.Fatal(err)
	}
	return testenv.Go(t, mgr.Start), elector
}

func wantResult(t *testing.T, call *testenv.Call, after time.Duration, texts ...string) error {
	t.Helper()
	time.Sleep(after)
	if synctest.Wait(); !call.Returned() {
		t.Fatalf("Start has not returned %q", texts)
	}
	for _, text := range texts {
		if !strings.Contains(fmt.Sprint(call.Wait()), text) {
			t.Errorf("got %v, want %q", call.Wait(), text)
		}
	}
	return call.Wait()
}

func channelSource() source.Source {
	return source.Channel(make(chan event.GenericEvent), &handler.TypedEnqueueRequestForObject[client.Object]{})
}

func addController(mgr manager.Manager, src source.Source) (controller.Controller, error) {
	c, err := controller.New("widgets", mgr, controller.Options{Reconciler: reconcile.Func(nil)})
	if err != nil {
		return nil, err
	}
	return c, c.Watch(src)
}

func TestSetupThatCannotBeRepeatedFailsAtStartUp(t *testing.T) {
	for want, build := range map[string]func() func(manager.Manager) error{
		"already registered": func() func(manager.Manager) error {
			var calls int
			return func(manager.Manager) error {
				if calls++; calls > 1 {
					panic("already registered")
				}
				return nil
			}
		},
		"added nothing on its second call": func() func(manager.Manager) error {
			var once sync.Once
			return func(mgr manager.Manager) (err error) {
				once.Do(func() { _, err = addController(mgr, channelSource()) })
				return err
			}
		},
		`the controller "widgets" twice`: func() func(manager.Manager) error {
			var c controller.Controller
			return func(mgr manager.Manager) (err error) {
				if c != nil {
					return mgr.Add(c)
				}
				c, err = addController(mgr, channelSource())
				return err
			}
		},
		"the same source twice": func() func(manager.Manager) error {
			src := channelSource()
			return func(mgr manager.Manager) error {
				_, err := addController(mgr, src)
				return err
			}
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			call, elector := run(t, build())
			if _ = wantResult(t, call, time.Second, "Config.Setup", want); elector.Status().Holder != "" {
				t.Error("it campaigned")
			}
		})
	}
}

type singleUse struct{ starts atomic.Int32 }

func (r *singleUse) Start(ctx context.Context) error {
	if r.starts.Add(1) > 1 {
		return errors.New("already started")
	}
	leader.StepDown(ctx, nil)
	return nil
}

// Only starting it would show that, and a standby must not.
func TestRunnableThatCannotStartTwiceEndsStartWithTheCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &singleUse{}
		call, _ := run(t, func(mgr manager.Manager) error { return mgr.Add(r) })
		_ = wantResult(t, call, 10*time.Second, "singleUse: already started", "same value for every term")
	})
}

func TestSetupThatDoesNotReturnIsStuckWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		call, elector := run(t, func(manager.Manager) error {
			if calls.Add(1) > 2 {
				<-t.Context().Done()
			}
			return nil
		})
		if time.Sleep(2 * time.Minute); !elector.Status().Leading || !errors.Is(elector.Status().Waiting, errSlowSetup) {
			t.Fatalf("before the limit: %+v", elector.Status())
		}
		if err := wantResult(t, call, setupGrace+31*time.Second, "Config.Setup", "setup_test.go"); !errors.Is(err, leader.ErrStuck) {
			t.Error(err)
		}
	})
}

func TestSetupThatDoesNotReturnAtStartUpEndsStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		call, _ := run(t, func(manager.Manager) error { <-t.Context().Done(); return nil })
		_ = wantResult(t, call, 2*time.Minute+setupGrace+31*time.Second, "Config.Setup", "setup_test.go")
	})
}

func TestUnknownControllerRuntimeIsNamed(t *testing.T) {
	if missing := missingInternals(newController()); len(missing) > 0 {
		t.Errorf("controller-runtime has changed: %q", missing)
	}
	var log testenv.Log
	build := &debug.BuildInfo{Deps: []*debug.Module{ // A test binary's own lists no modules.
		{Path: "k8s.io/client-go", Version: "v0.1.0"}, {Path: "sigs.k8s.io/controller-runtime", Version: "v0.99.0"},
	}}
	warnOfUnknownVersion(log.Logger(), build, missingInternals(manager.RunnableFunc(nil)))
	if log.Count("level=WARN") != 5 || log.Count("Controller.Do") != 1 || log.Count("version=v0.99.0") != 5 {
		t.Error(&log)
	}
}
