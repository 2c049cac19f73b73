package requeue

import (
	"errors"
	"fmt"
	"time"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/task"
)

const (
	minStuckCheck = time.Second // keeps a tiny Timeout from making an idle queue spin
	maxReports    = 4           // each takes a dump of every goroutine
)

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
	timeout, grace := r.cfg.Timeout, r.cfg.StopTimeout
	if timeout < 0 || grace < 0 {
		return alarm.Never
	}
	now := r.now()
	next := now.add(max(timeout, minStuckCheck))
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
	if r.stuck != nil {
		return r.stuck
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

	what := "a worker"
	if busy {
		what = fmt.Sprintf("the reconcile of %q", fmt.Sprint(key))
	} else if w == r.workers[0] {
		what = "Resync"
	}
	return task.Stuck(w.goroutine.Load(), "%s is still running %v after it %s", what, waited, event)
}
