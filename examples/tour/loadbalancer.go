package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/fipalloctest"
	"github.com/keelson/keelson/lbwait"
	"github.com/keelson/keelson/lbwait/lbwaittest"
)

func playLoadBalancer(ctx context.Context, s *stage) ([]finding, error) {
	const who, changeTakes = "operator", 300 * time.Millisecond
	lbs, ips := &lbwaittest.Provider{}, fipalloctest.New(fipalloctest.Config{})
	waiter, waiterErr := lbwait.New(lbs, lbwait.Config{MinInterval: 50 * time.Millisecond})
	allocator, err := fipalloc.New(ips, fipalloc.Config{
		Owner: "tour", CallTimeout: 200 * time.Millisecond, Settle: 1500 * time.Millisecond, Logger: slog.New(slog.DiscardHandler),
		Hooks: fipalloc.Hooks{
			Found:   func(f fipalloc.Finding) { s.say(who, "has %s %v", f.Origin, f.IP.Prefix.Addr()) },
			Deleted: func(d fipalloc.Deletion) { s.say(who, "deletes the duplicate %v", d.IP.Prefix.Addr()) },
		},
	})
	if err := errors.Join(waiterErr, err); err != nil {
		return nil, err
	}

	s.say(tourActor, "create a load balancer that takes one change at a time")
	id, sent := lbs.Create(changeTakes), 0
	for _, port := range []int{6443, 22} {
		if err := waiter.Mutate(ctx, id, func(ctx context.Context) error {
			s.say(who, "finds it ACTIVE, and adds a listener on port %d", port)
			sent++
			return lbs.Change(ctx, id, changeTakes)
		}); err != nil {
			return nil, err
		}
	}

	s.say(tourActor, "make the create of a floating IP time out, and land later")
	ips.CommitLate(400 * time.Millisecond)
	ensure := func() (fipalloc.IP, error) { return allocator.Ensure(ctx, "api", fipalloc.Spec{Target: id}) }
	if _, err := ensure(); err != nil {
		s.say(who, "finds no address after the timeout, and reconciles again")
	}
	ip, err := ensure()
	if err != nil {
		return nil, err
	}
	s.say(who, "serves on %v", ip.Prefix.Addr())
	all, err := allocator.List(ctx, fipalloc.Filter{})
	s.say(tourActor, "end of scene")
	return []finding{
		{sent == 2 && lbs.Changes(id) == 2, "no change while pending", fmt.Sprintf("%d sent, %d accepted", sent, lbs.Changes(id))},
		{len(all) == 1 && all[0] == ip, "no address leaked", fmt.Sprintf("%d in the cloud after two creates", len(all))},
	}, err
}
