package cachesync_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/cachesync"
	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/internal/testing/testleader"
	"github.com/keelson/keelson/leader"
)

// forEach runs a test for every flavour, with an informer of each kind.
func forEach(t *testing.T, test func(t *testing.T, w *world, owned bool)) {
	t.Helper()
	for _, f := range flavours {
		for _, owned := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, owned=%v", f.name, owned), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { test(t, newWorld(t, f), owned) })
			})
		}
	}
}

// Whatever a lagging cache has missed, it is current once it has seen all of that, and
// does not wait for what it has not missed.
func TestCacheIsCurrentExactlyWhenItHasCaughtUp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			const lag = 8 * time.Second
			w := newWorld(t, rapid.SampledFrom(flavours).Draw(t, "flavour"))
			watched := map[string]bool{}
			var caughtUp time.Time
			write := func() {
				name, label := strconv.Itoa(rapid.IntRange(0, 2).Draw(t, "name")), rapid.Bool().Draw(t, "watched")
				if rapid.IntRange(0, 2).Draw(t, "delete") == 0 {
					label = false
					w.delete(name)
				} else {
					w.put(name, label)
				}
				if label || watched[name] {
					caughtUp = time.Now().Add(lag)
				}
				watched[name] = label
			}
			for range rapid.IntRange(0, 4).Draw(t, "early writes") {
				write()
			}
			owned := rapid.Bool().Draw(t, "owned")
			w.start(owned)
			w.change(func() { w.lagging[true] = lag })
			caughtUp = time.Time{}
			for range rapid.IntRange(0, 6).Draw(t, "missed writes") {
				write()
				time.Sleep(700 * time.Millisecond)
			}

			began := time.Now()
			testenv.Go(t, w.follow(cachesync.Config{}))
			w.awaitCurrent()
			// Without an order, an object that is about to come and go cannot be seen.
			if !w.matches() || w.ordered() && time.Now().Before(caughtUp) {
				t.Fatalf("current %v early", time.Until(caughtUp))
			}
			latest := began.Add(100 * time.Millisecond)
			if w.large {
				latest = began.Add(3100 * time.Millisecond)
			}
			if owned && !caughtUp.IsZero() { // Its watch is restarted, and the new one is as late.
				caughtUp = latest.Add(3*time.Second + lag)
			}
			if time.Now().After(latest) && time.Since(caughtUp) > 300*time.Millisecond {
				t.Fatalf("current only after %v", time.Since(began))
			}
		})
	})
}

func TestWithoutAnOrderACacheIsNotCurrentWhileItHoldsWhatWasDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, flavour{prefix: "v"})
		w.put("0", true)
		w.start(false)
		w.change(func() { w.lagging[true] = 8 * time.Second })
		for i := range 4 {
			w.replace(i, 300*time.Millisecond)
		}
		w.delete("4")
		testenv.Go(t, w.follow(cachesync.Config{}))
		if w.awaitCurrent(); !w.matches() {
			t.Errorf("it holds %v", w.informer.GetStore().ListKeys())
		}
	})
}

func TestWithoutAnOrderACacheBecomesCurrentWhileObjectsComeAndGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, flavour{prefix: "v"})
		w.put("0", true)
		w.start(false)
		w.change(func() { w.lagging[true] = 2 * time.Second })
		testenv.Go(t, func(ctx context.Context) error {
			for i := 0; ctx.Err() == nil; i++ {
				w.replace(i, 3*time.Millisecond) // Too quick for a poll to see the cache as one list showed it.
			}
			return nil
		})
		time.Sleep(3 * time.Second)
		testenv.Go(t, w.follow(cachesync.Config{}))
		if advance(5 * time.Second); w.latest().Reason() != nil {
			t.Error(w.latest().Reason())
		}
	})
}

// replace creates object i+1, and a little later deletes object i.
func (w *world) replace(i int, pause time.Duration) {
	w.put(strconv.Itoa(i+1), true)
	time.Sleep(pause)
	w.delete(strconv.Itoa(i))
	time.Sleep(pause)
}

// The server may refuse the replay, or have compacted its history.
func TestNoReplayIsNeededToSeeWhatTheListShows(t *testing.T) {
	for name, miss := range map[string]func(*world){
		"create": func(w *world) { w.put("new", true) },
		"update": func(w *world) { w.put("filler-0", true) },
		"delete": func(w *world) { w.delete("filler-0") },
	} {
		t.Run(name, func(t *testing.T) {
			forEach(t, func(t *testing.T, w *world, owned bool) {
				w.start(owned).change(func() { w.lagging[true] = 10 * time.Second })
				miss(w)
				for range 300 {
					w.put("noise", false)
				}
				if w.lead(); w.awaitCurrent() < 10*time.Second || !w.matches() {
					t.Error("a stale cache passed")
				}
			})
		})
	}
}

func TestTargetIsFixedHoweverLateTheWatchIs(t *testing.T) {
	forEach(t, func(t *testing.T, w *world, owned bool) {
		const lag = 12 * time.Second
		w.start(owned).change(func() { w.lagging[true], w.lagging[false] = lag, lag })
		testenv.Go(t, func(ctx context.Context) error {
			for alarm.Sleep(ctx, 250*time.Millisecond) {
				w.put("busy", true)
			}
			return nil
		})
		advance(time.Minute + 100*time.Millisecond)
		w.put("last-write", true)
		l := w.lead()
		if took := w.awaitCurrent(); took < lag || took > lag+time.Second {
			t.Errorf("current after %v", took)
		}
		if advance(limit + time.Second); l.Ended() != nil || w.log.Count("level=WARN") != 1 {
			t.Errorf("%v\n%s", l.Ended(), &w.log)
		}
	})
}

func TestLargeTypeIsNotListed(t *testing.T) {
	forEach(t, func(t *testing.T, w *world, owned bool) {
		w.start(owned)
		for range 3 {
			w.put("filler-0", true)
			w.put("noise", false)
			w.change(func() { w.listed = 0 })
			run := testenv.Go(t, w.follow(cachesync.Config{}))
			w.awaitCurrent()
			w.check(run.Stop())
			if listed := w.listed > 1; listed == (w.large && w.bookmarks) {
				t.Fatalf("%d objects were listed", w.listed)
			}
		}
	})
}

// The reflector has every event, and so does LastSyncResourceVersion, but the store has not.
func TestStoreThatIsBehindItsReflectorIsNotCurrent(t *testing.T) {
	for _, f := range flavours[:4] {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel() // It runs on the real clock, since an indexer holds the store's mutex.
			w := newWorld(t, f)
			client := &cache.ListWatch{ListWithContextFunc: w.list, WatchFuncWithContext: w.watch}
			w.informer = cache.NewSharedIndexInformer(client, &coordinationv1.Lease{}, time.Minute, cache.Indexers{"slow": func(obj any) ([]string, error) {
				if lease, ok := obj.(*coordinationv1.Lease); ok && strings.HasPrefix(lease.Name, "slow") {
					time.Sleep(1200 * time.Millisecond)
				}
				return nil, nil
			}})
			tracked, err := cachesync.Track("leases", w.informer, client)
			if w.check(err); f.large {
				tracked.SetSmallType(2)
			}
			testenv.Go(t, func(ctx context.Context) error { w.informer.RunWithContext(ctx); return nil })
			testenv.Eventually(t, "it has synced", w.informer.HasSynced)
			w.put("slow-1", true)
			w.put("slow-2", true)
			w.put("last-write", true)
			testenv.Eventually(t, "the reflector has it all", func() bool { return w.informer.LastSyncResourceVersion() == w.stored().ResourceVersion })

			follower := tracked.Follow(cachesync.Config{Limit: limit, Log: testenv.Quiet})
			testenv.Go(t, follower.Run)
			if w.check(follower.Wait(t.Context())); !w.matches() {
				t.Error("a stale store passed")
			}
		})
	}
}

func wantRestart(t *testing.T, run *testenv.Call, cause string) {
	t.Helper()
	if synctest.Wait(); !run.Returned() {
		t.Fatal("Run has not returned")
	}
	if err := run.Wait(); !errclass.IsTerminal(err) || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), "leases") {
		t.Errorf("Run returned %v", err)
	}
}

func TestCacheThatCannotCatchUpIsRevivedOrEndsRun(t *testing.T) {
	forEach(t, func(t *testing.T, w *world, owned bool) {
		w.start(owned).mute()
		w.put("last-write", true)
		l := w.lead()
		if owned {
			if took := w.awaitCurrent(); took > 14*time.Second || !w.matches() || l.Ended() != nil {
				t.Errorf("current after %v: %v", took, l.Ended())
			}
			return
		}
		if advance(limit - 1); l.Ended() != nil || !strings.Contains(fmt.Sprint(w.latest().Reason()), `still lacks version`) {
			t.Fatalf("before the limit: %v, %v", l.Ended(), w.latest().Reason())
		}
		advance(1)
		if wantRestart(t, l.Call, "the caller's"); !errors.Is(l.Ended(), leader.ErrSteppedDown) || w.log.Count("\n") != 1 {
			t.Errorf("%v\n%s", l.Ended(), &w.log)
		}
	})
}

func TestOwnedInformerListsAgainIfEveryWatchIsSilent(t *testing.T) {
	for _, f := range flavours {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, f).start(true)
			w.change(func() { w.muted = math.MaxInt })
			w.put("last-write", true)
			if w.lead(); w.awaitCurrent() > 40*time.Second || !w.matches() {
				t.Errorf("%s:\n%s", f.name, &w.log)
			}
		})
	}
}

// A streamed list is a watch, and would be as silent as the last.
func TestListAfterSilenceIsNotStreamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, flavours[0])
		client := &cache.ListWatch{ListWithContextFunc: w.list, WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) {
			return watch.NewFake(), nil
		}}
		w.informer, w.cache = cachesync.Own("leases", client, true, func(lw cache.ListerWatcher) cache.SharedIndexInformer {
			return cache.NewSharedIndexInformer(lw, &coordinationv1.Lease{}, time.Minute, nil)
		})
		testenv.Go(t, func(ctx context.Context) error { w.informer.RunWithContext(ctx); return nil })
		if w.lead(); w.awaitCurrent() > 31*time.Second || !w.matches() {
			t.Error(&w.log)
		}
	})
}

var errUnavailable = apierrors.NewServiceUnavailable("the webhook is down")

func TestUnlistableTypeStepsDownAndRecovers(t *testing.T) {
	for _, synced := range []bool{true, false} {
		forEach(t, func(t *testing.T, w *world, owned bool) {
			if synced {
				w.start(owned)
			}
			if w.change(func() { w.listErr = errUnavailable }); !synced {
				w.start(owned)
			}
			l := w.lead()
			if advance(time.Second); !errors.Is(w.latest().Reason(), errUnavailable) || w.log.Count("type=leases") != 1 {
				t.Fatalf("%v\n%s", w.latest().Reason(), &w.log)
			}
			if advance(limit - time.Second - 1); l.Ended() != nil {
				t.Fatal(l.Ended())
			}
			if advance(1); !errors.Is(l.Ended(), errUnavailable) || l.Returned() || w.log.Count("\n") != 1 {
				t.Fatalf("%v\n%s", l.Ended(), &w.log)
			}
			w.change(func() { w.listErr = nil })
			advance(10 * time.Second)
			if w.awaitCurrent(); len(l.Causes()) != 1 || !w.matches() {
				t.Errorf("%v", l.Causes())
			}
		})
	}
}

func TestWithoutAnElectorRunEndsAtTheLimit(t *testing.T) {
	forEach(t, func(t *testing.T, w *world, owned bool) {
		w.start(owned).change(func() { w.listErr = errUnavailable })
		run := testenv.Go(t, w.follow(cachesync.Config{}))
		advance(limit)
		wantRestart(t, run, "no elector")
	})
}

func TestCacheThatIsNotNeededFailsOnlyItsReaders(t *testing.T) {
	forEach(t, func(t *testing.T, w *world, owned bool) {
		w.start(owned).change(func() { w.listErr = errUnavailable })
		l := testleader.Start(t, w.follow(cachesync.Config{Needed: func() bool { return false }}))
		began := time.Now()
		for range 2 {
			if err := w.latest().Wait(t.Context()); !errors.Is(err, errUnavailable) || time.Since(began) != limit {
				t.Fatalf("after %v: %v", time.Since(began), err)
			}
		}
		w.change(func() { w.listErr = nil })
		if advance(15 * time.Second); w.awaitCurrent() != 0 || l.Ended() != nil {
			t.Error(l.Ended())
		}
	})
}

func TestRemovedOrNeverReadableTypeIsExcused(t *testing.T) {
	resource := coordinationv1.Resource("leases")
	gone, forbidden := apierrors.NewNotFound(resource, ""), apierrors.NewForbidden(resource, "", errors.New("no"))
	for name, test := range map[string]struct {
		err                     error
		synced, usable, excused bool
	}{
		"removed":        {gone, true, true, true},
		"never there":    {gone, false, false, true},
		"never readable": {forbidden, false, false, true},
		"revoked":        {forbidden, true, false, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, flavours[0])
			if test.synced {
				w.start(true)
			}
			if w.change(func() { w.listErr = test.err }); !test.synced {
				w.start(true)
			}
			l := testleader.Start(t, w.follow(cachesync.Config{Excuse: true}))
			err := w.latest().Wait(t.Context())
			if advance(time.Hour); (err == nil) != test.usable || apierrors.IsNotFound(err) || (l.Ended() == nil) != test.excused {
				t.Errorf("%s: a read gave %v, and the term ended with %v", name, err, l.Ended())
			}
		})
	}
}

func TestOneFailedListLetsNoStaleCachePass(t *testing.T) {
	for _, err := range []error{errUnavailable, apierrors.NewNotFound(coordinationv1.Resource("leases"), "")} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, flavours[0]).start(true)
			w.change(func() { w.lagging[true], w.listErr = 2*time.Second, err })
			w.put("last-write", true)
			testleader.Start(t, w.follow(cachesync.Config{Excuse: true}))
			w.change(func() { w.listErr = nil })
			if w.check(w.latest().WaitWhileListable(t.Context())); !w.matches() {
				t.Errorf("after %v, a stale cache passed", err)
			}
		})
	}
}

// controller-runtime filters the watches of metadata.
func TestFilteredWatchLeavesNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // It fails if one is left.
		w := newWorld(t, flavours[0]).start(false)
		w.put("filler-0", true)
		tracked, err := cachesync.Track("leases", w.informer, &cache.ListWatch{
			ListWithContextFunc: w.list,
			WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) {
				source := watch.NewFakeWithChanSize(2, false)
				source.Error(&errUnavailable.ErrStatus)
				source.Error(&errUnavailable.ErrStatus)
				return watch.Filter(source, func(e watch.Event) (watch.Event, bool) { return e, true }), nil
			},
		})
		w.check(err)
		w.cache = tracked
		w.lead()
		w.awaitCurrent()
	})
}

func TestCacheFromBeforeARestoreIsStale(t *testing.T) {
	for name, writes := range map[string]int{"the server is behind it": 1, "the server has passed it": 100} {
		t.Run(name, func(t *testing.T) {
			forEach(t, func(t *testing.T, w *world, owned bool) {
				restore := w.server.Backup()
				w.start(owned)
				lead := make(chan struct{})
				l := testleader.Start(t, func(ctx context.Context) error {
					select {
					case <-lead:
						return w.follow(cachesync.Config{})(ctx)
					case <-ctx.Done():
						return nil
					}
				})
				restoreLease := l.Server.Backup()
				for range 5 {
					w.put("erased", true)
				}
				advance(time.Minute)
				restore()
				w.put("new", true)
				for range writes - 1 {
					w.put("noise", false)
				}
				if writes > 1 { // Only the Lease can tell.
					restoreLease()
				}
				advance(time.Minute)

				if close(lead); owned {
					if took := w.awaitCurrent(); !w.matches() || w.ordered() && took > 10*time.Second {
						t.Fatalf("current after %v; it matches: %v", took, w.matches())
					}
					w.put("later", true)
					if advance(time.Second); !w.matches() {
						t.Error("the watch does not work")
					}
					return
				}
				if advance(limit); w.latest().Usable() {
					t.Fatal("a stale cache passed")
				}
				wantRestart(t, l.Call, "must restart")
			})
		})
	}
}

// The Lease's version has caught up as well, so only the list can tell.
func TestRestoreThatNoVersionShowsIsSeenInTheList(t *testing.T) {
	for name, test := range map[string]struct {
		erased, after func(*world)
	}{
		"an erased object": {func(w *world) { w.put("erased", true) }, func(w *world) { w.put("noise", false) }},
		"an erased change": {func(w *world) { w.put("filler-0", true) }, func(w *world) { w.put("noise", false) }},
		"a missed object":  {func(w *world) { w.put("noise", false) }, func(w *world) { w.put("missed", true) }},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, flavours[0])
			restore := w.server.Backup()
			test.erased(w)
			w.put("filler-1", true)
			w.start(true)
			restore()
			test.after(w)
			w.put("filler-1", true)
			if w.lead(); w.awaitCurrent() > 10*time.Second || !w.matches() {
				t.Errorf("%s:\n%s", name, &w.log)
			}
		})
	}
}
