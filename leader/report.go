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
func (c *campaign) report(current *error, err error) {
	before := *current
	if before == nil && err == nil {
		return
	}
	*current = err
	c.publish()
	switch {
	case err == nil:
		if c.readErr == nil && c.writeErr == nil {
			c.log.Info("the Lease can be used again")
		}
	case before == nil || apierrors.ReasonForError(before) != apierrors.ReasonForError(err) || missingVerb(before) != missingVerb(err):
		c.log.Warn("cannot use the Lease, and will keep trying", "err", err)
	}
}

// refused reports whether the server has said no, as opposed to not answering.
func (c *campaign) refused() bool {
	err := cmp.Or(c.readErr, c.writeErr)
	return apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || apierrors.IsNotFound(err)
}

// announce tells Status, the log and the hooks how the view differs from before.
func (c *campaign) announce(before record) {
	c.publish()
	if c.view.coordinated() && !before.coordinated() {
		c.log.Warn("will not take the Lease", "err", errCoordinated)
	}
	from, to := before.holder(), c.view.holder()
	if delay := c.view.takeoverDelay; to == "" && c.view.lease != nil && delay > 0 && !c.view.same(before) {
		c.log.Info("the Lease has no holder, but its last one may still be working", "wait", max(delay, c.view.deletedUntil.Sub(c.confirmed)))
	}
	if from == to {
		return
	}
	if to != "" && !c.view.ours() && !c.group.Joint {
		c.log.Info("standing by", "holder", to)
	}
	notify(c.holderChanged, c.cfg.Hooks.HolderChanged, HolderChange{From: from, To: to})
}

func (c *campaign) publish() {
	s := Status{Holder: c.view.holder(), HoldUntil: c.view.deletedUntil, Err: cmp.Or(c.readErr, c.writeErr)}
	if s.Err == nil && c.view.coordinated() {
		s.Err = errCoordinated
	}
	if c.view.holding(time.Now()) {
		s.HoldUntil = c.view.holdUntil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.status = s
}
