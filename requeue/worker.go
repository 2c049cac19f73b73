package requeue

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/backoff"
	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/task"
)

// A worker makes one call at a time into the user's code.
type worker[K comparable] struct {
	name      string
	done      chan struct{}
	ctx       context.Context // the run's, but its own, so that workers' timeouts share no lock
	cancel    context.CancelFunc
	goroutine atomic.Uint64
	deadline  atomic.Int64           // the instant at which its call times out; 0 if none will
	callback  atomic.Pointer[string] // names the hook or logger that it is calling, if any
	watch     workerWatch            // belongs to the goroutine of Run

	job     job[K] // changed only by the worker, under the run's lock
	outcome outcome
	started instant
	calling bool
}

func (r *run[K]) newWorker(name string) *worker[K] {
	w := &worker[K]{name: name, done: make(chan struct{})}
	w.ctx, w.cancel = context.WithCancel(r.ctx)
	r.workers = append(r.workers, w)
	return w
}

func (w *worker[K]) stop() {
	w.cancel()
	close(w.done)
}

func (r *run[K]) workLoop(w *worker[K]) {
	w.goroutine.Store(task.Goroutine())
	finished := false
	defer func() {
		if finished {
			w.stop()
		} else { // runtime.Goexit cannot be recovered, so another goroutine carries on.
			go r.workLoop(w)
		}
	}()

	if w.calling {
		r.handleResult(w, Result{}, task.ErrGoexit)
	}
	w.endCall()
	for r.next(w) {
		if w.job.stale {
			r.logStale(w)
		}
		if !r.live() {
			break
		}
		if r.shards == nil {
			r.reconcile(w.ctx, w)
		} else {
			r.reconcileInSlot(w)
		}
	}
	finished = true
}

// reconcile does a worker's job.
func (r *run[K]) reconcile(ctx context.Context, w *worker[K]) {
	var result Result
	w.calling, w.started = true, r.stamp()
	err := r.call(ctx, w, r.cfg.Timeout, func(ctx context.Context) (err error) {
		result, err = r.cfg.Reconcile(ctx, w.job.entry.key)
		return err
	})
	r.handleResult(w, result, err)
	w.endCall()
}

// next hands back the worker's last job and waits for another, taking the lock
// once for both. It returns false when the run has ended.
func (r *run[K]) next(w *worker[K]) bool {
	if r.ctx.Err() != nil || !r.lockYielding() {
		return false
	}
	if w.job.entry != nil {
		if r.movedAway(w) {
			r.backlog.abandon(w.job.entry)
		} else {
			r.backlog.finish(&w.job, &w.outcome, r.now)
		}
		w.job.entry, w.outcome.err = nil, nil
	}
	for !r.hasWork() || !r.backlog.take(&w.job, r.now) {
		if r.hasWork() {
			continue
		}
		r.setAlarm()
		r.idle++
		r.work.Wait()
		r.idle--
		r.waking = false
		if r.backlog == nil {
			r.mu.Unlock()
			return false
		}
	}
	r.unlock()
	return true
}

// call calls f, and turns a panic or a timeout into an error. It leaves the
// worker's deadline set for the watchdog.
func (r *run[K]) call(parent context.Context, w *worker[K], timeout time.Duration, f func(context.Context) error) (err error) {
	defer func() {
		if recovered := recover(); recovered != nil {
			err = task.Panicked(recovered)
		}
	}()
	if timeout < 0 {
		return task.CheckError(f(parent))
	}

	deadline := r.now().add(timeout)
	w.deadline.Store(int64(deadline))
	ctx := &callContext{parent: parent, start: &r.start, deadline: deadline}
	var returned instant // stays zero after a panic
	defer func() { ctx.finish(returned) }()
	err = task.CheckError(f(ctx))
	if returned = r.now(); returned < deadline || parent.Err() != nil {
		return err
	}
	// A call that was cut short may not have done its work, whatever it says.
	timedOut := fmt.Errorf("timed out after %v: %w", timeout, context.DeadlineExceeded)
	if err == nil || err == context.DeadlineExceeded { //nolint:errorlint // A wrapped one has more to tell.
		return timedOut
	}
	return fmt.Errorf("%w: %w", timedOut, err)
}

// handleResult decides what becomes of the key, and tells the log and the hook.
func (r *run[K]) handleResult(w *worker[K], result Result, err error) {
	w.calling, w.outcome = false, outcome{err: err, again: never}
	ended := r.stamp()
	var retry time.Duration
	pending := err != nil && errclass.IsPending(err)
	switch {
	case pending:
		r.beginCallback(w, &logger)
		retry, _ = errclass.RetryAfter(err)
		w.outcome = outcome{again: r.now().add(retry)}
		r.cfg.Logger.DebugContext(r.ctx, "still pending", "key", w.job.entry.key, "retry", retry, "reason", err)
	case err != nil:
		r.beginCallback(w, &logger)
		retry = r.fail(w, err)
	case result.After > 0:
		w.outcome.again = r.now().add(result.After)
	}
	if hook := r.cfg.Hooks.Reconciled; hook != nil {
		r.beginCallback(w, &reconciledHook)
		hook(Reconciliation[K]{
			Key: w.job.entry.key, Err: err, RetryAfter: retry, Pending: pending,
			Waited: time.Duration(w.started - w.job.ready), Duration: time.Duration(ended - w.started),
		})
	}
}

// fail schedules the retry of a failed job, and returns the wait if there is one.
func (r *run[K]) fail(w *worker[K], err error) time.Duration {
	r.endIfStuck(err)
	key, attempts, log := w.job.entry.key, int(w.job.attempts)+1, r.cfg.Logger
	if !r.live() || r.movedAway(w) {
		task.LogDropped(log, err, slog.Any("key", key))
		w.outcome.err = nil // The next term, or the slot's next member, starts afresh.
		return 0
	}
	if errclass.IsTerminal(err) {
		w.outcome.terminal = true
		log.ErrorContext(r.ctx, "reconcile failed, and is not retried until the next add or resync", "key", key, "err", err)
		return 0
	}
	retry, level := r.retryDelay(err, attempts)
	w.outcome.again = r.now().add(retry)
	log.Log(r.ctx, level, "reconcile failed, and will be retried", "key", key, "attempts", attempts, "retry", retry, "err", err)
	return retry
}

// retryDelay also returns the level at which to log err. An error that names its own
// delay is an expected one, as when something is still pending.
func (r *run[K]) retryDelay(err error, attempts int) (time.Duration, slog.Level) {
	asked, ok := errclass.RetryAfter(err)
	if ok && !errclass.HasPlainSibling(err) {
		return asked, slog.LevelInfo
	}
	delay := backoff.Delay(attempts, r.cfg.MinBackoff, r.cfg.MaxBackoff)
	if ok {
		delay = min(delay, asked)
	}
	return delay, slog.LevelWarn
}
