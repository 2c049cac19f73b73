package peers

import (
	"context"
	"math"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/lbwait"
	"github.com/keelson/keelson/lbwait/lbwaittest"
)

// A cost is what noticing ACTIVE takes.
type cost struct {
	delay time.Duration
	polls int
}

// clusterAPI adds one wait on Cluster API's schedule: a poll at once, and then
// after 1s, times 1.25. Its jitter only lengthens the waits, and is left out.
func (c *cost) clusterAPI(takes time.Duration) {
	var at time.Duration
	for gap := time.Second; at < takes; gap = gap * 5 / 4 {
		at += gap
		c.polls++
	}
	c.polls++
	c.delay += at - takes
}

// learnt returns the fewest polls that notice a change within a mean delay, for a
// schedule that has learnt exactly that changes take from 1 to 8 s, evenly. The
// best such schedule has gaps that shrink by a constant step, so it tries those.
func learnt(delay time.Duration) float64 {
	const spread = 7.0
	fewest := math.Inf(1)
	for n := 1.0; n <= 40; n++ {
		for step := 0.0; step*(n-1)/2 < spread/n && step < 1; step += 0.0005 {
			var polls, late float64
			for k := 1.0; k <= n; k++ {
				gap := spread/n + step*((n+1)/2-k)
				polls, late = polls+k*gap/spread, late+gap*gap/2/spread
			}
			if late <= delay.Seconds() {
				fewest = min(fewest, polls)
			}
		}
	}
	return fewest
}

// The time is simulated, so this is exact and the same on any machine.
func TestNoticingActiveTakesAQuarterOfClusterAPIsDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const runs = 500
		random := rand.New(rand.NewPCG(1, 1))
		between := func(from, to time.Duration) time.Duration { return from + time.Duration(random.Int64N(int64(to-from))) }
		var ours, theirs, changes cost
		for range runs {
			cloud := &lbwaittest.Provider{}
			waiter, err := lbwait.New(cloud, lbwait.Config{Hooks: lbwait.Hooks{Waited: func(w lbwait.Wait) {
				ours.delay += w.Duration
				ours.polls += w.Polls
			}}})
			if err != nil {
				t.Fatal(err)
			}
			takes := between(40*time.Second, 180*time.Second)
			id := cloud.Create(takes)
			err = waiter.Wait(t.Context(), id)
			for change := 0; ; change++ {
				if err != nil {
					t.Fatal(err)
				}
				ours.delay -= takes
				theirs.clusterAPI(takes)
				if change == 10 {
					break
				}
				takes = between(time.Second, 8*time.Second)
				before := ours
				err = waiter.Mutate(t.Context(), id, func(ctx context.Context) error { return cloud.Change(ctx, id, takes) })
				changes.delay += ours.delay - before.delay - takes
				changes.polls += ours.polls - before.polls - 1 // One comes before the change.
			}
		}
		t.Logf("keelson: %v and %.1f polls, or %.1f with perfect learning; Cluster API: %v and %.1f polls",
			ours.delay/runs, float64(ours.polls)/runs, float64(ours.polls-changes.polls)/runs+10*learnt(changes.delay/runs/10),
			theirs.delay/runs, float64(theirs.polls)/runs)
		if 4*ours.delay > theirs.delay || 2*ours.polls > 5*theirs.polls {
			t.Error("want at most a quarter of the delay, with at most 2.5 times the polls")
		}
	})
}
