package task_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/internal/task"
	"github.com/keelson/keelson/internal/testing/testenv"
)

func TestStopTimeoutExcusesOnlyALayerThatIsFinishing(t *testing.T) {
	const stopTimeout = 30 * time.Second
	layer := func(ctx context.Context, finishing bool, inside func(context.Context)) {
		ctx, scope := task.EnterLayer(ctx, func(time.Duration) error { return nil }, func() bool { return finishing })
		defer scope.Leave(nil)
		inside(ctx)
	}
	sleep := func(d time.Duration) func(context.Context) { return func(context.Context) { time.Sleep(d) } }

	for name, test := range map[string]struct {
		work  func(context.Context)
		after time.Duration
		want  error
	}{
		"finishing":     {func(ctx context.Context) { layer(ctx, true, sleep(time.Minute)) }, time.Minute, nil},
		"still working": {func(ctx context.Context) { layer(ctx, false, sleep(time.Minute)) }, stopTimeout, task.ErrStuck},
		"finishing, within a layer that waits for it": {func(ctx context.Context) {
			layer(ctx, false, func(ctx context.Context) { layer(ctx, true, sleep(time.Minute)) })
		}, time.Minute, nil},
		"stuck after the layer": {func(ctx context.Context) {
			layer(ctx, true, sleep(time.Minute))
			time.Sleep(time.Minute)
		}, time.Minute + time.Second, task.ErrStuck},
		"entering one layer after another": {func(ctx context.Context) {
			for range 10 {
				layer(ctx, true, sleep(time.Minute))
			}
		}, time.Minute + time.Second, task.ErrStuck},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				work := task.Start(t.Context(), "the work", func(ctx context.Context) error {
					test.work(ctx)
					return nil
				}, func() bool { return true })
				var err error
				if waited := timed(func() { _, err = work.Wait(stopTimeout, testenv.Quiet) }); waited != test.after || !errors.Is(err, test.want) {
					t.Errorf("after %v: %v", waited, err)
				}
				<-work.Done()
			})
		})
	}
}
