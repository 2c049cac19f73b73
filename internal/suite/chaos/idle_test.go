package chaos

import (
	"maps"
	"testing"
	"time"
)

func TestIdleTimeHasOneCauseForEachMoment(t *testing.T) {
	h := &History{
		Operator: Keelson, Span: during(0, 40),
		Terms: []Term{{Span: during(3, 12), ID: "a", Process: "a1"}, {Span: during(15, 20), ID: "b", Process: "b1"}, {Span: during(30, 40), ID: "c", Process: "c1"}},
		Work:  []Work{{Span: during(4, 5), Term: "a"}, {Span: during(15, 16), Term: "b"}, {Span: during(30, 31), Term: "c"}},
		Faults: []Injection{
			{Span: during(10, 12), Kind: Pause, Process: "a1"}, {Span: during(20, 20), Kind: DeleteLease}, {Span: during(19, 26), Kind: RestartEtcd},
		},
		Writes: []Write{{Term: "a", At: at(13)}}, // It was refused.
	}
	for _, busy := range []Span{during(4, 10), during(15, 20), during(30, 32), during(38, 40)} {
		last := busy.To.Add(-cycle)
		for at := busy.From; at.Before(last); at = at.Add(cycle) {
			h.Writes = append(h.Writes, Write{At: at, Accepted: true})
		}
		h.Writes = append(h.Writes, Write{At: last, Accepted: true})
	}
	want := map[Cause]time.Duration{
		CheckingCache: time.Second, NotWriting: 6 * time.Second, ServerDown: 6 * time.Second, LeaseNew: (3 + 4) * time.Second, LeaderGone: 5 * time.Second,
	}
	if r := Check(h); r.Idle != 25*time.Second || !maps.Equal(r.IdleBy, want) {
		t.Errorf("%v, of which %v", r.Idle, r.IdleBy)
	}
}

func TestALeaderThatSeesItsLeaseDeletedIsNotIdleForAHold(t *testing.T) {
	r := simulate(t, Plan{Schedule: []Burst{{{Kind: DeleteLease}}}}, nil)
	if len(r.Violations) > 0 || len(r.Terms) != 2 || r.IdleBy[LeaseNew] != leaseDuration { // That is the first install's.
		t.Errorf("%d terms, %v, %v", len(r.Terms), r.IdleBy, r.Violations)
	}
}
