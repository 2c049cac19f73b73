package main

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/utils/ptr"

	"github.com/keelson/keelson/leader"
)

var widgetNames = []string{"widget-1", "widget-2", "widget-3", "widget-4", "widget-5", "widget-6", "widget-7", "widget-8"}

// A replica runs the operator, plays its widgets, and narrates what it does.
type replica struct {
	name     string
	stage    *stage
	history  *history
	election leader.Config
	network  network
	stop     func()

	finished    atomic.Bool // this term has reconciled every key
	standingBy  atomic.Bool
	steppedDown atomic.Bool
	hang        atomic.Bool // reconciles wait on a network that is about to fail
	hanging     atomic.Int32
	lastWarning atomic.Pointer[string]
}

func newReplica(s *stage, h *history, name string) (*replica, error) {
	election, network, err := s.cluster.connect()
	r := &replica{name: name, stage: s, history: h, network: network, stop: func() {}}
	election.Name, election.Identity = "tour", name
	election.Logger = slog.New(slog.NewTextHandler(r, &slog.HandlerOptions{Level: slog.LevelWarn}))
	election.LeaseDuration, election.RenewDeadline, election.RetryPeriod = 3*time.Second, 2*time.Second, 400*time.Millisecond
	election.Hooks = leader.Hooks{
		TermStarted: func(t leader.TermStart) { s.say(name, "leads, with fencing token %d", t.Token) },
		TermEnded: func(t leader.TermEnd) {
			r.finished.Store(false)
			if errors.Is(t.Cause, leader.ErrSteppedDown) {
				r.steppedDown.Store(true)
			}
			why := "it is shutting down"
			if errors.Is(t.Cause, leader.ErrExpired) {
				why = "it could not renew in time"
			} else if errors.Is(t.Cause, leader.ErrNotLeader) {
				why = t.Cause.Error()
			}
			s.say(name, "has stopped work and emptied its queue: %s", why)
		},
		HolderChanged: func(c leader.HolderChange) {
			holder, _, _ := strings.Cut(c.To, "_")
			if holder != "" && holder != name {
				s.say(name, "stands by for %s", holder)
				r.standingBy.Store(true)
			}
		},
	}
	r.election = election
	return r, err
}

func (r *replica) start(ctx context.Context, abort context.CancelCauseFunc) {
	r.stop = background(ctx, abort, func(ctx context.Context) error { return runOperator(ctx, r.election, r) })
}

func (r *replica) reconciledAll() bool { return r.finished.Load() }

// Write keeps the replica's last warning, to explain a scene that fails.
func (r *replica) Write(line []byte) (int, error) {
	r.lastWarning.Store(ptr.To(strings.TrimSpace(string(line))))
	return len(line), nil
}

// explain adds the replica's last warning to the error of a scene.
func (r *replica) explain(err error) error {
	if warning := r.lastWarning.Load(); warning != nil {
		return errors.Join(err, errors.New(*warning))
	}
	return err
}

func (r *replica) Names(context.Context) ([]string, error) { return widgetNames, nil }

func (r *replica) Sync(ctx context.Context, key string) error {
	r.work(ctx, key)
	token, _ := leader.Token(ctx)
	if len(r.history.completed(token)) == len(widgetNames) && r.finished.CompareAndSwap(false, true) {
		r.stage.say(r.name, "has reconciled all %d keys, and each requeues itself", len(widgetNames))
	}
	return ctx.Err()
}

// work plays one reconcile, and records it.
func (r *replica) work(ctx context.Context, key string) {
	token, _ := leader.Token(ctx)
	call := reconcile{replica: r.name, token: token, key: key, start: r.stage.now()}
	done := time.After(50 * time.Millisecond)
	if r.hang.Load() {
		r.stage.say(r.name, "is in the middle of %s", key)
		r.hanging.Add(1)
		done = nil
	}
	select {
	case <-done:
		call.completed = true
	case <-ctx.Done():
		if done == nil {
			r.stage.say(r.name, "abandons %s", key)
		}
	}
	call.end = r.stage.now()
	r.history.record(call)
}
