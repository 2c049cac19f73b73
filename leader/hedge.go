package leader

import (
	"cmp"
	"context"
	"errors"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/errclass"
)

// A request that has had no reply may be on a dead connection, or at a slow server.
// The elector cannot tell which, so it lets the request run, and tries the spare
// connection beside it. The first answer counts.

// An attempt tries to get an answer through one connection.
type attempt func(context.Context, *connection) (record, error)

type answer struct {
	record
	err error
}

// conclusive reports whether waiting for the other attempt could not change the outcome.
func (a answer) conclusive() bool { return a.err == nil || errors.Is(a.err, errSuperseded) }

// errSuperseded is errStale for a read that has shown a record other than ours.
// A mere conflict may have been with our own other attempt.
var errSuperseded = errors.Join(errStale)

// hedge makes the first attempt, and the second too if that takes half of its time.
func (c *client) hedge(ctx context.Context, first, second attempt) (record, error) {
	ctx, cancel := context.WithTimeout(ctx, c.cfg.requestTimeout())
	defer cancel()
	current, spare := c.current.Load(), c.spare
	firstDone := c.start(ctx, current, first)
	slow := alarm.New(c.cfg.requestTimeout() / 2)
	defer slow.Stop()
	select {
	case a := <-firstDone:
		spare.close() // Left idle, it could die unseen, and fail when it is next needed.
		return a.record, a.err
	case <-slow.C:
	}

	secondDone := c.start(ctx, spare, c.retrying(second))
	var a, b answer
	select {
	case a = <-firstDone:
		if a.conclusive() || !errors.Is(a.err, errStale) {
			cancel()
		}
		b = <-secondDone
	case b = <-secondDone:
		if b.conclusive() {
			cancel()
		}
		a = <-firstDone
	}
	switch {
	case errors.Is(b.err, ErrStuck):
		return record{}, b.err
	case a.conclusive(), errors.Is(a.err, ErrStuck):
		return a.record, a.err
	case b.conclusive():
		c.current.Store(spare)
		c.spare = current
		return b.record, b.err
	case errors.Is(a.err, context.DeadlineExceeded):
		return record{}, b.err // It may have had an answer.
	}
	return record{}, a.err
}

func (c *client) start(ctx context.Context, conn *connection, try attempt) <-chan answer {
	done := make(chan answer, 1)
	go func() {
		r, err := unlessStuck(c.cfg, func() (record, error) { return try(ctx, conn) })
		done <- answer{r, err}
	}()
	return done
}

// retrying repeats an attempt until it is conclusive, or ctx ends.
func (c *client) retrying(try attempt) attempt {
	return func(ctx context.Context, conn *connection) (record, error) {
		var last error
		for failures := 1; ; failures++ {
			r, err := try(ctx, conn)
			if (answer{r, err}).conclusive() {
				return r, err
			}
			if ctx.Err() != nil {
				return record{}, cmp.Or(last, err)
			}
			last = err
			asked, _ := errclass.RetryAfter(err)
			if !alarm.Sleep(ctx, max(asked, c.cfg.retryDelay(failures))) {
				return record{}, err
			}
		}
	}
}

// write sends lease.
func (c *client) write(
	ctx context.Context, lease *coordinationv1.Lease, send func(context.Context, *connection, *coordinationv1.Lease) (record, error),
) (record, error) {
	return c.conditional(ctx, func(ctx context.Context, conn *connection) (record, error) { return send(ctx, conn, lease.DeepCopy()) },
		func(r record) bool { return r.isResultOf(lease) }, func(r record) bool { return r.isBasisOf(lease) })
}

// conditional hedges a write. Its second attempt reads first, since the reply may be all that
// is missing. Both writes have the same precondition, so at most one takes effect.
func (c *client) conditional(ctx context.Context, write attempt, isResult, isBasis func(record) bool) (record, error) {
	return c.hedge(ctx, write, func(ctx context.Context, conn *connection) (record, error) {
		stored, err := c.sendGet(ctx, conn)
		switch {
		case err != nil:
			return record{}, err
			//mutant:true Only a record that we wrote acknowledges a write.
		case isResult(stored):
			return stored, nil
		case isBasis(stored):
			return write(ctx, conn)
		}
		return record{}, errSuperseded
	})
}

// isResultOf reports whether r is what the write of lease stored. Our identity and
// the time of renewal make each write's spec unique.
func (r record) isResultOf(lease *coordinationv1.Lease) bool {
	return r.lease != nil && (lease.UID == "" || lease.UID == r.uid()) && equality.Semantic.DeepEqual(r.lease.Spec, lease.Spec)
}

// isBasisOf reports whether r is the record that the write of lease replaces.
func (r record) isBasisOf(lease *coordinationv1.Lease) bool {
	if r.lease == nil {
		return lease.UID == "" && lease.ResourceVersion == ""
	}
	return lease.UID == r.uid() && lease.ResourceVersion == r.lease.ResourceVersion
}
