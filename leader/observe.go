package leader

import (
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// observeEvent takes in a watch event, and reports whether it was news. A reply can
// overtake an event, and the older record must not then replace the newer one.
func (c *campaign) observeEvent(r record) (changed bool) {
	//mutant:false An event that a reply has overtaken is ignored.
	if r.version <= c.view.version {
		return false
	}
	c.observe(r)
	return true
}

// observeReply takes in a record from a read or a write. Unlike an event, that is
// never older than the view, unless storage has gone back.
func (c *campaign) observeReply(r record) {
	c.throttledUntil = time.Time{}
	//mutant:false A fall in the Lease's version is taken as a restore.
	if r.version != 0 && r.version < c.view.version {
		c.noteRestore(r)
	}
	c.watcher.checkDelivery(r.version)
	c.observe(r)
	c.takeover.refresh(c.group.Overdue...)
}

func (c *campaign) noteRestore(r record) {
	c.mu.Lock()
	c.history.Restored = time.Now()
	c.mu.Unlock()
	t := c.term.Load()
	c.view.rewind(t != nil && t.checkHeld() == nil)
	c.watcher.forget(c.view.version)
	if t != nil {
		t.lose(ErrRestored)
	}
	c.log.Warn("the Lease went back to an earlier state, so the cluster's storage was restored", "from", c.view.version, "to", r.version)
}

// observe makes r the view, and acts on what has changed.
func (c *campaign) observe(r record) {
	// A group writes so often that its version may soon be past the one that was erased.
	//mutant:false An earlier state of a group's record is taken as a restore.
	if c.joint != nil && !c.view.rewound && (c.joint.Precedes(r.lease) || r.precedes(c.view.record)) {
		c.noteRestore(r)
	}
	if t := c.term.Load(); t != nil {
		//mutant:skip A read ends the term when there is no event.
		t.endIfContradicted(r)
		if t.deleted.Swap(false) && !c.view.rewound {
			c.view.aloneUntil = *t.deadline.Load()
		}
	}
	before, rewound := c.view.record, c.view.rewound
	c.confirmed = time.Now()
	longHold := c.view.noteDeletion(r, c.confirmed)
	if c.joint != nil {
		c.group = c.joint.Observe(r.lease, rewound, c.view.deletedUntil)
		c.view.member = c.group.Member
	}
	message := "created the Lease, and will lead after a hold: it may have been deleted under a leader that is still working"
	if rewound {
		message = "the restored Lease names this replica, which will lead after a hold: a later leader may still be working"
	}
	if hold := c.view.observe(r, c.confirmed); hold {
		c.log.Info(message, "hold", c.view.holdUntil.Sub(c.confirmed))
	} else if longHold {
		c.log.Info("the hold is longer than usual: the Lease was deleted under a holder that may still be working",
			"hold", c.view.deletedUntil.Sub(c.confirmed))
	}
	if !rewound && c.landed(before) {
		c.unanswered.note(c.confirmed, c.cfg.LeaseDuration)
	}
	if c.group.Reshaped || !c.group.Joint && !c.view.ours() && r.lease != nil && !r.same(before) {
		// Someone else is using the Lease, so no earlier write of ours can still land.
		c.claimed, c.failures, c.retryAt = false, 0, time.Time{}
		if !apierrors.IsForbidden(c.writeErr) { // That would happen again.
			c.report(&c.writeErr, nil)
		}
	}
	c.claimed = c.claimed || c.view.ours()
	c.takeover.follow(append(slices.Clip(c.group.Peers), c.view.rival()))
	c.announce(before)
}
