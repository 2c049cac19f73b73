package requeue

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/task"
	"github.com/keelson/keelson/internal/termcheck"
)

const (
	batchSize  = 256 // keys moved per hold of the lock, so that adds never wait long
	trimPeriod = 10 * time.Second

	maxLockTries = 16
	lockPause    = 50 * time.Microsecond // the longest between two of those
	maxYields    = 16                    // in one pause
)

// A run is one call of Run. Nothing outlives it, which is how the queue empties.
type run[K comparable] struct {
	cfg     *Config[K]
	ctx     context.Context
	cancel  context.CancelCauseFunc
	term    termcheck.Term // nil outside leadership
	shards  *sharding[K]   // nil outside a group
	scope   *task.Scope
	start   time.Time
	workers []*worker[K] // all that call the user's code; the last cfg.Workers reconcile

	resync, extra *lister[K] // extra may be nil
	adapter       adapter[K]
	firstSync     chan struct{} // closed when Resync has succeeded
	drained       atomic.Bool

	_ [64]byte // Every reconcile reads the above, so keep it off the lock's cache line.

	mu      sync.Mutex
	backlog *backlog[K] // nil once the run has ended
	synced  time.Time
	failure error     // what Run is to return
	work    sync.Cond // idle workers wait here
	idle    int
	waking  bool // an idle worker has been signalled, and has yet to wake
	alarm   *alarm.Alarm
	alarmAt instant
}

func newRun[K comparable](ctx context.Context, cfg *Config[K]) *run[K] {
	r := &run[K]{
		cfg: cfg, term: termcheck.From(ctx), shards: newSharding[K](ctx), start: time.Now(), backlog: newBacklog(cfg),
		alarm: alarm.New(alarm.Never), alarmAt: never, firstSync: make(chan struct{}),
	}
	r.work.L = &r.mu
	ctx, r.scope = task.EnterLayer(ctx, r.describeUnfinished, func() bool { return r.drained.Load() && cfg.StopTimeout >= 0 })
	r.ctx, r.cancel = context.WithCancelCause(ctx)
	r.resync = &lister[K]{worker: r.newWorker("Resync"), list: cfg.Resync}
	if cfg.ExtraResync != nil {
		r.extra = &lister[K]{worker: r.newWorker("ExtraResync"), list: cfg.ExtraResync}
	}
	r.adapter.worker = r.newWorker("the check of the caches")
	for range cfg.Workers {
		r.newWorker("a worker")
	}
	return r
}

// serve lasts as long as the run.
func (r *run[K]) serve(start Start) error {
	hide := termcheck.ShowWait(r.ctx, r.waiting)
	go r.resyncLoop(start)
	if r.extra != nil {
		go r.extraResyncLoop()
	}
	for _, w := range r.workers[len(r.workers)-r.cfg.Workers:] {
		go r.workLoop(w)
	}
	var following sync.WaitGroup
	if r.shards != nil {
		following.Go(r.followSlots)
	}
	r.runTimers()
	following.Wait()
	hide()

	ended := time.Now()
	dropped := r.close()
	err := r.drain()
	r.drained.Store(!errors.Is(err, ErrStuck))
	if stuck := r.callStopped(Stop{Dropped: dropped, Drain: time.Since(ended)}); stuck != nil {
		err = errors.Join(err, stuck)
	}
	r.scope.Leave(err)
	return err
}

// callStopped calls the Stopped hook. Its error is nil or matches ErrStuck.
func (r *run[K]) callStopped(stop Stop) error {
	hook := r.cfg.Hooks.Stopped
	if hook == nil {
		return nil
	}
	result := make(chan error, 2)
	go func() {
		defer func() { result <- nil }()
		task.Watchdog{Limit: r.cfg.StopTimeout, Stuck: func(err error) { result <- err }}.Call("the Stopped hook", func() { hook(stop) })
	}()
	return <-result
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
			r.backlog.trim(r.now())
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
	dropped := r.backlog.ready + r.delayed()
	r.backlog = nil
	r.alarm.Stop()
	r.work.Broadcast()
	return dropped
}

// endIfStuck ends the run if err reports stuck work.
func (r *run[K]) endIfStuck(err error) {
	if errors.Is(err, ErrStuck) {
		r.end(err)
	}
}

// end ends the run, which returns err. Of several errors, the first report of stuck work wins.
func (r *run[K]) end(err error) {
	r.mu.Lock()
	if !errors.Is(r.failure, ErrStuck) {
		r.failure = err
	}
	r.mu.Unlock()
	r.cancel(err)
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
	if hash, ours := r.admit(key); ours && r.lock() {
		r.backlog.add(r.backlog.table.getOrCreate(key, hash), due, now)
		r.unlock()
	}
}

// lock takes the lock, unless the run has ended.
func (r *run[K]) lock() bool {
	r.mu.Lock()
	return r.stillOpen()
}

// lockYielding is lock for a worker. If that spun, the backlog would move between processors
// with every key, which is slow where they share no cache. Yielding first lets the holder get
// through many.
func (r *run[K]) lockYielding() bool {
	for range maxLockTries {
		if r.mu.TryLock() {
			return r.stillOpen()
		}
		// On a busy machine one yield takes long enough, and in simulated time none takes any.
		until := r.now().add(lockPause)
		for n := 0; n < maxYields && r.now() < until; n++ {
			runtime.Gosched()
		}
	}
	return r.lock()
}

// stillOpen gives up the lock if the run has ended.
func (r *run[K]) stillOpen() bool {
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
