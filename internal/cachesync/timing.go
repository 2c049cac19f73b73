package cachesync

import (
	"context"
	"time"

	"github.com/keelson/keelson/internal/alarm"
)

// timing holds the times that decide when a cache is acted on.
type timing struct {
	report  time.Duration // a wait shows after this long, and a watch that has been overtaken is restarted
	late    time.Duration // a watch may be this late before it counts as silent
	relist  time.Duration // an informer that has had nothing for this long lists again
	suspect time.Duration // a cache that has not moved for this long is sampled,
	period  time.Duration // but only this often: a sample is two requests
	tick    time.Duration // how often to look whether it has moved
	outage  time.Duration // how long a reflector may go on backing off after an outage
}

// A silent watch is acted on within period + late, which is under 45s.
var defaultTiming = timing{
	report: 3 * time.Second, late: 13 * time.Second, relist: 30 * time.Second,
	suspect: 20 * time.Second, period: 30*time.Second + 500*time.Millisecond, tick: 250 * time.Millisecond,
	outage: 100 * time.Second,
}

type speedupKey struct{}

// WithSpeedup returns a context under which a [Follower] is quicker to act by the given
// factor, for the suites that run on real servers.
func WithSpeedup(ctx context.Context, factor int) context.Context {
	return context.WithValue(ctx, speedupKey{}, time.Duration(factor))
}

func timingOf(ctx context.Context) timing {
	t := defaultTiming
	if factor, ok := ctx.Value(speedupKey{}).(time.Duration); ok {
		for _, d := range []*time.Duration{&t.report, &t.late, &t.relist, &t.suspect, &t.period, &t.tick, &t.outage} {
			*d /= factor
		}
	}
	return t
}

// A pace keeps requests of one kind an interval apart.
type pace struct {
	interval time.Duration
	last     time.Time
}

func (p *pace) wait(ctx context.Context) {
	alarm.Sleep(ctx, time.Until(p.last.Add(p.interval)))
	p.last = time.Now()
}

// pollInterval keeps a short wait short, and a long one cheap.
func pollInterval(waited time.Duration) time.Duration {
	return min(max(waited/10, time.Millisecond), 100*time.Millisecond)
}
