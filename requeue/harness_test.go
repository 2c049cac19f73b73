package requeue_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/requeue"
)

const stopTimeout = 30 * time.Second

var errBroken = errors.New("broken")

type config = requeue.Config[string]

// A fixture is a queue that records when each key was reconciled.
type fixture struct {
	*requeue.Queue[string]
	t     *testing.T
	log   testenv.Log
	run   *testenv.Call
	epoch time.Time

	mu    sync.Mutex
	order []string
	times map[string][]time.Duration
}

// start runs a queue. Reconcile and Resync default to doing nothing.
func start(t *testing.T, cfg config) *fixture {
	t.Helper()
	return build(t, cfg).start()
}

func build(t *testing.T, cfg config) *fixture {
	t.Helper()
	f := &fixture{t: t, epoch: time.Now(), times: map[string][]time.Duration{}}
	reconcile := cfg.Reconcile
	cfg.Reconcile = func(ctx context.Context, key string) (requeue.Result, error) {
		f.mu.Lock()
		f.order, f.times[key] = append(f.order, key), append(f.times[key], time.Since(f.epoch))
		f.mu.Unlock()
		if reconcile == nil {
			return requeue.Result{}, nil
		}
		return reconcile(ctx, key)
	}
	if cfg.Resync == nil {
		cfg.Resync = listing()
	}
	cfg.Logger = f.log.Logger()
	var err error
	if f.Queue, err = requeue.New(cfg); err != nil {
		t.Fatal(err)
	}
	return f
}

func (f *fixture) start() *fixture {
	f.run = testenv.Go(f.t, f.Run)
	synctest.Wait()
	return f
}

func (f *fixture) ran(key string) []time.Duration {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.times[key])
}

func (f *fixture) sequence() []string {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.order)
}

func (f *fixture) wantRuns(key string, want ...time.Duration) {
	f.t.Helper()
	if got := f.ran(key); !slices.Equal(got, want) {
		f.t.Fatalf("%q ran at %v, want %v\n%s", key, got, want, &f.log)
	}
}

func listing(keys ...string) func(context.Context) ([]string, error) {
	return func(context.Context) ([]string, error) { return keys, nil }
}

// doing turns a function that needs no key and asks for no rerun into a Reconcile.
func doing(f func(context.Context) error) func(context.Context, string) (requeue.Result, error) {
	return func(ctx context.Context, _ string) (requeue.Result, error) { return requeue.Result{}, f(ctx) }
}

func taking(d time.Duration) func(context.Context, string) (requeue.Result, error) {
	return doing(func(context.Context) error {
		time.Sleep(d)
		return nil
	})
}

func failing(err error) func(context.Context, string) (requeue.Result, error) {
	return doing(func(context.Context) error { return err })
}

// advance moves fake time on, and lets everything settle.
func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

type pendingError time.Duration

func (pendingError) Error() string               { return "pending" }
func (e pendingError) RetryAfter() time.Duration { return time.Duration(e) }
