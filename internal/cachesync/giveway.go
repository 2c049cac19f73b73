package cachesync

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/termcheck"
)

// giveWay takes the next step for a cache that has stayed out of date.
func (f *Follower) giveWay(ctx context.Context, cause error) {
	if ctx.Err() != nil || f.cfg.Needed != nil && !f.cfg.Needed() {
		return
	}
	_, elected := termcheck.From(ctx).(termcheck.Leadership)
	recovering := f.followsOutage(ctx) && !errors.Is(cause, errRestored)
	err := error(&Error{f.cache.name, cause})

	f.mu.Lock()
	var only string
	switch {
	case (isListError(cause) || errors.Is(cause, errUnanswered)) && (elected || f.started): // A restart would meet the same answer.
	case !elected && f.started && recovering:
	case !elected:
		only = "there is no elector to step down"
		//mutant:false A caller's informer that stays out of date ends Run.
	case f.cache.feed == nil && !recovering:
		only = "the informer is the caller's, and cannot be rebuilt"
	}
	if only != "" && f.exit == nil {
		f.exit = errclass.Terminal(fmt.Errorf("%w; %s, so the process must restart", err, only))
	}
	exit := f.exit
	f.mu.Unlock()

	//mutant:skip A leader whose cache stays out of date steps down.
	termcheck.StepDown(ctx, err)
	if exit != nil {
		f.failure(exit)
	}
}

// followsOutage reports whether the informer may yet recover by itself, after its backoff.
func (f *Follower) followsOutage(ctx context.Context) bool {
	outage := termcheck.HistoryOf(ctx).Outage
	f.mu.Lock()
	defer f.mu.Unlock()
	return time.Since(outage) < f.timing.outage || time.Since(f.listFail) < f.timing.outage
}
