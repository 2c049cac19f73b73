package barrier_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// The defaults.
const (
	interval    = 5 * time.Second
	timeout     = 5 * time.Second
	stopTimeout = 30 * time.Second
)

var errDown = errors.New("down")

type checks = map[string]func(context.Context) error

// A dependency is a check whose behaviour can be changed.
type dependency struct {
	mu        sync.Mutex
	behaviour func(context.Context) error
	calls     atomic.Int32
}

func (d *dependency) check(ctx context.Context) error {
	d.mu.Lock()
	behaviour := d.behaviour
	d.calls.Add(1)
	d.mu.Unlock()
	return behaviour(ctx)
}

func (d *dependency) set(behaviour func(context.Context) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.behaviour = behaviour
}

func pass(context.Context) error   { return nil }
func fail(context.Context) error   { return errDown }
func panics(context.Context) error { panic("bug") }

func slow(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// hangs ignores its own context.
func hangs(until context.Context) func(context.Context) error {
	return func(context.Context) error {
		<-until.Done()
		return nil
	}
}

type fixture struct {
	*barrier.Barrier
	t   *testing.T
	log testenv.Log
	run *testenv.Call
}

func build(t *testing.T, cfg barrier.Config) *fixture {
	t.Helper()
	f := &fixture{t: t}
	cfg.Logger = f.log.Logger()
	var err error
	if f.Barrier, err = barrier.New(cfg); err != nil {
		t.Fatal(err)
	}
	return f
}

func (f *fixture) start() *fixture {
	f.run = testenv.Go(f.t, f.Run)
	synctest.Wait()
	return f
}

// watching runs a barrier with one check, named dns.
func watching(t *testing.T, behaviour func(context.Context) error) (*fixture, *dependency) {
	t.Helper()
	dns := &dependency{behaviour: behaviour}
	return build(t, barrier.Config{Checks: checks{"dns": dns.check}}).start(), dns
}

func opened(t *testing.T) *fixture {
	t.Helper()
	b := build(t, barrier.Config{})
	b.Open()
	return b
}

// want checks that the barrier is closed by cause, or open if that is nil.
func (f *fixture) want(cause error) {
	f.t.Helper()
	if err := f.Err(); !errors.Is(err, cause) || errors.Is(err, barrier.ErrClosed) != (cause != nil) {
		f.t.Fatalf("Err() = %v, want %v\n%s", err, cause, &f.log)
	}
}

// advance moves fake time on, and lets everything settle.
func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
