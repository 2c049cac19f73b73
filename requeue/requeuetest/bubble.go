package requeuetest

import (
	"cmp"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

// realTimeout limits a run in a bubble, whose own clock may stand still for ever.
var realTimeout = time.Minute

// inBubble calls body under synctest, on another goroutine, so that a bubble that hangs can be left behind.
func (r *run) inBubble(t *testing.T, body func(testing.TB)) {
	t.Helper()
	done, failed := make(chan struct{}), true
	go func() {
		defer close(done)
		defer func() {
			// synctest panics if goroutines are left blocked, as a reconcile that did not return is.
			if deadlock := recover(); deadlock != nil {
				r.failure, failed = cmp.Or(r.failure, fmt.Errorf("goroutines outlived the run: %v", deadlock)), false
			}
		}()
		synctest.Test(t, func(t *testing.T) { body(t) })
		failed = false
	}()

	select {
	case <-done:
		if failed {
			t.FailNow()
		}
	case <-time.After(realTimeout):
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.current != nil {
			r.tellReconcile(r.count, r.current, false)
		}
		t.Fatalf("%v: it is not done after %v of real time\n"+
			"simulated time stands still while a goroutine spins, or waits for a mutex or a socket\n%v\nto replay: %s",
			r.plan, realTimeout, &r.story, replayCommand(t.Name()))
	}
}
