package requeue

import (
	"errors"
	"fmt"
	"time"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/task"
)

const (
	minStuckCheck = time.Second     // keeps a tiny Timeout from making an idle queue spin
	maxStuckCheck = 5 * time.Second // how late a hook that blocks may be noticed
	maxReports    = 4               // each takes a dump of every goroutine
)

// The callbacks that have no context to end them.
var (
	startedHook    = "the Started hook"
	resyncedHook   = "the Resynced hook"
	reconciledHook = "the Reconciled hook"
	logger         = "the Logger"
)

// beginCallback shows the watchdog a call that is due to return at once.
func (r *run[K]) beginCallback(w *worker[K], name *string) {
	w.callback.Store(name)
	w.deadline.Store(int64(max(r.now(), 1)))
}

// endCall tells the watchdog that the worker has left the user's code.
func (w *worker[K]) endCall() {
	if w.deadline.Load() != 0 {
		w.deadline.Store(0)
	}
	if w.callback.Load() != nil {
		w.callback.Store(nil)
	}
}

// A workerWatch is what the watchdog knows of one worker.
type workerWatch struct {
	overdue instant // the deadline that it was seen to have passed
	noticed instant // and when
	stuck   bool
}

// checkStuck ends the run if a call has outlived its timeout by StopTimeout, and
// returns when to look again.
//
// StopTimeout counts from when the timeout is noticed. After a pause of the
// whole process, a call has had no chance to return, so it is not stuck.
func (r *run[K]) checkStuck() time.Duration {
	period, grace := min(maxStuckCheck, r.cfg.StopTimeout), r.cfg.StopTimeout
	if grace < 0 {
		return alarm.Never
	}
	if r.cfg.Timeout > 0 {
		period = min(period, r.cfg.Timeout)
	}
	now := r.now()
	next := now.add(max(period, minStuckCheck))
	for _, w := range r.workers {
		deadline := instant(w.deadline.Load())
		if deadline == 0 {
			continue
		}
		if deadline > now {
			next = min(next, deadline)
			continue
		}
		if w.watch.overdue != deadline {
			w.watch = workerWatch{overdue: deadline, noticed: now}
		}
		if limit := w.watch.noticed.add(grace); limit > now {
			next = min(next, limit)
			continue
		}
		w.watch.stuck = true
		r.endIfStuck(r.describe(w, grace, "timed out"))
		break
	}
	return time.Duration(next - now)
}

// drain waits for the workers of a run that has ended.
func (r *run[K]) drain() error {
	r.adapter.once.Do(r.adapter.stop)
	var report error
	limit := alarm.Limit(r.cfg.StopTimeout)
	defer limit.Stop()
wait:
	for _, w := range r.workers {
		if w.watch.stuck {
			continue
		}
		select {
		case <-w.done:
		case <-limit.C:
			report = r.scope.Report(r.cfg.StopTimeout)
			break wait
		}
	}

	if report == nil {
		report = r.scope.Abandoned() // A reconcile may have swallowed it.
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if report == nil || errors.Is(r.failure, ErrStuck) {
		return r.failure
	}
	return report
}

// describeUnfinished reports the workers that have not stopped, if there are any.
func (r *run[K]) describeUnfinished(waited time.Duration) error {
	var reports []error
	unfinished := 0
	for _, w := range r.workers {
		select {
		case <-w.done:
		default:
			if unfinished++; unfinished <= maxReports {
				reports = append(reports, r.describe(w, waited, "was cancelled"))
			}
		}
	}
	if unfinished > maxReports {
		reports = append(reports, fmt.Errorf("%w: %d more calls", ErrStuck, unfinished-maxReports))
	}
	return errors.Join(reports...)
}

func (r *run[K]) describe(w *worker[K], waited time.Duration, event string) error {
	var key K
	r.mu.Lock()
	busy := w.job.entry != nil
	if busy {
		key = w.job.entry.key
	}
	r.mu.Unlock()

	what := w.name
	if busy {
		what = fmt.Sprintf("the reconcile of %q", fmt.Sprint(key))
	}
	if callback := w.callback.Load(); callback != nil {
		return task.Stuck(w.goroutine.Load(), "%s, called for %s, has not returned after %v", *callback, what, waited)
	}
	return task.Stuck(w.goroutine.Load(), "%s is still running %v after it %s", what, waited, event)
}
