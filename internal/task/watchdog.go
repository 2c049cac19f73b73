package task

import (
	"sync"
	"time"
)

// pauseGrace is the last part of a limit, which is timed by itself. After a pause
// of the whole process every timer is due, though no call has had a chance to return.
const pauseGrace = time.Second

// A Watchdog reports calls that have no context to end them, such as hooks, if they
// do not return.
type Watchdog struct {
	Limit time.Duration // negative for none
	Stuck func(error)   // receives an ErrStuck, on a goroutine of its own
}

// Call calls f on the caller's goroutine. The name appears in the report.
func (w Watchdog) Call(name string, f func()) {
	if w.Limit < 0 {
		f()
		return
	}
	var (
		goroutine = Goroutine()
		grace     = max(min(pauseGrace, w.Limit/2), 1) // Positive: see package alarm.
		mu        sync.Mutex
		timer     *time.Timer // nil once f has returned
	)
	report := func() { w.Stuck(Stuck(goroutine, "%s has not returned after %v", name, w.Limit)) }
	mu.Lock()
	timer = time.AfterFunc(max(w.Limit-grace, 1), func() {
		mu.Lock()
		defer mu.Unlock()
		if timer != nil {
			timer = time.AfterFunc(grace, report)
		}
	})
	mu.Unlock()
	defer func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		timer = nil
	}()
	f()
}
