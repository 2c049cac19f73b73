package cachesync_test

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/cachesync"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/internal/testing/testleader"
	"github.com/keelson/keelson/leader"
)

const noticeWithin = 45 * time.Second

func drawWorld(t *rapid.T) (w *world, owned bool) {
	owned = rapid.Bool().Draw(t, "owned")
	return newWorld(t, rapid.SampledFrom(flavours).Draw(t, "flavour")).start(owned), owned
}

// live lets time pass, with writes at random moments.
func (w *world) live(t *rapid.T) {
	for range rapid.IntRange(0, 6).Draw(t, "writes") {
		advance(time.Duration(rapid.IntRange(0, 700).Draw(t, "tenths")) * 100 * time.Millisecond)
		w.put("some", rapid.Bool().Draw(t, "watched"))
	}
	advance(time.Duration(rapid.IntRange(0, 400).Draw(t, "tenths")) * 100 * time.Millisecond)
}

func TestSilentWatchIsActedOnInTime(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			w, owned := drawWorld(t)
			l := w.lead()
			w.awaitCurrent()
			w.live(t)
			w.mute()
			if rapid.Bool().Draw(t, "deletion") {
				w.delete("filler-0")
			} else {
				w.put("missed", true)
			}
			advance(noticeWithin)
			if w.log.Count("its watch is silent") != 1 {
				t.Fatalf("logged:\n%s", &w.log)
			}
			if owned && (!w.matches() || l.Ended() != nil || w.latest().Reason() != nil) {
				t.Fatalf("not restarted: %v, %v", l.Ended(), w.latest().Reason())
			}
			if !owned && (!errors.Is(l.Ended(), leader.ErrSteppedDown) || !l.Returned() || l.Wait() == nil) {
				t.Fatalf("the leader has not given way: %v", l.Ended())
			}
		})
	})
}

func TestWorkingWatchIsLeftAloneAndCostsLittle(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			w, owned := drawWorld(t)
			l := w.lead()
			w.awaitCurrent()
			lag := time.Duration(rapid.SampledFrom([]int{0, 2, 12}).Draw(t, "lag")) * time.Second
			w.change(func() { w.requests, w.lagging[true], w.lagging[false] = nil, lag, lag })
			w.live(t)
			advance(time.Minute)
			if l.Ended() != nil || !w.matches() {
				t.Fatalf("%v\n%s", l.Ended(), &w.log)
			}
			if lag > 0 && (owned || w.large) { // A restart, or a list in pages, is a further request.
				return
			}
			// One more may be the informer's own.
			informers := map[bool]int{true: 1}[time.Since(w.requests[0]) > 4*time.Minute]
			if span := w.shortestSpanOf(5 + informers); span <= time.Minute {
				t.Fatalf("over 4 requests in %v", span)
			}
		})
	})
}

// A sample lists when its watch has ended, which is later if that watch is late.
func TestRequestsKeepTheirLimitWhenWatchesStopLagging(t *testing.T) {
	for _, f := range flavours[:2] {
		t.Run(f.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, f).start(false)
				w.lead()
				w.awaitCurrent()
				w.change(func() { w.requests, w.lagging[true], w.lagging[false] = nil, 12*time.Second, 12*time.Second })
				w.put("some", false)
				advance(time.Minute)
				w.change(func() { w.lagging[true], w.lagging[false] = 0, 0 })
				advance(2 * time.Minute)
				if span := w.shortestSpanOf(5); span <= time.Minute || len(w.requests) < 10 {
					t.Errorf("5 of %d requests came within %v", len(w.requests), span)
				}
			})
		})
	}
}

// shortestSpanOf returns the least time in which the server got n requests.
func (w *world) shortestSpanOf(n int) time.Duration {
	shortest := time.Duration(math.MaxInt64)
	for i := n - 1; i < len(w.requests); i++ {
		shortest = min(shortest, w.requests[i].Sub(w.requests[i-n+1]))
	}
	return shortest
}

func TestLeaderStepsDownIfNoWatchCanBeRestarted(t *testing.T) {
	forEach(t, func(t *testing.T, w *world, owned bool) {
		l := w.start(owned).lead()
		w.awaitCurrent()
		w.change(func() { w.muted = math.MaxInt })
		w.put("missed", true)
		if advance(noticeWithin); w.log.Count("its watch is silent") != 1 {
			t.Fatalf("logged:\n%s", &w.log)
		}
		if advance(10 * time.Second); !errors.Is(l.Ended(), leader.ErrSteppedDown) || l.Returned() == owned {
			t.Errorf("the term ended with %v", l.Ended())
		}
	})
}

// After an outage, a reflector backs off for up to a minute, and then recovers by itself.
func TestCallersInformerIsNotBlamedJustAfterAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, flavours[0]).start(false)
		l := w.lead()
		l.API.Fail(errUnavailable)
		advance(3 * time.Second)
		l.API.Heal()
		w.mute()
		w.put("missed", true)
		if advance(noticeWithin); !errors.Is(l.Ended(), leader.ErrSteppedDown) || l.Returned() {
			t.Fatalf("the term ended with %v", l.Ended())
		}
		advance(limit + 5*time.Second)
		wantRestart(t, l.Call, "the caller's")
	})
}

func TestTypeThatBecomesUnlistable(t *testing.T) {
	forEach(t, func(t *testing.T, w *world, owned bool) {
		w.start(owned)
		alone := testenv.Go(t, w.follow(cachesync.Config{}))
		w.awaitCurrent()
		l := w.lead()
		w.awaitCurrent()
		w.change(func() { w.listErr = errUnavailable })
		if advance(noticeWithin); !errors.Is(w.latest().Reason(), errUnavailable) || l.Ended() != nil {
			t.Fatalf("%v, %v", w.latest().Reason(), l.Ended())
		}
		// A stock manager would not exit for this either.
		if advance(limit); !errors.Is(l.Ended(), errUnavailable) || l.Returned() || alone.Returned() {
			t.Errorf("the term ended with %v", l.Ended())
		}
	})
}

func TestRestoreIsNoticedWithoutAnElector(t *testing.T) {
	forEach(t, func(t *testing.T, w *world, owned bool) {
		restore := w.server.Backup()
		run := testenv.Go(t, w.start(owned).follow(cachesync.Config{}))
		w.awaitCurrent()
		w.put("erased", true)
		w.put("erased", true)
		advance(time.Second)
		restore()
		if advance(time.Minute); !owned {
			wantRestart(t, run, "no elector")
		} else if w.ordered() && (!w.matches() || run.Returned()) {
			t.Errorf("logged:\n%s", &w.log)
		}
	})
}

func TestWatchesThatEndInGoodOrderButDeliverNothing(t *testing.T) {
	forEach(t, func(t *testing.T, w *world, owned bool) {
		w.put("noise", false)
		w.start(owned).put("noise", false)
		l := w.lead()
		w.awaitCurrent()
		w.change(func() { w.dropping = true })
		w.put("missed", true)
		within := noticeWithin
		if w.large && !w.bookmarks {
			within = 11*time.Minute + 10*time.Second
		}
		if advance(within); w.log.Count("its watch is silent") == 0 {
			t.Fatalf("not noticed: %v", l.Ended())
		}
	})
}

func TestRequestsThatHangAreNoticedInTime(t *testing.T) {
	forEach(t, func(t *testing.T, w *world, owned bool) {
		l := w.start(owned).lead()
		w.awaitCurrent()
		w.change(func() { w.muted, w.hang = math.MaxInt, true })
		if advance(noticeWithin); w.latest().Reason() == nil {
			t.Fatal("not noticed")
		}
		if advance(limit); !errors.Is(l.Ended(), leader.ErrSteppedDown) || l.Returned() {
			t.Errorf("the term ended with %v", l.Ended())
		}
	})
}

// After a restart, the server no longer has the informer's version, and the reflector backs off.
func TestInformerGetsTheWholeLimitIfNewWatchesFail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, flavours[0]).start(false)
		run := testenv.Go(t, w.follow(cachesync.Config{}))
		w.awaitCurrent()
		w.change(func() { w.lagging[true], w.watchErr = 90*time.Second, apierrors.NewResourceExpired("too old") })
		w.put("missed", true)
		if advance(time.Minute); !strings.Contains(fmt.Sprint(w.latest().Reason()), "still lacks") || w.log.Count("too old") != 1 {
			t.Errorf("%v\n%s", w.latest().Reason(), &w.log)
		}
		if advance(time.Hour); run.Returned() || w.latest().Reason() != nil {
			t.Error(run.Stop())
		}
	})
}

func TestLimitComesRoundAgainWithoutAnElector(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, flavours[0]).start(false)
		run := testenv.Go(t, w.follow(cachesync.Config{}))
		w.awaitCurrent()
		w.change(func() { w.listErr, w.muted = errUnavailable, math.MaxInt })
		w.put("missed", true)
		if advance(5 * time.Minute); run.Returned() {
			t.Fatal(run.Wait())
		}
		w.change(func() { w.listErr = nil })
		advance(2 * limit)
		wantRestart(t, run, "still lacks")
	})
}

func TestTypeThatComesBackBrokenIsNoLongerExcused(t *testing.T) {
	for _, fromTheStart := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, flavours[0]).start(true)
			remove := func() { w.listErr = apierrors.NewNotFound(coordinationv1.Resource("leases"), "") }
			if fromTheStart {
				w.change(remove)
			}
			l := testleader.Start(t, w.follow(cachesync.Config{Excuse: true}))
			w.awaitCurrent()
			w.change(remove)
			if advance(10 * time.Minute); l.Ended() != nil || w.log.String() != "" {
				t.Fatalf("%v\n%s", l.Ended(), &w.log)
			}
			w.change(func() { w.listErr = errUnavailable })
			if advance(noticeWithin); !errors.Is(w.latest().Reason(), errUnavailable) || l.Ended() != nil {
				t.Fatalf("%v, %v", w.latest().Reason(), l.Ended())
			}
			if advance(limit); !errors.Is(l.Ended(), errUnavailable) {
				t.Errorf("the term ended with %v", l.Ended())
			}
		})
	}
}
