package slots

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/termcheck"
)

// A Table is the slots of one membership. Each is a term of its own. One that has been lost
// stays busy until all the work that entered it has left, and only then may be given up.
//
// Its methods are safe for concurrent use, and none waits.
type Table struct {
	member termcheck.Leadership
	cfg    Config
	grants atomic.Pointer[Grants]

	mu     sync.Mutex
	slots  [Count]*slot // nil for those that are idle
	busy   Set          // the others
	closed bool
}

// Config says how a [Table] reports on the slots that it has lost.
type Config struct {
	// Drained is called when one has become idle. It must not block, or use the table.
	Drained func()
	// Stuck is called when work has outlived its slot by StopTimeout, unless that is negative.
	Stuck       func(error)
	StopTimeout time.Duration
}

type slot struct {
	term  termcheck.Part
	work  map[*work]struct{}
	lost  bool
	limit *time.Timer // on the drain
}

type work struct {
	cancel   context.CancelCauseFunc
	describe func(waited time.Duration) error
}

// Grants is a snapshot of the slots in which work may start. It is never modified.
type Grants struct {
	Running Set
	// Latest counts the gains so far. Work on a slot must rest on nothing older than its gain, so
	// a caller notes this number, brings its caches up to date, and passes it to [Table.Enter].
	Latest uint64
	// Changed is closed when there is a newer snapshot.
	Changed chan struct{}

	gain [Count]uint64
}

// After returns the running slots that came with a later gain than the given one.
func (g *Grants) After(gain uint64) Set {
	return Where(func(slot uint8) bool { return g.Running.Has(slot) && g.gain[slot] > gain })
}

// NewTable returns an empty table for a member's term.
func NewTable(member termcheck.Leadership, cfg Config) *Table {
	t := &Table{member: member, cfg: cfg}
	t.grants.Store(&Grants{Changed: make(chan struct{})})
	return t
}

type tableKey struct{}

// With returns a copy of ctx that carries t.
func With(ctx context.Context, t *Table) context.Context {
	return context.WithValue(ctx, tableKey{}, t)
}

// From returns the table of ctx's innermost term, or nil. Within one slot, or under a further
// elector, there is nothing left to divide.
func From(ctx context.Context) *Table {
	if t, ok := ctx.Value(tableKey{}).(*Table); ok && t.member == termcheck.From(ctx) {
		return t
	}
	return nil
}

// Grants returns the latest snapshot.
func (t *Table) Grants() *Grants { return t.grants.Load() }

// Busy returns the slots that are running or draining, and whether more may be gained.
func (t *Table) Busy() (busy Set, open bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.busy, !t.closed && t.member.Check() == nil
}

// Gain begins a term for each of the slots that is idle.
func (t *Table) Gain(gained Set, token uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if gained = gained.Minus(t.busy); t.closed || gained.Len() == 0 {
		return
	}
	t.busy = t.busy.Union(gained)
	t.publish(func(g *Grants) {
		g.Running, g.Latest = g.Running.Union(gained), g.Latest+1
		for i := range gained.All() {
			t.slots[i], g.gain[i] = &slot{term: t.member.Divide(token), work: map[*work]struct{}{}}, g.Latest
		}
	})
}

// Lose ends the terms of those of the slots that are running, and cancels their work.
func (t *Table) Lose(lost Set, cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lose(lost, cause)
}

// Close loses every slot, for good.
func (t *Table) Close(cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	t.lose(Every, cause)
}

func (t *Table) lose(lost Set, cause error) {
	if lost = lost.Intersect(t.Grants().Running); lost.Len() == 0 {
		return
	}
	t.publish(func(g *Grants) { g.Running = g.Running.Minus(lost) })
	for i := range lost.All() {
		s := t.slots[i]
		s.lost = true
		s.term.End(cause)
		for w := range s.work {
			w.cancel(cause)
		}
		if t.freeIfDrained(i); t.slots[i] != nil && t.cfg.StopTimeout > 0 {
			s.limit = time.AfterFunc(t.cfg.StopTimeout, func() { t.reportStuck(s) })
		}
	}
}

func (t *Table) publish(change func(*Grants)) {
	next := *t.Grants()
	next.Changed = make(chan struct{})
	change(&next)
	close(t.grants.Swap(&next).Changed)
}

func (t *Table) freeIfDrained(i uint8) {
	s := t.slots[i]
	//mutant:false A slot is busy until its work has returned.
	if len(s.work) > 0 {
		return
	}
	if s.limit != nil {
		s.limit.Stop()
	}
	s.term.Release()
	t.slots[i], t.busy = nil, t.busy.Minus(only(i))
	t.cfg.Drained()
}

func (t *Table) reportStuck(s *slot) {
	var describe func(time.Duration) error
	t.mu.Lock()
	for w := range s.work {
		describe = w.describe
	}
	t.mu.Unlock()
	if describe != nil {
		t.cfg.Stuck(describe(t.cfg.StopTimeout))
	}
}

// The errors of [Table.Enter].
var (
	ErrNotHeld = errors.New("the slot is not this member's")
	ErrTooNew  = errors.New("the slot was gained after the caller's caches were brought up to date")
)

// Enter returns a copy of ctx that belongs to the slot's term, and ends with it. The slot is
// not given up before leave is called. Describe returns an ErrStuck that names the work.
//
// The caller's state must be no older than the given gain; see [Grants].
func (t *Table) Enter(
	ctx context.Context, i uint8, gain uint64, describe func(waited time.Duration) error,
) (_ context.Context, leave func(), _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.slots[i]
	switch {
	case s == nil || s.lost || s.term.Check() != nil:
		return nil, nil, ErrNotHeld
		//mutant:false No work starts in a slot on state from before its gain.
	case t.Grants().gain[i] > gain:
		return nil, nil, ErrTooNew
	}
	ctx, cancel := context.WithCancelCause(termcheck.With(ctx, s.term))
	w := &work{cancel, describe}
	s.work[w] = struct{}{}
	return ctx, func() {
		cancel(nil)
		t.mu.Lock()
		defer t.mu.Unlock()
		if delete(s.work, w); s.lost {
			t.freeIfDrained(i)
		}
	}, nil
}
