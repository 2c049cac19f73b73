package leader

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/crash"
)

// A takeover is one Run's part in crash takeover. It announces this process, so that
// others can prove its end, and watches the holder's Pod for such a proof. Like the
// watch on the Lease, it only makes things faster. Without Config.Pod it does nothing.
//
// Its methods belong to the campaign's goroutine.
type takeover struct {
	e     *Elector
	log   *slog.Logger
	stuck func(error)        // reports a request that has not returned
	ended chan crash.Process // receives a holder that is proved to have ended

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	announcing chan struct{} // closed when the last attempt to announce is over
	following  map[crash.Process]*follower
}

// An announcement is how far an elector has got with announcing its process.
type announcement struct {
	process    atomic.Pointer[crash.Process] // set once its line is in the termination log
	impossible atomic.Bool

	forbidden, unread sync.Once // each is logged once
}

func newTakeover(e *Elector, log *slog.Logger, stuck func(error)) *takeover {
	return &takeover{e: e, log: log, stuck: stuck, ended: make(chan crash.Process), following: map[crash.Process]*follower{}}
}

func (t *takeover) start(ctx context.Context) {
	t.ctx, t.cancel = context.WithCancel(ctx)
	t.announce()
}

func (t *takeover) stop() {
	t.cancel()
	t.running.Wait()
}

// announce begins an attempt, unless one is running or none is needed.
func (t *takeover) announce() {
	cfg, a := &t.e.cfg, &t.e.announcement
	if cfg.Pod == "" || t.announcing != nil && !closed(t.announcing) || a.process.Load() != nil || a.impossible.Load() {
		return
	}
	done := make(chan struct{})
	t.announcing = done
	t.running.Go(func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(t.ctx, cfg.requestTimeout())
		defer cancel()
		own, err := unlessStuck(cfg, func() (crash.Process, error) {
			return crash.Announce(ctx, t.e.client.current.Load().pods, crash.Process{Identity: t.e.identity, Namespace: t.e.podNamespace, Name: cfg.Pod})
		})
		switch {
		case err == nil:
			a.process.Store(&own)
		case errors.Is(err, ErrStuck):
			t.stuck(err)
		case apierrors.IsForbidden(err):
			t.warnForbidden(err)
		case errors.Is(err, crash.ErrUnsuitable):
			a.impossible.Store(true)
			t.log.Warn("if this process crashes, standbys will wait for its Lease to expire", "err", err)
		case t.ctx.Err() == nil:
			a.unread.Do(func() {
				t.log.Warn("could not read this Pod for crash takeover, and will try again before each term", "err", err)
			})
		}
	})
}

// awaitAnnouncement comes before the write that begins a term, which alone names the
// Pod. If need be it tries once more, but holds the term up only briefly.
func (t *takeover) awaitAnnouncement(ctx context.Context) {
	if t.announce(); t.announcing == nil || closed(t.announcing) {
		return
	}
	limit := alarm.New(t.e.cfg.renewInterval() / 2)
	defer limit.Stop()
	select {
	case <-t.announcing:
	case <-ctx.Done():
	case <-limit.C:
		t.log.Warn("this Pod has not been read in time, so a crash in this term will cost the whole Lease")
	}
}

func (t *takeover) warnForbidden(err error) {
	t.e.announcement.forbidden.Do(func() {
		t.log.Warn("crash takeover lacks a permission, so a crashed leader's Lease has to expire",
			"rule", `{apiGroups: [""], resources: [pods], verbs: [get, watch]}`, "err", err)
	})
}

// follow watches the Pods of these holders from now on, and no others. A zero one is none.
func (t *takeover) follow(holders []crash.Process) {
	for holder, f := range t.following {
		if !slices.Contains(holders, holder) {
			f.stop()
			delete(t.following, holder)
		}
	}
	for _, holder := range holders {
		if t.e.cfg.Pod != "" && holder != (crash.Process{}) && t.following[holder] == nil {
			ctx, stop := context.WithCancel(t.ctx)
			f := &follower{takeover: t, holder: holder, stop: stop, reopen: make(chan struct{}, 1)}
			t.following[holder] = f
			t.running.Go(func() { f.run(ctx) })
		}
	}
}

// refresh replaces the watches on these holders, which may have fallen silent. A new one
// begins with the Pod as it is.
func (t *takeover) refresh(holders ...crash.Process) {
	for _, holder := range holders {
		if f := t.following[holder]; f != nil {
			select {
			case f.reopen <- struct{}{}:
			default:
			}
		}
	}
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
