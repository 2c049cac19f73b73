package leader

import (
	"cmp"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

var errCoordinated = errors.New("the Lease has spec.strategy set, so the API server picks its holder: use another Lease, or clear the field")

// report sets or clears readErr or writeErr. It logs when an error begins, changes
// its kind or ends, and not at every retry.
func (e *Elector) report(current *error, err error) {
	before := *current
	if before == nil && err == nil {
		return
	}
	*current = err
	e.publish()
	switch {
	case err == nil:
		if e.readErr == nil && e.writeErr == nil {
			e.log.Info("the Lease can be used again")
		}
	case before == nil || apierrors.ReasonForError(before) != apierrors.ReasonForError(err):
		e.log.Warn("cannot use the Lease, and will keep trying", "err", err)
	}
}

// refused reports whether the server has said no, as opposed to not answering.
func (e *Elector) refused() bool {
	err := cmp.Or(e.readErr, e.writeErr)
	return apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || apierrors.IsNotFound(err)
}

// announce tells Status, the log and the hooks how the view differs from before.
func (e *Elector) announce(before record) {
	e.publish()
	if e.view.coordinated() && !before.coordinated() {
		e.log.Warn("will not take the Lease", "err", errCoordinated)
	}
	from, to := before.holder(), e.view.holder()
	if from == to {
		return
	}
	if to != "" && !e.view.ours() {
		e.log.Info("standing by", "holder", to)
	}
	if hook := e.cfg.Hooks.HolderChanged; hook != nil {
		hook(HolderChange{From: from, To: to})
	}
}

func (e *Elector) publish() {
	s := Status{Holder: e.view.holder(), Err: cmp.Or(e.readErr, e.writeErr)}
	if s.Err == nil && e.view.coordinated() {
		s.Err = errCoordinated
	}
	if e.view.holding(time.Now()) {
		s.HoldUntil = e.view.holdUntil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.status = s
}
