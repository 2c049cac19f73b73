package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/barrier"
)

func playLateDependency(ctx context.Context, s *stage) ([]finding, error) {
	const who, interval, timeout = "operator", 200 * time.Millisecond, 300 * time.Millisecond
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)

	var up, working atomic.Bool
	var lookups, failures, starts atomic.Int32
	lookUp := func(ctx context.Context) error {
		switch n := lookups.Add(1); {
		case up.Load():
			return nil
		case n == 2:
			<-ctx.Done()
			return ctx.Err()
		default:
			return errors.New("no such host")
		}
	}
	deps, err := barrier.New(barrier.Config{
		Checks:   map[string]func(context.Context) error{"dns": lookUp},
		Interval: interval, Timeout: timeout, Failures: 2, Logger: slog.New(slog.DiscardHandler),
		Hooks: barrier.Hooks{Checked: func(r barrier.CheckResult) {
			if r.Err != nil {
				s.say(who, "looks its dependency up: %v", r.Err)
				failures.Add(1)
			}
		}},
	})
	if err != nil {
		return nil, err
	}
	work := deps.Guard(func(ctx context.Context) error {
		s.say(who, "starts work: its barrier is open")
		starts.Add(1)
		working.Store(true)
		<-ctx.Done()
		s.say(who, "stops work")
		working.Store(false)
		return nil
	})

	api := deps.Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	var answers []int
	ask := func() {
		w := httptest.NewRecorder()
		api.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/usage", nil))
		answers = append(answers, w.Code)
		if check := w.Header().Get("Keelson-Check"); check != "" {
			s.say(who, "answers a request with %d, and names the check %q", w.Code, check)
		} else {
			s.say(who, "answers a request with %d", w.Code)
		}
	}
	setDNS := func(to bool, words string) func() {
		return func() {
			ask()
			s.say(tourActor, "%s", words)
			up.Store(to)
		}
	}

	s.say(tourActor, "start the operator before its DNS server")
	defer background(ctx, abort, deps.Run)()
	defer background(ctx, abort, work)()
	if err := perform(ctx,
		step{func() {}, "three look-ups have failed", func() bool { return failures.Load() >= 3 }},
		step{setDNS(true, "start the DNS server"), "the operator works", working.Load},
		step{setDNS(false, "stop the DNS server"), "the operator stops", func() bool { return !working.Load() }},
		step{setDNS(true, "start the DNS server again"), "the operator works again", working.Load},
	); err != nil {
		return nil, err
	}
	ask()
	s.say(tourActor, "end of scene")
	return []finding{
		{starts.Load() == 2, "no restart needed", fmt.Sprintf("work began %d times by itself, after %d failed look-ups", starts.Load(), failures.Load())},
		{fmt.Sprint(answers) == "[503 200 503 200]", "answers follow the dependency", fmt.Sprint("down, up, down, up gave ", answers)},
	}, nil
}
