package shard

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/joint"
	"github.com/keelson/keelson/internal/slots"
	"github.com/keelson/keelson/internal/termcheck"
)

// TestNoOrderOfWritesPutsASlotInTwoEntries draws the races that a running group meets only by chance.
// Members decide on views of any age, and their writes land in any order, or much later.
func TestNoOrderOfWritesPutsASlotInTwoEntries(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := newRacingGroup(rapid.IntRange(2, 4).Draw(t, "members"))
		for range 30 {
			for _, m := range g.members {
				if rapid.IntRange(0, 3).Draw(t, "lags") < 3 {
					m.Observe(g.lease, false, time.Time{})
				}
				g.decide(t, m)
			}
			due := rapid.Permutation(g.sent).Draw(t, "order")
			late := min(len(due), rapid.IntRange(0, 3).Draw(t, "late"))
			g.sent = due[:late]
			for _, w := range due[late:] {
				g.land(w)
				if err := CheckEntries(g.lease); err != nil {
					t.Fatalf("%v, after %+v", err, w)
				}
			}
		}
	})
}

func TestOneWriteDropsASilentMemberAndTakesItsSlots(t *testing.T) {
	g := newRacingGroup(2)
	a, b := g.members[0], g.members[1]
	write := func(m *member, goal joint.Goal) {
		m.Observe(g.lease, false, time.Time{})
		g.land(m.Write(goal, nil))
		m.Observe(g.lease, false, time.Time{})
	}
	write(b, joint.Join)
	write(b, joint.Stay)
	write(a, joint.Stay)
	if held := a.entries[b.id].Slots.Len(); held != slots.Count/2 {
		t.Fatalf("the second member holds %d slots", held)
	}
	a.entries[b.id].since = time.Time{}
	if write(a, joint.Stay); len(a.Members) != 1 || a.entries[a.id].Slots != slots.Every {
		t.Error(g.lease.Annotations)
	}
}

// CheckEntries returns an error if a slot is in two entries of a Lease.
func CheckEntries(lease *coordinationv1.Lease) error {
	var held slots.Set
	for key, text := range lease.Annotations {
		id, isEntry := strings.CutPrefix(key, entryPrefix)
		if e, valid := parseEntry(id, text); isEntry && valid {
			if twice := held.Intersect(e.Slots); twice.Len() > 0 {
				return fmt.Errorf("%d slots are in two entries: %v", twice.Len(), lease.Annotations)
			}
			held = held.Union(e.Slots)
		}
	}
	return nil
}

// A racingGroup is members without their electors, and the writes that are on their way.
type racingGroup struct {
	members []*member
	lease   *coordinationv1.Lease
	sent    []joint.Write
}

// endlessTerm lets a member's table stay open.
type endlessTerm struct{ termcheck.Leadership }

func (endlessTerm) Check() error { return nil }

func newRacingGroup(size int) *racingGroup {
	g := &racingGroup{}
	for _, letter := range "abcd"[:size] {
		m := newMember("pod_" + strings.Repeat(string(letter), 12))
		m.Start(joint.Host{LeaseDuration: time.Hour, SkipCreateHold: true, Log: slog.New(slog.DiscardHandler)})
		m.table = slots.NewTable(endlessTerm{}, slots.Config{})
		g.members = append(g.members, m)
	}
	holder := g.members[0].NewHolder()
	g.lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{}}, Spec: coordinationv1.LeaseSpec{HolderIdentity: &holder}}
	g.members[0].Found(g.lease, 0, nil)
	g.lease.UID = "created"
	return g
}

// decide has a member send what it would, after something has happened to it.
func (g *racingGroup) decide(t *rapid.T, m *member) {
	goal := joint.Stay
	switch rapid.SampledFrom([]string{"nothing", "probation ends", "steps down", "too slow", "suspects", "only renews"}).Draw(t, "event") {
	case "probation ends":
		m.probation.cause = nil
	case "steps down":
		goal, m.probation.cause = joint.Leave, errSteppedDown
	case "too slow":
		goal, m.probation.cause = joint.Join, errTooSlow
	case "suspects":
		if s := m.entries[g.members[rapid.IntRange(0, len(g.members)-1).Draw(t, "suspect")].id]; s != nil {
			s.since = time.Time{}
		}
	case "only renews":
		goal = joint.Renew
	}
	if !m.included() {
		goal = joint.Join
	}
	if !m.Due(goal).Possible {
		return
	}
	if w := m.Write(goal, nil); !w.Release { // The group stays.
		g.sent = append(g.sent, w)
	}
}

func (g *racingGroup) land(w joint.Write) {
	for key, want := range w.Expect {
		if g.lease.Annotations[key] != want {
			return
		}
	}
	maps.Copy(g.lease.Annotations, w.Set)
	maps.DeleteFunc(g.lease.Annotations, func(key, _ string) bool { return slices.Contains(w.Remove, key) })
}
