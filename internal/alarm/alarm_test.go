package alarm_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/internal/alarm"
)

// With time.NewTimer in its place, this crashes the race detector.
func TestManyDueAlarmsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		var ringing sync.WaitGroup
		for range 8 {
			ringing.Go(func() {
				a := alarm.Limit(-1)
				for i := range 5000 {
					a.Set(time.Duration(i % 2))
					<-a.C
				}
			})
		}
		if ringing.Wait(); time.Since(start) != 2500 {
			t.Errorf("took %v", time.Since(start))
		}
	})
}
