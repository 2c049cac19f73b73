package termcheck

import (
	"context"
	"time"
)

// Leadership is a Term that an elector grants, as opposed to one made by a test.
type Leadership interface {
	Term

	// StepDown ends the term, so that another replica can lead.
	StepDown(cause error)

	// ShowWait adds what reason returns to the elector's Status, unless it is nil.
	// That lasts until the term ends, or hide is called.
	ShowWait(reason func() error) (hide func())

	// History returns what the elector has seen happen to the API server.
	History() History

	// Held returns a context that outlasts the term while its work drains. It ends when
	// the elector stops renewing the Lease, or has lost it.
	Held() context.Context

	// Margin returns how long work may take to stop, from now, once the Lease is lost.
	Margin() time.Duration

	// KeepLease makes the elector leave the Lease to expire after this term.
	KeepLease()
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
