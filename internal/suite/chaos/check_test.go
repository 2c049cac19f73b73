package chaos

import (
	"encoding/xml"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func at(seconds float64) time.Time { return time.Unix(1000, 0).Add(time.Duration(seconds * 1e9)) }

func during(from, to float64) Span { return Span{at(from), at(to)} }

// validHistory is a history in which a hands over to b at 10 s.
func validHistory() *History {
	return &History{
		Operator: Keelson, Span: during(0, 20),
		Terms: []Term{
			{Span: during(1, 10), ID: "a", Replica: 0, Process: "a1", Token: 5},
			{Span: during(10, 20), ID: "b", Replica: 1, Process: "b1", Token: 9},
		},
		Work: []Work{
			{Span: during(2, 3), Term: "a", Key: "key", Found: true, Address: "one"},
			{Span: during(11, 12), Term: "b", Key: "key", Found: true, Address: "one"},
		},
		Wants:      []Want{{Span: Span{From: at(0)}, Key: "key", Stored: at(0)}},
		Writes:     []Write{{Term: "a", At: at(2), Accepted: true}, {Term: "b", At: at(11), Accepted: true}},
		Exits:      []Exit{{At: at(10), Process: "a1", Asked: true}},
		Recoveries: []Recovery{{Span: during(10, 13), Replica: everyone, Wanted: []string{"key"}, Addresses: map[string][]string{"key": {"one"}}}},
	}
}

func TestCheckerFindsEachBreachAndNoOther(t *testing.T) {
	pause := func(h *History, process string, end float64) {
		h.Faults = append(h.Faults, Injection{Span: during(6, 14), Kind: Pause, Process: process})
		h.Terms[0].To = at(end)
	}
	lateWork := func(h *History, n int) {
		h.Work = append(h.Work, slices.Repeat([]Work{{Span: during(14.1, 14.2), Term: "a", Key: "key", Found: true}}, n)...)
	}
	// In waiting, b leads on, and reconciles a new key after some time.
	waiting := func(h *History, wait time.Duration, faults ...Injection) {
		h.To, h.Terms[1].To, h.Faults = at(100), at(100), faults
		h.Wants = append(h.Wants, Want{Span: Span{From: at(19)}, Key: "new", Stored: at(20)})
		h.Work = append(h.Work, Work{Span: Span{at(20).Add(wait), at(99)}, Term: "b", Key: "new", Found: true})
	}
	fault := func(kind Kind, replica int, to float64) Injection {
		return Injection{Span: during(20, to), Kind: kind, Replica: replica, Process: "b1"}
	}
	restore := func(h *History, seconds float64) { h.Restores = []time.Time{at(seconds)} }
	for name, test := range map[string]struct {
		change func(*History)
		want   []Promise
	}{
		"nothing":                          {func(*History) {}, nil},
		"an overlap of a microsecond":      {func(h *History) { h.Terms[0].To = at(10.000001) }, []Promise{OneTerm}},
		"a paused term that stops in time": {func(h *History) { pause(h, "a1", 14.9) }, nil},
		"a paused term that works on":      {func(h *History) { pause(h, "a1", 15.1) }, []Promise{OneTerm}},
		"another process's pause":          {func(h *History) { pause(h, "c1", 14.9) }, []Promise{OneTerm}},
		"the successor's pause":            {func(h *History) { pause(h, "b1", 14.9) }, []Promise{OneTerm}},
		"a stall": {func(h *History) {
			h.Terms[0].To, h.Stalls = at(11), map[string][]Span{"a1": {during(9, 10.5)}}
		}, nil},
		"a pause just after each check": {func(h *History) { pause(h, "a1", 14.9); lateWork(h, workers) }, nil},
		"new work after a pause":        {func(h *History) { pause(h, "a1", 14.9); lateWork(h, workers+1) }, []Promise{NoLateStart}},
		"work outside its term":         {func(h *History) { lateWork(h, 1) }, []Promise{OneTerm, NoLateStart}},
		"work that outlives its term":   {func(h *History) { h.Work[0].Span = during(9, 19) }, []Promise{OneTerm}},
		"a token that does not rise":    {func(h *History) { h.Terms[1].Token = 5 }, []Promise{TokensRise}},
		"a stale write refused":         {func(h *History) { h.Writes = append(h.Writes, Write{Term: "a", At: at(12)}) }, nil},
		"a stale write accepted": {func(h *History) {
			h.Writes = append(h.Writes, Write{Term: "a", At: at(12), Accepted: true})
		}, []Promise{NoStale}},
		"a write after the Lease was won back": {func(h *History) {
			h.Terms[0].Regained = []time.Time{at(11.5)}
			h.Writes = append(h.Writes, Write{Term: "a", At: at(12), Accepted: true})
		}, nil},
		"a key that failed":              {func(h *History) { h.Work[1].Address = "" }, []Promise{EveryKey}},
		"a key done before recovery":     {func(h *History) { h.Recoveries[0].From = at(11.5) }, []Promise{EveryKey}},
		"a replica that cannot lead":     {func(h *History) { h.Recoveries[0].Replica = 2 }, []Promise{EveryKey}},
		"two addresses":                  {func(h *History) { h.Recoveries[0].Addresses["key"] = []string{"one", "two"} }, []Promise{OneAddress}},
		"no address":                     {func(h *History) { h.Recoveries[0].Addresses = nil }, []Promise{OneAddress}},
		"a leaked address":               {func(h *History) { h.Recoveries[0].Addresses["gone"] = []string{"two"} }, []Promise{OneAddress}},
		"an address that changed":        {func(h *History) { h.Work[0].Address = "two" }, []Promise{OneAddress}},
		"an exit of its own":             {func(h *History) { h.Exits[0].Asked = false }, []Promise{NoRestart}},
		"a failure on the way to a stop": {func(h *History) { h.Exits[0].Status = 1 }, []Promise{NoRestart}},

		"a silence that is noticed in time":  {func(h *History) { waiting(h, silenceLimit, fault(SilentWatch, 1, 99)) }, nil},
		"a silence that is not":              {func(h *History) { waiting(h, silenceLimit+1, fault(SilentWatch, 1, 99)) }, []Promise{GivesWay}},
		"a wait for a list":                  {func(h *History) { waiting(h, waitLimit, fault(Unlistable, 1, 99)) }, nil},
		"too long a wait for a list":         {func(h *History) { waiting(h, waitLimit+1, fault(Unlistable, 1, 99)) }, []Promise{GivesWay}},
		"a wait long after lists work again": {func(h *History) { waiting(h, waitLimit, fault(Unlistable, 1, 25)) }, []Promise{GivesWay}},
		"a wait while another cannot list":   {func(h *History) { waiting(h, waitLimit, fault(Unlistable, 2, 99)) }, []Promise{GivesWay}},
		"a wait on a dead connection":        {func(h *History) { waiting(h, silenceLimit+10*time.Second, fault(BlackHole, 1, 21)) }, nil},
		"a wait in a pause":                  {func(h *History) { waiting(h, waitLimit+1, fault(Pause, 1, 60)) }, nil},
		"a wait that outlasts the term": {func(h *History) {
			waiting(h, waitLimit+1)
			h.Terms[1].To, h.Work = at(30), h.Work[:2]
		}, nil},
		"a wait for a key that is deleted":       {func(h *History) { waiting(h, waitLimit+1); h.Wants[1].To = at(30) }, nil},
		"a reconcile that does not find its key": {func(h *History) { waiting(h, 0); h.Work[2].Found = false }, []Promise{GivesWay}},
		"a term that starts in time":             {func(h *History) { waiting(h, waitLimit); h.Work, h.Recoveries = slices.Delete(h.Work, 1, 2), nil }, nil},
		"a term that never starts":               {func(h *History) { waiting(h, 0); h.Work, h.Recoveries = h.Work[:1], nil }, []Promise{GivesWay}},

		"a key deleted during the term":   {func(h *History) { h.Wants[0].To, h.Wants[0].Gone = at(9), at(10.5) }, nil},
		"a key deleted before the term":   {func(h *History) { h.Wants[0].To, h.Wants[0].Gone = at(8), at(9) }, []Promise{FreshCache}},
		"a key that the cache has missed": {func(h *History) { h.Work[1].Found = false }, []Promise{FreshCache}},

		"a token that falls at a restore":     {func(h *History) { restore(h, 10); h.Terms[1].Token = 3 }, nil},
		"a token that falls after a restore":  {func(h *History) { restore(h, 0.5); h.Terms[1].Token = 3 }, []Promise{TokensRise}},
		"a token that falls before a restore": {func(h *History) { restore(h, 15); h.Terms[1].Token = 3 }, []Promise{TokensRise}},
		"a stale write across a restore": {func(h *History) {
			restore(h, 10)
			h.Writes = append(h.Writes, Write{Term: "a", At: at(12), Accepted: true})
		}, []Promise{NoStale}},
		"an address that changed across a restore": {func(h *History) { restore(h, 10); h.Work[0].Address = "two" }, []Promise{OneAddress}},
		"a new address for a key that came back": {func(h *History) {
			h.Work[0].Address, h.Wants[0].To, h.Wants[0].Gone = "two", at(5), at(5)
			h.Wants = append(h.Wants, Want{Span: Span{From: at(10)}, Key: "key", Stored: at(10)})
		}, nil},
	} {
		h := validHistory()
		test.change(h)
		var got []Promise
		for _, v := range Check(h).Violations {
			got = append(got, v.Promise)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: broken %q, want %q", name, got, test.want)
		}
	}
}

func TestCheckerMeasures(t *testing.T) {
	h := validHistory()
	h.Terms[0].To = at(12)
	h.Faults = []Injection{{Span: during(3, 5), Kind: Pause, Process: "a1"}}
	h.Recoveries = append([]Recovery{{Span: during(0, 1), Replica: everyone}}, h.Recoveries...)
	if r := Check(h); r.Overlap != 2*time.Second || r.Leaderless != 3*time.Second || !slices.Equal(r.RecoveryTimes, []time.Duration{time.Second}) {
		t.Errorf("overlap %v, leaderless %v, recoveries %v", r.Overlap, r.Leaderless, r.RecoveryTimes)
	}
	h.Faults[0].Span = during(9, 10.5)
	if r := Check(h); r.Overlap != 500*time.Millisecond || r.Tolerated != time.Second {
		t.Errorf("after a pause: overlap %v, tolerated %v", r.Overlap, r.Tolerated)
	}
}

func TestWithoutLeavesExactlyWhatNoHoleCovers(t *testing.T) {
	spans := rapid.Custom(func(t *rapid.T) Span {
		return during(float64(rapid.IntRange(0, 20).Draw(t, "from")), float64(rapid.IntRange(0, 20).Draw(t, "to")))
	})
	rapid.Check(t, func(t *rapid.T) {
		s, holes := spans.Draw(t, "span"), rapid.SliceOfN(spans, 0, 5).Draw(t, "holes")
		for second := range 20 {
			covers := func(s Span) bool { return s.within(during(float64(second), float64(second+1))).length() > 0 }
			if got := slices.ContainsFunc(s.without(holes), covers); got != (covers(s) && !slices.ContainsFunc(holes, covers)) {
				t.Fatalf("second %d is left: %v", second, got)
			}
		}
	})
}

func TestTimelineShowsFaultsTermsWorkAndOverlaps(t *testing.T) {
	h := validHistory()
	h.Terms[0].To, h.Terms[0].Process = at(11), "<a&1>"
	h.Faults = []Injection{{Span: during(8, 9), Kind: "<odd>", Replica: everyone}}
	var text strings.Builder
	if err := WriteSVG(&text, []*Report{Check(h)}); err != nil {
		t.Fatal(err)
	}
	var svg struct {
		Rects []struct {
			Class string `xml:"class,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(text.String()), &svg); err != nil {
		t.Fatal(err)
	}
	got := map[string]int{}
	for _, rect := range svg.Rects {
		got[rect.Class]++
	}
	for class, want := range map[string]int{"fault": 1, "term": 2, "work": 2, "overlap": 1} {
		if got[class] != want+1 { // One is in the legend.
			t.Errorf("%d shapes of the class %s, want %d", got[class], class, want+1)
		}
	}
}
