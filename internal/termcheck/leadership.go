package termcheck

import (
	"context"
	"time"
)

// Leadership is a Term that an elector grants, as opposed to one made by a test.
type Leadership interface {
	Term

	// Token returns the fencing token, or 0 if there is none.
	Token() uint64

	// Divide begins a term within this one, for one slot of a group's member.
	Divide(token uint64) Part

	// StepDown ends the term, so that another replica can lead.
	StepDown(cause error)

	// ShowWait adds what reason returns to the elector's Status, unless it is nil.
	// That lasts until the term ends, or hide is called.
	ShowWait(reason func() error) (hide func())

	// Waiting returns what those reasons say now.
	Waiting() error

	// History returns what the elector has seen happen to the API server.
	History() History

	// Held returns a context that outlasts the term while its work drains. It ends when
	// the elector stops renewing the Lease, or has lost it.
	Held() context.Context

	// Deadline returns when the term would expire without another renewal. The margin follows it.
	Deadline() time.Time

	// Margin returns how long work may take to stop, from now, once the Lease is lost.
	Margin() time.Duration

	// KeepLease makes the elector leave the Lease to expire after this term.
	KeepLease()

	// Releasing returns a context that ends just before the elector sends a release after this term.
	Releasing() context.Context
}

// A Part is a term within another, which it cannot outlast. StepDown ends that other too.
type Part interface {
	Leadership

	// End ends the part, while no other replica can yet work in its place.
	End(cause error)

	// Release says that its work has drained, so that another replica soon may.
	Release()
}

// History holds when things were last seen to happen. A zero time means never.
type History struct {
	Restored time.Time // the server's storage went back to an earlier state
	Outage   time.Time // a request for the Lease failed
}

// StepDown ends the term that ctx carries. It returns false if there is none.
func StepDown(ctx context.Context, cause error) bool {
	l, ok := From(ctx).(Leadership)
	if ok {
		l.StepDown(cause)
	}
	return ok
}

// ShowWait is [Leadership.ShowWait] for the term that ctx carries, if any.
func ShowWait(ctx context.Context, reason func() error) (hide func()) {
	if l, ok := From(ctx).(Leadership); ok {
		return l.ShowWait(reason)
	}
	return func() {}
}

// HistoryOf is [Leadership.History] for the term that ctx carries, if any.
func HistoryOf(ctx context.Context) History {
	if l, ok := From(ctx).(Leadership); ok {
		return l.History()
	}
	return History{}
}
