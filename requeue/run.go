package requeue

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/task"
	"github.com/keelson/keelson/internal/termcheck"
)

const (
	batchSize  = 256 // keys moved per hold of the lock, so that adds never wait long
	trimPeriod = 10 * time.Second
)

// A run is one call of Run. Nothing outlives it, which is how the queue empties.
type run[K comparable] struct {
	cfg     *Config[K]
	ctx     context.Context
	cancel  context.CancelCauseFunc
	term    termcheck.Term // nil outside leadership
	scope   *task.Scope
	start   time.Time
	workers []*worker[K] // the first calls Resync

	_ [64]byte // Every reconcile reads the above, so keep it off the lock's cache line.

	mu        sync.Mutex
	backlog   *backlog[K] // nil once the run has ended
	synced    time.Time
	resyncErr error
	stuck     error
	work      sync.Cond // idle workers wait here
	idle      int
	waking    bool // an idle worker has been signalled, and has yet to wake
	alarm     *alarm.Alarm
	alarmAt   instant
}

func newRun[K comparable](ctx context.Context, cfg *Config[K]) *run[K] {
	r := &run[K]{
		cfg: cfg, term: termcheck.From(ctx), start: time.Now(), backlog: newBacklog[K](),
		alarm: alarm.New(alarm.Never), alarmAt: never,
	}
	r.work.L = &r.mu
	for range 1 + cfg.Workers {
		r.workers = append(r.workers, &worker[K]{done: make(chan struct{})})
	}
	ctx, r.scope = task.Enter(ctx, r.describeUnfinished)
	r.ctx, r.cancel = context.WithCancelCause(ctx)
	for _, w := range r.workers {
		w.ctx, w.cancel = context.WithCancel(r.ctx)
	}
	return r
}

// serve lasts as long as the run. Its error is nil or matches ErrStuck.
func (r *run[K]) serve(start Start) error {
	go r.resyncLoop(r.workers[0], start)
	for _, w := range r.workers[1:] {
		go r.workLoop(w)
	}
	r.runTimers()

	ended := time.Now()
	dropped := r.close()
	err := r.drain()
	r.scope.Leave(err)
	if hook := r.cfg.Hooks.Stopped; hook != nil {
		hook(Stop{Dropped: dropped, Drain: time.Since(ended)})
	}
	return err
}

// runTimers serves the run's timers until it ends. It calls nothing of the
// user's, so nothing can hold it up.
func (r *run[K]) runTimers() {
	trim := alarm.New(trimPeriod)
	defer trim.Stop()
	watchdog := alarm.New(r.checkStuck())
	defer watchdog.Stop()
	for {
		select {
		case <-r.ctx.Done():
			return
		case <-r.alarm.C:
			r.mu.Lock()
			r.alarmAt = never
			r.backlog.promoteDue(r.now(), batchSize)
			r.unlock()
		case <-trim.C:
			r.mu.Lock()
			r.backlog.trim()
			r.mu.Unlock()
			trim.Set(trimPeriod)
		case <-watchdog.C:
			watchdog.Set(r.checkStuck())
		}
	}
}

// close lets go of every key at once, and returns how many were waiting.
func (r *run[K]) close() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	dropped := r.backlog.ready + len(r.backlog.delayed)
	r.backlog = nil
	r.alarm.Stop()
	r.work.Broadcast()
	return dropped
}

// endIfStuck ends the run if err reports stuck work.
func (r *run[K]) endIfStuck(err error) {
	if !errors.Is(err, ErrStuck) {
		return
	}
	r.mu.Lock()
	if r.stuck == nil {
		r.stuck = err
	}
	r.mu.Unlock()
	r.cancel(ErrStuck)
}

// live reports whether new work may start.
func (r *run[K]) live() bool {
	//mutant:false The term's clock is read before every reconcile.
	if r.term != nil {
		if err := r.term.Check(); err != nil {
			r.cancel(err) // Too late to change the cause, unless ctx is detached from its term.
		}
	}
	return r.ctx.Err() == nil
}

func (r *run[K]) now() instant { return instant(time.Since(r.start)) }

// stamp is now if a hook is going to report it. Otherwise it is the run's start,
// which is as good for "at once" and costs nothing.
func (r *run[K]) stamp() instant {
	if r.cfg.Hooks.Reconciled == nil {
		return 0
	}
	return r.now()
}

func (r *run[K]) add(key K, delay time.Duration) {
	var due, now instant
	if delay > 0 {
		now = r.now()
		due = now.add(delay)
	} else {
		now = r.stamp()
		due = now
	}
	hash := hashOf(key)
	if r.lock() {
		r.backlog.request(r.backlog.table.getOrCreate(key, hash), addLane, due, now)
		r.unlock()
	}
}

// lock takes the lock, unless the run has ended.
func (r *run[K]) lock() bool {
	r.mu.Lock()
	if r.backlog == nil {
		r.mu.Unlock()
		return false
	}
	return true
}

// unlock follows a change to the backlog. It sets the alarm, and wakes one
// worker if there is work: that one wakes the next, so a burst does not wake them all at once.
func (r *run[K]) unlock() {
	r.setAlarm()
	wake := r.idle > 0 && !r.waking && r.hasWork()
	r.waking = r.waking || wake
	r.mu.Unlock()
	if wake {
		r.work.Signal()
	}
}

func (r *run[K]) hasWork() bool { return r.backlog.ready > 0 && !r.synced.IsZero() }

func (r *run[K]) setAlarm() {
	if due := r.backlog.nextDue(); due < r.alarmAt {
		r.alarmAt = due
		r.alarm.Set(time.Duration(due - r.now()))
	}
}
