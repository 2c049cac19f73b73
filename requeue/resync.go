package requeue

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/task"
)

func (r *run[K]) resyncLoop(w *worker[K], start Start) {
	defer close(w.done)
	defer w.cancel()
	if hook := r.cfg.Hooks.Started; hook != nil {
		w.goroutine.Store(task.Goroutine())
		hook(start)
	}
	for failures := 0; r.live(); {
		// A goroutine of its own, in case the user's code calls runtime.Goexit.
		err, done := task.ErrGoexit, make(chan struct{})
		go func() {
			defer close(done)
			w.goroutine.Store(task.Goroutine())
			err = r.resync(w)
		}()
		<-done
		w.deadline.Store(0)

		r.endIfStuck(err)
		wait := r.cfg.ResyncPeriod
		switch {
		case !r.live():
			task.LogDropped(r.cfg.Logger, err, slog.String("from", "Resync"))
			return
		case err != nil:
			failures++
			r.mu.Lock()
			r.resyncErr = err
			r.mu.Unlock()
			var level slog.Level
			wait, level = r.retryDelay(err, failures)
			r.cfg.Logger.Log(r.ctx, level, "resync failed, and will be retried", "attempts", failures, "retry", wait, "err", err)
		case wait < 0:
			return
		default:
			failures = 0
		}
		alarm.Sleep(r.ctx, wait)
	}
}

// resync calls Resync once, and queues what it lists.
func (r *run[K]) resync(w *worker[K]) error {
	if !r.lock() {
		return nil
	}
	r.backlog.resyncs++
	r.mu.Unlock()

	var keys []K
	started := time.Now()
	err := r.call(w, r.cfg.resyncTimeout(), func(ctx context.Context) (err error) {
		keys, err = r.cfg.Resync(ctx)
		return err
	})
	took := time.Since(started)
	//mutant:true Workers wait for a successful Resync.
	if err == nil {
		r.enqueueListed(keys)
	}
	if hook := r.cfg.Hooks.Resynced; hook != nil {
		hook(Resync{Keys: len(keys), Duration: took, Err: err})
	}
	return err
}

// enqueueListed queues the keys of a successful resync.
func (r *run[K]) enqueueListed(keys []K) {
	var hashes [batchSize]uint32
	for batch := range slices.Chunk(keys, batchSize) {
		for i, key := range batch {
			hashes[i] = hashOf(key)
		}
		now := r.stamp()
		if !r.lock() {
			return
		}
		for i, key := range batch {
			r.backlog.request(r.backlog.table.getOrCreate(key, hashes[i]), resyncLane, now, now)
		}
		r.unlock()
	}
	if r.lock() {
		r.backlog.forgetUnlisted()
		r.synced, r.resyncErr = time.Now(), nil
		r.unlock()
	}
}
