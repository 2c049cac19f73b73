package cachesync_test

import (
	"context"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/client-go/tools/cache"
	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/cachesync"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// An outage drives a reflector's backoff to a minute, and a relist would then wait for it twice.
func TestALongOutageDoesNotDelayTheCatchUp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		outage, restored := time.Duration(rapid.IntRange(1, 600).Draw(t, "seconds"))*time.Second, rapid.Bool().Draw(t, "restored")
		rapid.SyncTest(t, func(t *rapid.T) {
			w := newWorld(t, flavours[0])
			restore := w.server.Backup()
			for range 5 {
				w.put("erased", true)
			}
			w.start(true).change(func() { w.watchErr = syscall.ECONNREFUSED })
			w.cache.RestartWatch()
			if advance(outage); restored {
				restore()
			}
			w.put("new", true)
			w.change(func() { w.watchErr = nil })

			w.lead()
			if took := w.awaitCurrent(); took > 15*time.Second || !w.matches() {
				t.Fatalf("current after %v; it matches: %v\n%s", took, w.matches(), &w.log)
			}
		})
	})
}

func TestAnInformerStopsAtOnceDuringAnOutage(t *testing.T) {
	for name, wrap := range map[string]func(cache.ListerWatcher) cache.ListerWatcher{
		"as it is": func(lw cache.ListerWatcher) cache.ListerWatcher { return lw },
		"without a context": func(lw cache.ListerWatcher) cache.ListerWatcher {
			return struct{ cache.ListerWatcher }{lw}
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, flavours[0])
			w.watchErr = syscall.ECONNREFUSED
			client := &cache.ListWatch{ListWithContextFunc: w.list, WatchFuncWithContext: w.watch}
			informer, _ := cachesync.Own("leases", client, false, func(lw cache.ListerWatcher) cache.SharedIndexInformer {
				return cache.NewSharedIndexInformer(wrap(lw), &coordinationv1.Lease{}, time.Minute, cache.Indexers{})
			})
			w.check(informer.SetWatchErrorHandler(func(*cache.Reflector, error) {}))
			ctx, stop := context.WithCancel(t.Context())
			run := testenv.Go(t, func(context.Context) error { informer.RunWithContext(ctx); return nil })
			advance(time.Minute)
			stop()
			if synctest.Wait(); !run.Returned() {
				t.Errorf("%s: it is still running", name)
			}
			w.change(func() { w.watchErr = nil })
		})
	}
}
