package task_test

import (
	"errors"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/internal/task"
)

func TestWatchdogReportsOnlyACallThatReachesItsLimit(t *testing.T) {
	for name, test := range map[string]struct {
		limit, takes time.Duration
		stuck        bool
	}{
		"quick":               {time.Minute, time.Second, false},
		"in the last instant": {time.Minute, time.Minute - 1, false},
		"too slow":            {time.Minute, time.Hour, true},
		"a short limit":       {time.Millisecond, time.Second, true},
		"no limit":            {-1, time.Hour, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began, reports := time.Now(), make(chan error, 2)
				task.Watchdog{Limit: test.limit, Stuck: func(err error) {
					if waited := time.Since(began); waited != test.limit {
						t.Errorf("reported after %v", waited)
					}
					reports <- err
				}}.Call("the hook", func() { time.Sleep(test.takes) })
				time.Sleep(time.Hour)
				if (len(reports) == 1) != test.stuck {
					t.Fatalf("%d reports", len(reports))
				}
				if !test.stuck {
					return
				}
				if err := <-reports; !errors.Is(err, task.ErrStuck) || !strings.Contains(err.Error(), "the hook") || !strings.Contains(err.Error(), "watchdog_test.go") {
					t.Errorf("the report is %v", err)
				}
			})
		})
	}
}

func TestWatchdogDoesNotReportAGoroutineThatExited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		go task.Watchdog{Limit: time.Minute, Stuck: func(err error) { t.Error(err) }}.Call("the hook", runtime.Goexit)
		time.Sleep(time.Hour)
	})
}
