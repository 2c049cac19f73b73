package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader/leadertest"
)

// This file compares our manager with a stock one. internal/suite/e2e has the options
// that need a server.

// What becomes of each field and method. A new one fails the test until someone has looked.
const (
	untouched = "goes to controller-runtime's manager as it is"
	wrapped   = "goes there, with something of ours around it"
	ours      = "is implemented here"
	refused   = "is refused by name"
)

var treatment = map[reflect.Type]map[string]string{
	reflect.TypeFor[manager.Options](): {
		untouched: "Scheme MapperProvider Client NewClient Logger Metrics HealthProbeBindAddress ReadinessEndpointName " +
			"LivenessEndpointName PprofBindAddress WebhookServer EventBroadcaster Controller",
		wrapped: "Cache NewCache BaseContext GracefulShutdownTimeout",
		ours: "LeaderElection LeaderElectionResourceLock LeaderElectionNamespace LeaderElectionID LeaderElectionConfig " +
			"LeaderElectionReleaseOnCancel LeaderElectionLabels LeaseDuration RenewDeadline RetryPeriod",
		refused: "LeaderElectionResourceLockInterface",
	},
	reflect.TypeFor[config.Controller](): {
		untouched: "GroupKindConcurrency MaxConcurrentReconciles RecoverPanic NeedLeaderElection UsePriorityQueue Logger ReconciliationTimeout",
		wrapped:   "SkipNameValidation CacheSyncTimeout EnableWarmup",
	},
	reflect.TypeFor[manager.Manager](): {
		untouched: "AddHealthzCheck AddReadyzCheck AddMetricsServerExtraHandler GetAPIReader GetClient GetConfig GetConverterRegistry " +
			"GetEventRecorder GetEventRecorderFor GetHTTPClient GetLogger GetRESTMapper GetScheme GetWebhookServer",
		wrapped: "GetCache GetFieldIndexer GetControllerOptions",
		ours:    "Add Elected Start",
	},
}

func TestEveryOptionAndMethodHasBeenLookedAt(t *testing.T) {
	for typ, groups := range treatment {
		var known, names []string
		for _, group := range groups {
			known = append(known, strings.Fields(group)...)
		}
		for i := 0; typ.Kind() == reflect.Interface && i < typ.NumMethod(); i++ {
			names = append(names, typ.Method(i).Name)
		}
		for i := 0; typ.Kind() == reflect.Struct && i < typ.NumField(); i++ {
			if typ.Field(i).IsExported() {
				names = append(names, typ.Field(i).Name)
			}
		}
		for _, name := range names {
			if !slices.Contains(known, name) {
				t.Errorf("controller-runtime has a new %v.%s: compare it with a stock manager, and list it here", typ, name)
			}
		}
	}
}

func TestUntouchedOptionsReachTheInnerManager(t *testing.T) {
	var options manager.Options
	for name := range strings.FieldsSeq(treatment[reflect.TypeFor[manager.Options]()][untouched]) {
		switch f := reflect.ValueOf(&options).Elem().FieldByName(name); f.Kind() {
		case reflect.String:
			f.SetString(name)
		case reflect.Pointer:
			f.Set(reflect.New(f.Type().Elem()))
		case reflect.Func:
			f.Set(reflect.MakeFunc(f.Type(), nil))
		default:
		}
	}
	options.Metrics.BindAddress, options.Controller.MaxConcurrentReconciles, options.Client.DryRun = "0", 3, ptr.To(true)
	inner := (&electedManager{}).innerOptions(options)
	for name := range strings.FieldsSeq(treatment[reflect.TypeFor[manager.Options]()][untouched]) {
		show := func(o manager.Options) string { return fmt.Sprintf("%#v", reflect.ValueOf(o).FieldByName(name)) }
		if show(inner) != show(options) {
			t.Errorf("%s has become %s", name, show(inner))
		}
	}
}

// sameAsStock plays a scenario on a stock manager and on ours, which must tell the same story.
func sameAsStock(t *testing.T, options manager.Options, scenario func(t *testing.T, mgr manager.Manager, note func(string))) {
	t.Helper()
	options.Metrics, options.Controller.SkipNameValidation = metricsserver.Options{BindAddress: "0"}, ptr.To(true)
	options.Logger = logr.FromSlogHandler(testenv.Quiet.Handler())
	var stories [2][]string
	for i := range stories {
		synctest.Test(t, func(t *testing.T) {
			mgr, err := manager.New(&rest.Config{Host: "server.invalid"}, options)
			if must(t, err); i == 1 {
				mgr = offline(t, options, Config{})
			}
			var mu sync.Mutex
			began := time.Now()
			scenario(t, mgr, func(event string) {
				mu.Lock()
				defer mu.Unlock()
				stories[i] = append(stories[i], fmt.Sprint(time.Since(began).Round(time.Second), " ", event))
			})
			time.Sleep(time.Hour)
		})
		slices.Sort(stories[i])
	}
	if !slices.Equal(stories[0], stories[1]) || len(stories[0]) == 0 {
		t.Errorf("a stock manager: %q\nours: %q", stories[0], stories[1])
	}
}

func TestGracefulShutdownTimeoutIsAsInAStockManager(t *testing.T) {
	for _, timeout := range []*time.Duration{nil, ptr.To(time.Duration(0)), ptr.To(-time.Second), ptr.To(10 * time.Second), ptr.To(time.Minute)} {
		sameAsStock(t, manager.Options{GracefulShutdownTimeout: timeout}, func(t *testing.T, mgr manager.Manager, note func(string)) {
			must(t, mgr.Add(stoppingIn(45*time.Second, new(atomic.Bool), make(chan context.Context, 1))))
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			note(fmt.Sprint("failed: ", mgr.Start(ctx) != nil))
		})
	}
}

type noting struct {
	name string
	note func(string)
}

func (n noting) Start(ctx context.Context) error {
	n.note(n.name + " starts")
	<-ctx.Done()
	n.note(n.name + " stops")
	return nil
}

type warming struct{ noting }

func (w warming) Warmup(context.Context) error { w.note("Warmup"); return nil }

func secondCache(t *testing.T) cache.Cache {
	t.Helper()
	c, err := cache.New(&rest.Config{Host: "server.invalid"}, cache.Options{DefaultNamespaces: map[string]cache.Config{"a": {}, "b": {}}})
	must(t, err)
	return c
}

func TestAddTakesAllThatAStockManagerDoes(t *testing.T) {
	sameAsStock(t, manager.Options{}, func(t *testing.T, mgr manager.Manager, note func(string)) {
		second := secondCache(t)
		must(t, errors.Join(mgr.Add(noting{"a", note}), mgr.Add(everywhere{noting{"b", note}.Start}), mgr.Add(warming{noting{"c", note}}), mgr.Add(second)))
		run := testenv.Go(t, mgr.Start)
		<-mgr.Elected()
		note(fmt.Sprint("the second cache runs: ", second.WaitForCacheSync(t.Context())))
		time.Sleep(time.Second)
		must(t, errors.Join(mgr.Add(noting{"d", note}), mgr.Add(everywhere{noting{"e", note}.Start}), mgr.Add(warming{noting{"f", note}})))
		note(fmt.Sprint("a second Start fails: ", mgr.Start(t.Context()) != nil))
		time.Sleep(time.Second)
		must(t, run.Stop())
		note(fmt.Sprint("a late Add fails: ", mgr.Add(noting{"g", note}) != nil))
	})
}

type failingWarmup struct{ noting }

func (failingWarmup) Warmup(context.Context) error { time.Sleep(time.Second); return errFailed }

var errFailed = errors.New("failed")

func TestAFailureEndsItAsItDoesAStockManager(t *testing.T) {
	fails := manager.RunnableFunc(func(context.Context) error { time.Sleep(time.Second); return errFailed })
	for _, r := range []manager.Runnable{fails, everywhere{fails}, failingWarmup{noting{"b", func(string) {}}}} {
		sameAsStock(t, manager.Options{}, func(t *testing.T, mgr manager.Manager, note func(string)) {
			must(t, errors.Join(mgr.Add(r), mgr.Add(noting{"a", note})))
			note(fmt.Sprint(errors.Is(mgr.Start(t.Context()), errFailed)))
		})
	}
}

func TestASecondCacheIsTakenWithSetupToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mgr, second := offline(t, manager.Options{}, Config{Setup: func(manager.Manager) error { return nil }}), secondCache(t)
		must(t, mgr.Add(second))
		testenv.Go(t, mgr.Start)
		if !second.WaitForCacheSync(t.Context()) {
			t.Error("it has not started")
		}
	})
}

func TestEnableWarmupStartsSourcesOnAStandbyButNoReconcile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := leadertest.NewServer().Client()
		api.BlackHole()
		mgr := offline(t, manager.Options{Controller: config.Controller{EnableWarmup: ptr.To(true)}}, Config{Elector: newElector(t, api)})
		var sources, reconciles atomic.Int32
		c, err := controller.New("warm", mgr, controller.Options{Reconciler: reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
			reconciles.Add(1)
			return reconcile.Result{}, nil
		})})
		must(t, err)
		must(t, c.Watch(source.Func(func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
			sources.Add(1)
			return oneRequest(ctx, queue)
		})))
		run := testenv.Go(t, mgr.Start)
		for want := range int32(2) {
			if time.Sleep(time.Minute); sources.Load() != 1 || reconciles.Load() != want {
				t.Errorf("%d sources and %d reconciles", sources.Load(), reconciles.Load())
			}
			api.Heal()
		}
		must(t, run.Stop())
		time.Sleep(time.Minute) // The goroutines of its queue are slow to end.
	})
}

func TestWhatCannotBeHonouredIsRefusedByName(t *testing.T) {
	for want, options := range map[string]manager.Options{
		"LeaderElectionResourceLockInterface": {LeaderElectionResourceLockInterface: &resourcelock.LeaseLock{}},
		"LeaderElectionResourceLock is":       {LeaderElectionResourceLock: "configmaps"},
		"Labels":                              {LeaderElectionLabels: map[string]string{"a": "not a value"}},
	} {
		options.LeaderElectionID, options.LeaderElectionNamespace = "a", "b"
		offline(t, options, Config{}) // Without an election they mean nothing.
		options.LeaderElection = true
		if _, err := NewManager(&rest.Config{Host: "server.invalid"}, options, Config{}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestWarningsAreNotPlainInfo(t *testing.T) {
	var log testenv.Log
	for want, sink := range map[string]logr.Logger{
		`"msg"="careful" "error"=null "a"=1`: funcr.New(func(_, line string) { fmt.Fprintln(&log, line) }, funcr.Options{}),
		"level=WARN msg=careful a=1":         logr.FromSlogHandler(slog.NewTextHandler(&log, nil)),
	} {
		if newLogger(sink).With("a", 1).Warn("careful"); log.Count(want) != 1 {
			t.Errorf("want %s in:\n%s", want, &log)
		}
	}
}
