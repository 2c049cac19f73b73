package leader_test

import (
	"flag"
	"fmt"
	"slices"
	"testing"
)

// This file searches every state of an abstract election in which the Lease is deleted. It checks the
// rule by which a leader resumes without a hold. The state machine tests the code that follows it.

var modelReplicas = flag.Int("model-replicas", 2, "how many replicas the model has, up to 3")

// In ticks.
const (
	modelRenewDeadline = 2
	modelLeaseDuration = 3
)

type modelLease struct {
	exists bool
	holder int8 // a replica's index, plus 1
	inHold bool // nobody has acquired it since it was created
}

type modelReplica struct {
	leading, working bool // work may outlast its term until the Lease could have expired
	sinceRenewal     int8

	seen     modelLease
	current  bool // nothing has been written since it was seen
	sameUID  bool // nor has it been deleted
	unmoved  int8 // how long it has been seen as it is
	cleared  bool // this UID names the replica, and its hold has begun
	hold     int8
	creating bool // a create is on its way, and may land at any time

	alone int8 // for how long no other replica can begin a term
	free  bool // so the record that it has seen may be taken
}

type modelState struct {
	lease    modelLease
	replicas [3]modelReplica
}

// A modelRule is the rule, or with a field set, one that leaves a condition out.
type modelRule struct{ pastTheDeadline, afterARelease bool }

func (s modelState) written(lease modelLease) modelState {
	for i := range s.replicas {
		r := &s.replicas[i]
		r.current, r.sameUID = false, r.sameUID && s.lease.exists && lease.exists
	}
	s.lease = lease
	return s
}

func (s modelState) read(i int) modelState {
	r, ours := &s.replicas[i], s.lease.holder == int8(i+1)
	if r.leading && !r.sameUID {
		r.alone = modelRenewDeadline - r.sinceRenewal
	}
	r.leading, r.cleared = r.leading && r.sameUID && ours, r.cleared && r.sameUID && ours
	if !r.current {
		r.unmoved, r.free = 0, r.alone > 0 && s.lease.inHold && !ours
	}
	if !ours {
		r.hold = 0
	} else if !r.cleared {
		if r.cleared, r.hold = true, modelLeaseDuration; r.alone > 0 {
			r.hold = 0
		}
	}
	r.seen, r.current, r.sameUID = s.lease, true, s.lease.exists
	return s
}

func (s modelState) tick(rule modelRule) modelState {
	for i := range s.replicas[:*modelReplicas] {
		r := &s.replicas[i]
		r.unmoved, r.hold = min(r.unmoved+1, modelLeaseDuration), max(r.hold-1, 0)
		if !rule.pastTheDeadline {
			r.alone = max(r.alone-1, 0)
		}
		if r.working {
			r.sinceRenewal++
		}
		r.leading, r.working = r.leading && r.sinceRenewal < modelRenewDeadline, r.working && r.sinceRenewal < modelLeaseDuration
	}
	return s
}

// next calls step with each state that can follow. A replica that takes no step is cut off or paused.
func (s modelState) next(rule modelRule, step func(string, modelState)) {
	step("a tick", s.tick(rule))
	step("the Lease is deleted", s.written(modelLease{}))
	for i, r := range s.replicas[:*modelReplicas] {
		self := int8(i + 1)
		do := func(name string, from modelState, change func(*modelReplica)) {
			change(&from.replicas[i])
			step(fmt.Sprintf("%c %s", 'a'+i, name), from)
		}
		do("reads", s.read(i), func(*modelReplica) {})
		do("stops working", s, func(r *modelReplica) { r.leading, r.working = false, false })
		do("restarts", s, func(r *modelReplica) { *r = modelReplica{} })
		if !r.seen.exists {
			do("sends a create", s, func(r *modelReplica) { r.creating = true })
		}
		if r.creating && !s.lease.exists {
			do("creates it", s.written(modelLease{true, self, true}), func(r *modelReplica) { r.creating = false })
		}
		if !r.current || !s.lease.exists { // Any other write would be refused.
			continue
		}
		ours, held := r.seen.holder == self, s.written(modelLease{true, self, false})
		switch {
		case r.leading:
			do("renews", held.read(i), func(r *modelReplica) { r.sinceRenewal = 0 })
		case r.working, ours && r.hold > 0:
		case ours, r.seen.holder == 0, r.unmoved == modelLeaseDuration, r.free:
			held.replicas[i].cleared, held.replicas[i].hold = true, 0
			do("acquires it, and the reply is lost", held, func(*modelReplica) {})
			do("begins a term", held.read(i), func(r *modelReplica) { r.leading, r.working, r.sinceRenewal = true, true, 0 })
			if ours {
				do("releases it", s.written(modelLease{exists: true}), func(r *modelReplica) {
					if !rule.afterARelease {
						r.alone = 0
					}
				})
			}
		}
	}
}

// findOverlap returns the shortest way to two replicas at work, or nil, and how many states it saw.
func findOverlap(rule modelRule) (way []string, states int) {
	type origin struct {
		from modelState
		step string
	}
	var start modelState
	seen, queue := map[modelState]origin{start: {}}, []modelState{start}
	for ; len(queue) > 0; queue = queue[1:] {
		s := queue[0]
		if len(slices.DeleteFunc(slices.Clone(s.replicas[:]), func(r modelReplica) bool { return !r.working })) > 1 {
			for ; s != start; s = seen[s].from {
				way = append(way, seen[s].step)
			}
			slices.Reverse(way)
			return way, len(seen)
		}
		s.next(rule, func(step string, next modelState) {
			for i, r := range next.replicas {
				if !r.working { // It no longer matters, and would multiply the states.
					next.replicas[i].sinceRenewal = 0
				}
			}
			if _, known := seen[next]; !known {
				seen[next], queue = origin{s, step}, append(queue, next)
			}
		})
	}
	return nil, len(seen)
}

func TestModelOfResumingAfterADeletion(t *testing.T) {
	t.Parallel()
	way, states := findOverlap(modelRule{})
	if t.Log(states, "states"); way != nil {
		t.Errorf("two replicas work at once after %q", way)
	}
	for _, rule := range []modelRule{{pastTheDeadline: true}, {afterARelease: true}} {
		way, _ := findOverlap(rule)
		if t.Logf("%+v: %q", rule, way); way == nil {
			t.Errorf("%+v should not be safe", rule)
		}
	}
}
