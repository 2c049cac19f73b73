package requeue

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/queuerun"
	"github.com/keelson/keelson/internal/slots"
	"github.com/keelson/keelson/internal/task"
	"github.com/keelson/keelson/internal/termcheck"
)

// A lister calls Resync or ExtraResync, for one run.
type lister[K comparable] struct {
	*worker[K]
	list func(context.Context) ([]K, error)

	// These belong to its loop.
	gain  uint64    // under a group, the latest whose slots it has listed
	tried uint64    // and the latest that it has tried to
	due   time.Time // when it is next to list every key; zero for at once

	// Guarded by the run's lock.
	err    error // of the latest call
	listed int   // backlog.resyncs as the latest successful call began
}

func (r *run[K]) resyncLoop(start Start) {
	l := r.resync
	defer l.stop()
	if hook := r.cfg.Hooks.Started; hook != nil {
		l.goroutine.Store(task.Goroutine())
		r.beginCallback(l.worker, &startedHook)
		hook(start)
		l.endCall()
	}
	r.listPeriodically(l)
}

func (r *run[K]) extraResyncLoop() {
	defer r.extra.stop()
	select {
	case <-r.firstSync: // It may read the caches that Resync waits for.
		r.listPeriodically(r.extra)
	case <-r.ctx.Done():
	}
}

func (r *run[K]) listPeriodically(l *lister[K]) {
	for failures := 0; r.live(); {
		// A goroutine of its own, in case the user's code calls runtime.Goexit.
		err, done := task.ErrGoexit, make(chan struct{})
		go func() {
			defer close(done)
			l.goroutine.Store(task.Goroutine())
			err = r.listOnce(l)
		}()
		<-done
		l.goroutine.Store(task.Goroutine())
		l.endCall()

		r.endIfStuck(err)
		switch {
		case !r.live():
			task.LogDropped(r.cfg.Logger, err, slog.String("from", l.name))
			return
		case err != nil:
			failures++
			r.backOff(l, err, failures)
		case r.cfg.ResyncPeriod < 0 && r.shards == nil:
			return
		default:
			failures = 0
			r.awaitNextList(l)
		}
	}
}

// awaitNextList waits for the period, or until slots have been gained.
func (r *run[K]) awaitNextList(l *lister[K]) {
	if l.due.IsZero() {
		period := r.cfg.ResyncPeriod
		if period < 0 {
			period = alarm.Never
		}
		l.due = time.Now().Add(period)
	}
	due := alarm.New(time.Until(l.due))
	defer due.Stop()
	if !r.awaitGain(l, due.C) || !time.Now().Before(l.due) {
		l.due = time.Time{}
	}
}

// backOff waits after a failed list. If the queue has yet to start, and StartTimeout is
// up before the next attempt is due, it steps down at that time. A gain of slots cuts the wait short.
func (r *run[K]) backOff(l *lister[K], err error, failures int) {
	r.mu.Lock()
	l.err = err
	r.shards.noteBehind()
	starting, since := r.synced.IsZero(), r.start
	if !starting && l == r.resync && r.errBehind() != nil {
		starting, since = true, r.shards.behindSince
	}
	r.mu.Unlock()

	wait, level := r.retryDelay(err, failures)
	r.beginCallback(l.worker, &logger)
	r.cfg.Logger.Log(r.ctx, level, "resync failed, and will be retried", "from", l.name, "attempts", failures, "retry", wait, "err", err)
	l.endCall()

	left := max(r.cfg.StartTimeout-time.Since(since), 0)
	//mutant:false A leader whose queue cannot start steps down.
	if starting && r.cfg.StartTimeout > 0 && left <= wait {
		// An adapter that is waiting has the same limit, and knows better what to do.
		if wait -= left; alarm.Sleep(r.ctx, left) && r.adapter.waiting() == nil {
			termcheck.StepDown(r.ctx, fmt.Errorf("the queue has not started within %v: %w", r.cfg.StartTimeout, r.waiting()))
		}
	}
	due := alarm.New(wait)
	defer due.Stop()
	r.awaitGain(l, due.C)
}

// listOnce calls the lister's function, and queues what it lists.
func (r *run[K]) listOnce(l *lister[K]) error {
	if !r.lock() {
		return nil
	}
	r.backlog.resyncs++
	number := r.backlog.resyncs
	r.mu.Unlock()

	gain, wanted := r.slotsToList(l)
	l.tried = gain
	var keys []K
	started := time.Now()
	err := r.call(l.ctx, l.worker, r.cfg.resyncTimeout(), func(ctx context.Context) (err error) {
		keys, err = l.list(queuerun.With(ctx, r))
		return err
	})
	took := time.Since(started)
	//mutant:true Workers wait for a successful Resync.
	if err == nil {
		r.enqueueListed(keys, wanted)
		l.gain = gain
		r.recordListed(l, number)
	}
	if hook := r.cfg.Hooks.Resynced; hook != nil {
		r.beginCallback(l.worker, &resyncedHook)
		hook(Resync{Keys: len(keys), Duration: took, Err: err})
	}
	return err
}

// enqueueListed queues those keys of a successful resync that are in the wanted slots.
func (r *run[K]) enqueueListed(keys []K, wanted slots.Set) {
	var hashes [batchSize]uint32
	var ours [batchSize]bool
	first := true
	for batch := range slices.Chunk(keys, batchSize) {
		for i, key := range batch {
			hashes[i], ours[i] = r.admit(key)
		}
		now := r.stamp()
		if !r.lock() {
			return
		}
		if first {
			r.backlog.generation++
			first = false
		}
		for i, key := range batch {
			if ours[i] && wanted.Has(slotOf(hashes[i])) {
				r.backlog.list(r.backlog.table.getOrCreate(key, hashes[i]), now)
			}
		}
		r.unlock()
	}
}

// recordListed notes a successful list. The first lets the workers start.
func (r *run[K]) recordListed(l *lister[K], number int) {
	if !r.lock() {
		return
	}
	defer r.unlock()
	if l.err = nil; l.due.IsZero() { // It has listed every key.
		if l.listed = number; r.extra != nil {
			number = min(r.resync.listed, r.extra.listed)
		}
		r.backlog.forgetUnlisted(number)
	}
	if l == r.extra {
		return
	}
	if r.shards != nil {
		r.startSlots(l.gain)
	}
	if r.synced.IsZero() {
		close(r.firstSync)
	}
	r.synced = time.Now()
}
