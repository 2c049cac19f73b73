package requeue

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/slots"
)

// This file is what a run does differently under a group of package shard. It holds only the
// keys of its member's slots, and a slot starts as a term does: with a Resync.

var errNoShardKey = Terminal(errors.New("requeue: Config.ShardKey is required under a shard.Group, " +
	"or every member would reconcile every key; to run this queue on one member, use the group's GuardSingleton"))

// slotShift puts a key's slot in the top of its hash, so that an entry needs no room for it.
const slotShift = 24

func slotOf(hash uint32) uint8 { return uint8(hash >> slotShift) }

// A sharding is the state of a run under a group.
type sharding[K comparable] struct {
	*slots.Table
	synced  atomic.Uint64 // the latest gain from before a successful Resync; changed under the run's lock
	started chan struct{} // receives when that has risen

	// Guarded by the run's lock.
	early       map[K]uint32 // keys that came up before their slot's Resync, and their hashes
	behindSince time.Time    // since when some slot has waited for its Resync
}

func newSharding[K comparable](ctx context.Context) *sharding[K] {
	if table := slots.From(ctx); table != nil {
		return &sharding[K]{Table: table, started: make(chan struct{}, 1), early: map[K]uint32{}}
	}
	return nil
}

// admit returns a key's hash, and whether the key is this run's to reconcile.
func (r *run[K]) admit(key K) (hash uint32, ours bool) {
	if hash = hashOf(key); r.shards == nil {
		return hash, true
	}
	slot := slots.Of(r.cfg.ShardKey(key))
	return hash&(1<<slotShift-1) | uint32(slot)<<slotShift, r.shards.Grants().Running.Has(slot)
}

// reconcileInSlot does a worker's job within its slot's term, if that may start.
func (r *run[K]) reconcileInSlot(w *worker[K]) {
	e, s := w.job.entry, r.shards
	synced := s.synced.Load()
	ctx, leave, err := s.Enter(w.ctx, slotOf(e.hash), synced, func(waited time.Duration) error {
		return r.describe(w, waited, "lost its slot")
	})
	if err == nil {
		defer leave()
		r.reconcile(ctx, w)
		return
	}
	w.outcome = outcome{again: never}
	if errors.Is(err, slots.ErrTooNew) && r.lock() {
		if s.synced.Load() == synced {
			//mutant:skip A key that is added before its slot's Resync is not lost.
			s.early[e.key] = e.hash
		} else {
			w.outcome.again = 0
		}
		r.mu.Unlock()
	}
}

// movedAway reports whether a job's slot has been lost since it began.
func (r *run[K]) movedAway(w *worker[K]) bool {
	return r.shards != nil && !r.shards.Grants().Running.Has(slotOf(w.job.entry.hash))
}

// followSlots drops the keys of the slots that are lost, until the run ends.
func (r *run[K]) followSlots() {
	s := r.shards
	for before := s.Grants(); ; {
		select {
		case <-r.ctx.Done():
			return
		case <-before.Changed:
		}
		if !r.lock() {
			return
		}
		now := s.Grants()
		if before.Running.Minus(now.Running).Len() > 0 {
			r.backlog.dropExcept(now.Running)
			for key, hash := range s.early {
				if !now.Running.Has(slotOf(hash)) {
					delete(s.early, key)
				}
			}
		}
		s.noteBehind()
		r.unlock()
		before = now
	}
}

// behind counts the slots that wait for their Resync.
func (s *sharding[K]) behind() int { return s.Grants().After(s.synced.Load()).Len() }

// noteBehind starts the clock for slots that wait for their Resync. It is called with the lock held.
func (s *sharding[K]) noteBehind() {
	if s != nil && s.behindSince.IsZero() && s.behind() > 0 {
		s.behindSince = time.Now()
	}
}

// listable returns the latest gain whose slots a lister may list. ExtraResync may read the
// caches, so it follows Resync.
func (r *run[K]) listable(l *lister[K], grants *slots.Grants) uint64 {
	if l == r.extra {
		return r.shards.synced.Load()
	}
	return grants.Latest
}

// slotsToList returns the slots whose keys a lister's next call is to queue, and the gain that
// it covers. Between periods those are only the new ones, so that a gain disturbs no other key.
func (r *run[K]) slotsToList(l *lister[K]) (gain uint64, wanted slots.Set) {
	if r.shards == nil {
		return 0, slots.Every
	}
	grants := r.shards.Grants()
	gain, wanted = r.listable(l, grants), grants.Running
	//mutant:false A gain disturbs no other key.
	if !l.due.IsZero() {
		wanted = grants.After(l.gain)
	}
	return gain, wanted.Minus(grants.After(gain))
}

// awaitGain reports whether a lister has slots to list that it has yet to try, before the alarm rings.
func (r *run[K]) awaitGain(l *lister[K], alarm <-chan struct{}) bool {
	for {
		var changed <-chan struct{}
		if r.shards != nil {
			grants := r.shards.Grants()
			if r.listable(l, grants) > l.tried {
				return true
			}
			if changed = grants.Changed; l == r.extra {
				changed = r.shards.started
			}
		}
		select {
		case <-changed:
		case <-alarm:
			return false
		case <-r.ctx.Done():
			return false
		}
	}
}

// startSlots lets work start in the slots up to a gain. It is called with the lock held.
func (r *run[K]) startSlots(gain uint64) {
	s := r.shards
	s.synced.Store(gain)
	select {
	case s.started <- struct{}{}:
	default:
	}
	s.behindSince = time.Time{}
	s.noteBehind()
	now := r.stamp()
	for key, hash := range s.early {
		r.backlog.add(r.backlog.table.getOrCreate(key, hash), now, now)
	}
	s.early = map[K]uint32{}
}

// errBehind returns why some slots have not started, if that has lasted. It is called with the lock held.
func (r *run[K]) errBehind() error {
	const brief = 3 * time.Second // An ordinary join is too short to show.
	s := r.shards
	if s == nil || s.behindSince.IsZero() || r.resync.err == nil && time.Since(s.behindSince) < brief {
		return nil
	}
	if n := s.behind(); n > 0 {
		return fmt.Errorf("%d slots have had no successful Resync since they were gained", n)
	}
	return nil
}

// dropExcept lets go of the keys of all other slots. Those that are with a worker go when it is done.
func (b *backlog[K]) dropExcept(kept slots.Set) {
	for _, e := range b.table.buckets {
		for e != nil {
			next := e.chain
			if e.state != active && !kept.Has(slotOf(e.hash)) {
				b.drop(e)
			}
			e = next
		}
	}
}

// abandon takes a key back from its worker, and lets go of it.
func (b *backlog[K]) abandon(e *entry[K]) {
	b.active--
	delete(b.heard, e)
	b.drop(e)
}

func (b *backlog[K]) drop(e *entry[K]) {
	if e.state == ready && e.retry {
		b.retries.admitted--
	}
	b.unschedule(e)
	delete(b.failures, e)
	delete(b.waited, e)
	delete(b.writes, e.key)
	b.table.delete(e)
}
