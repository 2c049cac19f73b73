package requeuetest_test

import (
	"context"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/requeue/requeuetest"
)

// inChild runs the calling test in another process, in which it calls body, since a bubble needs a
// real test to fail. Here it expects that process to say all that is wanted, and not to panic.
func inChild(t *testing.T, body func(), want ...string) {
	t.Helper()
	if os.Getenv("REQUEUETEST_CHILD") != "" {
		body()
		return
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run", t.Name()+"/(write_1_refused|abandoned)")
	cmd.Env = append(os.Environ(), "REQUEUETEST_CHILD=1")
	output, _ := cmd.CombinedOutput() // It is meant to fail.
	if says(t, string(output), want...); strings.Contains(string(output), "panic:") || strings.Contains(string(output), "DATA RACE") {
		t.Error(string(output))
	}
}

// bubbled is a reconciler that converges, with a change to its world.
func bubbled(change func(testing.TB, *requeuetest.World)) requeuetest.Config {
	cfg := on(1, func(ctx context.Context, s *store) error { return s.ensure(ctx, "/a") })
	return requeuetest.Config{Synctest: true, Setup: func(t testing.TB, wrap requeuetest.Wrapper) requeuetest.World {
		w := cfg.Setup(t, wrap)
		change(t, &w)
		return w
	}}
}

func afterAnError(do func()) func(testing.TB, *requeuetest.World) {
	return func(_ testing.TB, w *requeuetest.World) {
		reconcile := w.Reconcile
		w.Reconcile = func(ctx context.Context) error {
			err := reconcile(ctx)
			if err != nil {
				do()
			}
			return err
		}
	}
}

func leak() { time.Sleep(24 * time.Hour) }

func blockedCheck(context.Context) error { select {} }

func TestEachWayThatABubbleEndsBadlyHasAMessage(t *testing.T) {
	var mu sync.Mutex
	mu.Lock() // For good: a run that woke as the child exits would race with package testing.
	for name, c := range map[string]struct {
		change func(testing.TB, *requeuetest.World)
		want   []string
	}{
		"blocked": {afterAnError(func() { select {} }), []string{"Reconcile is still running", "<- refused", "did not return", "to replay"}},
		"locked":  {afterAnError(mu.Lock), []string{"waits for a mutex", "<- refused", "did not return", "to replay"}},
		"leak":    {func(testing.TB, *requeuetest.World) { go leak() }, []string{"outlived the run", "requeuetest_test.leak("}},
		"check":   {func(_ testing.TB, w *requeuetest.World) { w.Check = blockedCheck }, []string{"blocked for ever", "requeuetest_test.blockedCheck("}},
		"fatal":   {func(t testing.TB, _ *requeuetest.World) { t.Fatalf("no %s", "mock") }, []string{"bubble_test.go", "no mock", "--- FAIL"}},
		"error":   {func(t testing.TB, _ *requeuetest.World) { t.Error("no mock") }, []string{"bubble_test.go", "no mock", "--- FAIL"}},
		"skip":    {func(t testing.TB, _ *requeuetest.World) { t.Skip("no mock") }, []string{"no mock", "--- SKIP"}},
	} {
		t.Run(name, func(t *testing.T) {
			inChild(t, func() {
				if name == "locked" {
					*requeuetest.RealTimeout = 3 * time.Second
				}
				requeuetest.Sweep(t, bubbled(c.change))
			}, c.want...)
		})
	}
}

func TestABubbleInABubbleIsRefused(t *testing.T) {
	inChild(t, func() {
		synctest.Test(t, func(t *testing.T) { requeuetest.Sweep(t, bubbled(func(testing.TB, *requeuetest.World) {})) })
	}, "leave Config.Synctest off")
}

// awaitNoBubble keeps an abandoned run's end from racing with the end of the process's tests.
func awaitNoBubble() {
	stacks := make([]byte, 1<<20)
	for strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "synctest bubble") {
		runtime.Gosched()
	}
}

func TestAnAbandonedRunThatGoesOnToFailDoesNotPanic(t *testing.T) {
	inChild(t, func() {
		*requeuetest.RealTimeout = time.Millisecond
		resume, ended := make(chan struct{}), make(chan struct{})
		t.Run("abandoned", func(t *testing.T) {
			requeuetest.Sweep(t, bubbled(func(t testing.TB, _ *requeuetest.World) {
				t.Cleanup(func() { close(ended) })
				<-resume // It is from outside the bubble, so time stands still.
				t.Errorf("an unmet %s", "expectation")
				t.Fatal("another")
			}))
		})
		close(resume)
		<-ended
		awaitNoBubble()
		t.Log("the next test runs")
	}, "of real time", "the next test runs")
}
