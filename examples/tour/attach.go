package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/hetzner"
	"github.com/keelson/keelson/internal/testing/fakehcloud"
	"github.com/keelson/keelson/requeue"
)

func playHungAttach(ctx context.Context, s *stage) ([]finding, error) {
	const who, hung, healthy = "operator", "203.0.113.10", "203.0.113.11"
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)

	quiet, cloud := slog.New(slog.DiscardHandler), fakehcloud.New(fakehcloud.Quirks{})
	server := fmt.Sprint(cloud.AddServer("node-a", "fsn1"))
	ids := map[string]int64{hung: cloud.AddIP(hung, nil), healthy: cloud.AddIP(healthy, nil)}
	provider, err := hetzner.New(hetzner.Config{
		Token: fakehcloud.Token, Endpoint: "http://127.0.0.1/v1", ActionTimeout: time.Second,
		WrapTransport: func(http.RoundTripper) http.RoundTripper { return cloud }, // It answers in memory.
	})
	if err != nil {
		return nil, err
	}
	allocator, allocatorErr := fipalloc.New(provider, fipalloc.Config{Logger: quiet})

	var attached, failures, resyncs atomic.Int32
	queue, err := requeue.New(requeue.Config[string]{
		Resync: func(context.Context) ([]string, error) {
			resyncs.Add(1)
			return []string{hung}, nil
		},
		Reconcile: func(ctx context.Context, address string) (requeue.Result, error) {
			s.say(who, "attaches %s", address)
			if err := allocator.Attach(ctx, fmt.Sprint(ids[address]), server); err != nil {
				s.say(who, "will retry %s: %v", address, errors.Unwrap(err))
				failures.Add(1)
				return requeue.Result{}, err
			}
			s.say(who, "has %s on node-a", address)
			attached.Add(1)
			return requeue.Result{}, nil
		},
		Logger: quiet,
	})
	if err := errors.Join(allocatorErr, err); err != nil {
		return nil, err
	}

	s.say(tourActor, "make Hetzner's action for %s hang", hung)
	release := cloud.Hold(ids[hung])
	defer background(ctx, abort, queue.Run)()
	var overtook bool
	if err := perform(ctx,
		step{func() {}, "the first attach hangs", func() bool { return len(cloud.Requests("assign")) > 0 }},
		step{func() {
			s.say(tourActor, "give a second Service the address %s", healthy)
			queue.Add(healthy)
		}, "the second address is attached", func() bool { return attached.Load() == 1 }},
		step{func() {
			overtook = cloud.Holder(ids[healthy]) != "" && cloud.Holder(ids[hung]) == ""
		}, "the first attach times out", func() bool { return failures.Load() > 0 }},
		step{func() {
			s.say(tourActor, "let the action end")
			release()
		}, "the first address is attached", func() bool { return attached.Load() == 2 }},
	); err != nil {
		return nil, err
	}
	s.say(tourActor, "end of scene")
	astray := slices.DeleteFunc(slices.Collect(maps.Values(ids)), func(id int64) bool { return cloud.Holder(id) == "node-a" })
	return []finding{
		{overtook, "a hung attach holds up no other", fmt.Sprintf("%s was attached while the action of %s hung", healthy, hung)},
		{len(astray) == 0 && resyncs.Load() == 1, "a hung attach ends, and is retried",
			fmt.Sprintf("%d of %d addresses in place after %d timeout, with %d further resyncs", len(ids)-len(astray), len(ids), failures.Load(), resyncs.Load()-1)},
	}, nil
}
