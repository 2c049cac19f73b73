package chaos

import (
	"slices"
	"testing"

	"github.com/keelson/keelson/internal/slots"
)

// shardedHistory is one in which a and b work side by side, and x moves from a to b at 10 s.
func shardedHistory() *History {
	only := func(key string) slots.Set { return slots.Where(func(slot uint8) bool { return slot == slots.Of(key) }) }
	return &History{
		Operator: KeelsonShards, Span: during(0, 100),
		Terms: []Term{{Span: during(1, 100), ID: "a", Process: "a1"}, {Span: during(1, 100), ID: "b", Replica: 1, Process: "b1"}},
		Holdings: []Holding{
			{during(1, 10), "a1", only("x")}, {during(1, 10), "b1", only("y")}, {during(10, 100), "b1", only("x").Union(only("y"))},
		},
		Work: []Work{
			{Span: during(2, 9), Term: "a", Key: "x", Found: true, Token: 5},
			{Span: during(2, 9), Term: "b", Key: "y", Found: true, Token: 3},
			{Span: during(11, 12), Term: "b", Key: "x", Found: true, Token: 9},
		},
		Writes: []Write{
			{Term: "a", Key: "x", Token: 5, At: at(3), Accepted: true}, {Term: "b", Key: "y", Token: 3, At: at(4), Accepted: true},
			{Term: "b", Key: "x", Token: 9, At: at(11), Accepted: true},
		},
		Wants: []Want{{Span: Span{From: at(0)}, Key: "x", Stored: at(0)}, {Span: Span{From: at(1)}, Key: "y", Stored: at(1)}},
	}
}

func TestCheckerFindsEachBreachUnderShards(t *testing.T) {
	paused := func(h *History) { h.Faults = []Injection{{Span: during(8, 20), Kind: Pause, Process: "a1"}} }
	for name, test := range map[string]struct {
		change func(*History)
		want   []Promise
	}{
		"nothing":             {func(*History) {}, nil},
		"one key twice":       {func(h *History) { h.Work[0].To = at(11.001) }, []Promise{OneTerm}},
		"the same, if paused": {func(h *History) { paused(h); h.Work[0].To = at(20.5) }, nil},
		"a falling token":     {func(h *History) { h.Work[2].Token, h.Writes[2].Token = 4, 4 }, []Promise{TokensRise}},
		"a stale write": {func(h *History) {
			h.Writes = append(h.Writes, Write{Term: "a", Key: "x", Token: 5, At: at(12), Accepted: true})
		}, []Promise{NoStale}},
		"work in a slot that has moved": {func(h *History) {
			h.Work = append(h.Work, Work{Span: during(13, 14), Term: "a", Key: "x", Found: true, Token: 5, Late: true})
		}, []Promise{OneTerm, NoLateStart}},
		"a cache from before the gain": {func(h *History) {
			h.Wants[0].From, h.Wants[0].Stored, h.Work[2].Found = at(1.5), at(1.5), false
		}, []Promise{FreshCache}},
		"a key that its member leaves waiting": {func(h *History) {
			h.Work[1].Span, h.Writes = during(60, 61), nil
		}, []Promise{GivesWay}},
	} {
		h := shardedHistory()
		test.change(h)
		var got []Promise
		for _, v := range Check(h).Violations {
			got = append(got, v.Promise)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
