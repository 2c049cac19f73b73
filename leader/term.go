package leader

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson/keelson/internal/joint"
	"github.com/keelson/keelson/internal/termcheck"
)

// Check returns nil only if ctx belongs to a term that is in progress, and has
// not been cancelled itself. Call it just before an action that only the leader
// may take.
//
// Unlike ctx.Err, it reads the clock and ends an expired term before it answers,
// so it is right even in a process that has just woken from a pause. It works
// through any derived context, [context.WithoutCancel] included. Outside a term
// its error matches [ErrNotLeader], and wraps the reason why the term ended.
func Check(ctx context.Context) error {
	t := termcheck.From(ctx)
	if t == nil {
		return fmt.Errorf("%w: the context belongs to no term", ErrNotLeader)
	}
	if err := t.Check(); err != nil {
		return err
	}
	return context.Cause(ctx)
}

// Token returns the fencing token of the term that ctx belongs to, even if that
// term has ended. A receiver that refuses any token lower than the highest it
// has seen is safe from every former leader.
//
// The token is the resourceVersion of the write that began the term. It rises
// with every term, unless the cluster's storage is restored or replaced. In a reconcile
// under package shard it is that of the key's slot, and compares only within one ShardKey.
func Token(ctx context.Context) (uint64, bool) {
	t, ok := termcheck.From(ctx).(interface{ Token() uint64 })
	if !ok {
		return 0, false
	}
	return t.Token(), t.Token() != 0
}

// A term is one stretch of leadership. Its methods are safe for concurrent use,
// and none waits for I/O.
//
// A term that is lost ends both of its contexts at once. One that ends by choice
// ends ctx first, and held only when its work has drained.
type term struct {
	ctx        context.Context // permission to work
	cancel     context.CancelCauseFunc
	held       context.Context // lasts while no other replica can be leading
	cancelHeld context.CancelCauseFunc

	releasing     context.Context
	markReleasing context.CancelFunc

	elector *Elector
	outer   termcheck.Term // another elector's term that this one runs within, or nil
	group   joint.Protocol // nil unless the term is a membership
	uid     types.UID
	holder  string
	token   uint64
	started time.Time

	deadline atomic.Pointer[time.Time]
	kept     atomic.Bool // see KeepLease
	deleted  atomic.Bool // the Lease was deleted while it was ours, and the view has yet to learn that

	mu      sync.Mutex // guards what follows
	timer   *time.Timer
	failure error // why renewal is failing, for the cause of expiry
	waits   []*func() error
	streams []stream
}

var _ termcheck.Leadership = (*term)(nil)

// newTerm begins the term that the write of r acquired.
func newTerm(ctx context.Context, e *Elector, r record, deadline time.Time) *term {
	t := &term{
		elector: e,
		outer:   termcheck.From(ctx),
		uid:     r.uid(),
		holder:  r.holder(),
		token:   r.version,
		started: time.Now(),
	}
	t.ctx, t.cancel = context.WithCancelCause(termcheck.With(ctx, t))
	within := context.Background()
	if outer, ok := t.outer.(termcheck.Leadership); ok {
		within = outer.Held()
	}
	t.held, t.cancelHeld = context.WithCancelCause(within)
	t.releasing, t.markReleasing = context.WithCancel(context.Background())
	t.deadline.Store(&deadline)

	t.mu.Lock()
	defer t.mu.Unlock()
	t.timer = time.AfterFunc(max(time.Until(deadline), 1), t.expire) // Positive: see package alarm.
	return t
}

// Check implements termcheck.Term.
func (t *term) Check() error { return t.check(t.ctx) }

// checkHeld is Check for the time until the term's work has drained.
func (t *term) checkHeld() error { return t.check(t.held) }

func (t *term) check(ctx context.Context) error {
	if t.outer != nil {
		if err := t.outer.Check(); err != nil {
			t.end(err)
		}
	}
	//mutant:false Check reads the clock.
	if t.held.Err() == nil && passed(*t.deadline.Load(), time.Now()) {
		t.expire()
	}
	if ctx.Err() != nil {
		return notLeader(context.Cause(ctx))
	}
	return nil
}

// Token implements termcheck.Leadership.
func (t *term) Token() uint64 { return t.token }

// History implements termcheck.Leadership.
func (t *term) History() termcheck.History {
	t.elector.mu.Lock()
	defer t.elector.mu.Unlock()
	return t.elector.history
}

// Held implements termcheck.Leadership.
func (t *term) Held() context.Context { return t.held }

// Deadline implements termcheck.Leadership.
func (t *term) Deadline() time.Time { return *t.deadline.Load() }

// Margin implements termcheck.Leadership. A process that was paused has used some of it.
func (t *term) Margin() time.Duration {
	cfg := &t.elector.cfg
	return max(cfg.LeaseDuration-cfg.RenewDeadline-max(time.Since(*t.deadline.Load()), 0), 0)
}

// KeepLease implements termcheck.Leadership.
func (t *term) KeepLease() { t.kept.Store(true) }

// Releasing implements termcheck.Leadership.
func (t *term) Releasing() context.Context { return t.releasing }

// passed compares by the monotonic clock, and then by the wall clock, because
// the monotonic one may stand still while the host is suspended.
func passed(deadline, now time.Time) bool {
	return !now.Before(deadline) || now.UnixNano() >= deadline.UnixNano()
}

// extend moves the deadline, unless it has already passed.
func (t *term) extend(deadline time.Time) {
	if t.checkHeld() != nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failure = nil
	t.deadline.Store(&deadline)
	if t.timer.Stop() {
		t.timer.Reset(time.Until(deadline))
	}
}

// recordFailure records why the term is not being extended.
func (t *term) recordFailure(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failure = err
}

// endIfContradicted ends the term if r, which must be newer than its start, contradicts it.
func (t *term) endIfContradicted(r record) {
	switch {
	//mutant:false A deletion ends the term.
	case r.lease == nil || r.uid() != t.uid:
		//mutant:true A deletion after the term says nothing of who leads.
		if t.group == nil && t.held.Err() == nil {
			t.deleted.Store(true)
		}
		t.lose(ErrDeleted)
		//mutant:false Another holder ends the term.
	case r.holder() != t.holder:
		t.lose(fmt.Errorf("%w: its holder is now %q", ErrDeposed, r.holder()))
		//mutant:false A member's term ends when its entry is removed.
	case t.group != nil && !t.group.Includes(r.lease):
		t.lose(fmt.Errorf("%w: this replica is no longer in its group", ErrDeposed))
	}
}

func (t *term) expire() {
	t.mu.Lock()
	failure := t.failure
	t.mu.Unlock()
	if failure == nil {
		t.lose(ErrExpired)
		return
	}
	t.lose(fmt.Errorf("%w (%s)", ErrExpired, failure.Error()))
}

// end ends the term, while the Lease stays ours. The first cause stands.
func (t *term) end(cause error) { t.cancel(cause) }

// lose ends the term, and with it the certainty that nobody else leads.
func (t *term) lose(cause error) {
	t.cancel(cause)
	t.cancelHeld(cause)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.timer.Stop()
}
