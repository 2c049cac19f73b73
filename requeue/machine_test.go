package requeue_test

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/requeue"
)

const resyncPeriod = 100 * time.Second

// A queueMachine drives a queue whose reconciles block until they are told what
// to return, and compares it with a model made of three maps.
type queueMachine struct {
	q       *requeue.Queue[int]
	workers int
	run     *testenv.Call // nil between runs

	mu       sync.Mutex
	inFlight map[int]chan reply
	started  []int // since the last check
	listed   []int

	wanted     map[int]time.Time // the earliest request not yet served
	active     map[int]bool
	failures   map[int]requeue.Failure
	nextResync time.Time
}

type reply struct {
	result requeue.Result
	err    error
}

var (
	someKey   = rapid.IntRange(0, 7)
	someDelay = rapid.Map(rapid.IntRange(1, 40), func(n int) time.Duration { return time.Duration(n) * time.Second })
)

func TestQueueAgainstAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := &queueMachine{workers: rapid.IntRange(1, 4).Draw(t, "workers"), inFlight: map[int]chan reply{}}
			cfg := requeue.Config[int]{
				Reconcile: m.reconcile, Resync: m.resync, Logger: testenv.Quiet,
				Workers: m.workers, ResyncPeriod: resyncPeriod, Timeout: -1,
			}
			if rapid.Bool().Draw(t, "hook") { // A hook changes how the clock is read.
				cfg.Hooks.Reconciled = func(requeue.Reconciliation[int]) {}
			}
			var err error
			if m.q, err = requeue.New(cfg); err != nil {
				t.Fatal(err)
			}
			m.Restart(t)
			t.Repeat(rapid.StateMachineActions(m))
		})
	})
}

func (m *queueMachine) reconcile(ctx context.Context, key int) (requeue.Result, error) {
	replies := make(chan reply)
	m.mu.Lock()
	m.inFlight[key], m.started = replies, append(m.started, key)
	m.mu.Unlock()
	select {
	case r := <-replies:
		return r.result, r.err
	case <-ctx.Done():
		return requeue.Result{After: time.Second}, nil
	}
}

func (m *queueMachine) resync(context.Context) ([]int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.listed, nil
}

func (m *queueMachine) want(key int, delay time.Duration) {
	due := time.Now().Add(delay)
	if earlier, ok := m.wanted[key]; m.run != nil && (!ok || due.Before(earlier)) {
		m.wanted[key] = due
	}
}

func (m *queueMachine) modelResync() {
	for _, key := range m.listed {
		m.want(key, 0)
	}
	maps.DeleteFunc(m.failures, func(key int, _ requeue.Failure) bool {
		_, wanted := m.wanted[key]
		return !wanted && !m.active[key]
	})
	m.nextResync = time.Now().Add(resyncPeriod)
}

func (m *queueMachine) Add(t *rapid.T) {
	key := someKey.Draw(t, "key")
	m.q.Add(key)
	m.want(key, 0)
}

func (m *queueMachine) AddAfter(t *rapid.T) {
	// Half a second keeps delays from ending at the instant of a resync, where
	// one run or two would both be right.
	key, delay := someKey.Draw(t, "key"), someDelay.Draw(t, "delay")-time.Second/2
	m.q.AddAfter(key, delay)
	m.want(key, delay)
}

func (m *queueMachine) List(t *rapid.T) {
	keys := rapid.SliceOfN(someKey, 0, 6).Draw(t, "keys")
	m.mu.Lock()
	defer m.mu.Unlock()
	m.listed = keys
}

func (m *queueMachine) Finish(t *rapid.T) {
	if len(m.active) == 0 {
		t.Skip()
	}
	key := rapid.SampledFrom(slices.Sorted(maps.Keys(m.active))).Draw(t, "key")
	delay := someDelay.Draw(t, "delay") - time.Second/2
	var r reply
	kind := rapid.SampledFrom([]string{"done", "again", "retry", "pending", "terminal"}).Draw(t, "kind")
	switch kind {
	case "again":
		r.result.After = delay
		m.want(key, delay)
	case "retry":
		r = reply{requeue.Result{After: 1}, pendingError(delay)}
		m.want(key, delay)
	case "pending":
		r.err = requeue.Pending(errBroken, delay)
		m.want(key, delay)
	case "terminal":
		r = reply{requeue.Result{After: 1}, requeue.Terminal(errBroken)}
	}
	if f := m.failures[key]; r.err == nil || kind == "pending" {
		delete(m.failures, key)
	} else {
		if f.Attempts == 0 {
			f.Since = time.Now()
		}
		m.failures[key] = requeue.Failure{Err: r.err, Attempts: f.Attempts + 1, Since: f.Since, Terminal: kind == "terminal"}
	}
	delete(m.active, key)
	m.mu.Lock()
	replies := m.inFlight[key]
	m.mu.Unlock()
	replies <- r
}

func (m *queueMachine) Wait(t *rapid.T) {
	for range someDelay.Draw(t, "delay") / time.Second {
		advance(time.Second / 2)
		m.Check(t)
		advance(time.Second / 2)
		if time.Now().Equal(m.nextResync) {
			m.modelResync()
		}
		m.Check(t)
	}
}

// Restart ends the run in progress, or else starts one.
func (m *queueMachine) Restart(t *rapid.T) {
	if m.run != nil && rapid.IntRange(0, 3).Draw(t, "rarely") < 3 {
		t.Skip()
	}
	m.wanted, m.active, m.failures = map[int]time.Time{}, map[int]bool{}, map[int]requeue.Failure{}
	if m.run == nil {
		m.run = testenv.Go(t, m.q.Run)
		m.modelResync()
		return
	}
	if err := m.run.Stop(); err != nil {
		t.Fatal(err)
	}
	m.run = nil
}

func (m *queueMachine) Check(t *rapid.T) {
	synctest.Wait()
	m.mu.Lock()
	started := m.started
	m.started = nil
	m.mu.Unlock()
	for _, key := range started {
		if due, ok := m.wanted[key]; !ok || due.After(time.Now()) || m.active[key] {
			t.Fatalf("key %d started; wanted %v, active %v", key, m.wanted, m.active)
		}
		delete(m.wanted, key)
		m.active[key] = true
	}

	want := requeue.Status{Running: m.run != nil, Active: len(m.active), Failing: len(m.failures)}
	for key, due := range m.wanted {
		switch {
		case m.active[key]:
		case due.After(time.Now()):
			want.Delayed++
		default:
			want.Ready++
		}
	}
	if want.Active > m.workers || want.Ready > 0 && want.Active < m.workers {
		t.Fatalf("%d workers for %+v", m.workers, want)
	}
	got := m.q.Status()
	got.Synced = time.Time{}
	if got != want || m.q.Len() != want.Ready+want.Delayed {
		t.Fatalf("status %+v, want %+v", got, want)
	}
	if got := m.q.Failures(); !maps.Equal(got, m.failures) {
		t.Fatalf("failures %v, want %v", got, m.failures)
	}
}
