package requeuetest

import (
	"cmp"
	"fmt"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// realTimeout limits a run in a bubble, whose own clock may stand still for ever.
var realTimeout = time.Minute

// inBubble calls body under synctest, on another goroutine, so that a bubble that hangs can be left behind.
func (r *run) inBubble(t *testing.T, body func(testing.TB)) {
	t.Helper()
	if currentBubble() != "" {
		t.Fatal("requeuetest: the test is in a synctest bubble already, so leave Config.Synctest off")
	}
	var bubble string
	done, failed, skipped := make(chan struct{}), true, false
	go func() {
		defer close(done)
		defer func() {
			// synctest panics if goroutines are left blocked, as a reconcile that did not return is.
			if recover() != nil {
				r.failure, failed = cmp.Or(r.failure, blockedIn(bubble)), false
			}
		}()
		synctest.Test(t, func(t *testing.T) {
			defer func() { skipped = t.Skipped() }()
			bubble = currentBubble()
			body(abandonable{t, &r.abandoned})
		})
		failed = false
	}()

	select {
	case <-done:
		if failed {
			t.FailNow()
		} else if skipped {
			t.SkipNow()
		}
	case <-time.After(realTimeout):
		r.abandoned.Store(true)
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

var bubbleName = regexp.MustCompile(`^goroutine .*(synctest bubble \d+)`)

// bubbleOf returns the bubble that a goroutine's stack names, if any. synctest has no other way to tell.
func bubbleOf(stack string) string {
	if match := bubbleName.FindStringSubmatch(stack); match != nil {
		return match[1]
	}
	return ""
}

func currentBubble() string { return bubbleOf(string(debug.Stack())) }

// blockedIn shows the first few goroutines that are left in a bubble.
func blockedIn(bubble string) error {
	all := make([]byte, 8<<20)
	stacks := slices.DeleteFunc(strings.Split(string(all[:runtime.Stack(all, true)]), "\n\n"), func(stack string) bool {
		return bubbleOf(stack) != bubble || strings.Contains(stack, "testing.testingSynctestTest(")
	})
	return fmt.Errorf("goroutines are blocked for ever, or outlived the run; stop them with t.Context or t.Cleanup\n%s",
		strings.Join(stacks[:min(len(stacks), 5)], "\n\n"))
}
