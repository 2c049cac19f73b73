package chaos

import (
	"slices"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/slots"
)

// A Message is what a process reports about itself.
type Message struct {
	Event Event
	At    time.Time
	Since time.Time // for a stall
	Token uint64

	Slots slots.Set

	Found, SteppedDown, Late bool

	Term, Key, Address string
}

// An Event is the subject of a Message.
type Event int

const (
	termBegan Event = iota
	termRegained
	termEnded
	workBegan
	workEnded
	stalled
	slotsChanged
)

// A recorder builds a History. It is safe for concurrent use.
type recorder struct {
	mu sync.Mutex
	History
	terms   map[string]int  // the index of each term
	working map[job]int     // the index of each reconcile in progress
	ensured map[string]Work // the latest success of each key
}

type job struct{ term, key string }

func newRecorder(operator Operator) *recorder {
	return &recorder{
		History: History{Operator: operator, Span: Span{From: time.Now()}, Stalls: map[string][]Span{}},
		terms:   map[string]int{}, working: map[job]int{}, ensured: map[string]Work{},
	}
}

func (r *recorder) update(change func(*History)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.History)
}

// apply adds a process's message to the history.
func (r *recorder) apply(replica int, process string, m Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch j := (job{m.Term, m.Key}); m.Event {
	case termBegan:
		r.terms[m.Term] = len(r.Terms)
		r.Terms = append(r.Terms, Term{Span: Span{From: m.At}, ID: m.Term, Replica: replica, Process: process, Token: m.Token})
	case termRegained:
		t := &r.Terms[r.terms[m.Term]]
		t.Regained = append(t.Regained, m.At)
	case termEnded:
		t := &r.Terms[r.terms[m.Term]]
		t.To, t.SteppedDown = m.At, m.SteppedDown
	case workBegan:
		r.working[j] = len(r.Work)
		r.Work = append(r.Work, Work{Span: Span{From: m.At}, Term: m.Term, Key: m.Key, Found: m.Found, Token: m.Token, Late: m.Late})
	case workEnded:
		w := &r.Work[r.working[j]]
		if w.To, w.Address = m.At, m.Address; m.Address != "" {
			r.ensured[m.Key] = *w
		}
		delete(r.working, j)
	case slotsChanged:
		if r.endHolding(process, m.At); m.Slots.Len() > 0 {
			r.Holdings = append(r.Holdings, Holding{Span: Span{From: m.At}, Process: process, Slots: m.Slots})
		}
	case stalled:
		r.Stalls[process] = append(r.Stalls[process], Span{m.Since, m.At})
	}
}

func (r *recorder) endHolding(process string, at time.Time) {
	for i, h := range slices.Backward(r.Holdings) {
		if h.Process == process {
			if h.To.IsZero() {
				r.Holdings[i].To = at
			}
			return
		}
	}
}

// exit ends whatever the process had begun.
func (r *recorder) exit(e Exit) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Exits = append(r.Exits, e)
	r.endHolding(e.Process, e.At)
	for j, i := range r.working {
		if r.Terms[r.terms[j.term]].Process == e.Process {
			r.Work[i].To = e.At
			delete(r.working, j)
		}
	}
	for i, t := range r.Terms {
		if t.Process == e.Process && t.To.IsZero() {
			r.Terms[i].To = e.At
		}
	}
}

// leader returns the replica of the latest term, if that is in progress.
func (r *recorder) leader() (replica int, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.Terms) == 0 {
		return 0, false
	}
	last := r.Terms[len(r.Terms)-1]
	return last.Replica, last.To.IsZero()
}

// idle reports whether every term has ended.
func (r *recorder) idle() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !slices.ContainsFunc(r.Terms, func(t Term) bool { return t.To.IsZero() })
}

// recovered reports whether the operator has recovered. It only says when to
// stop waiting: the checker decides for itself.
func (r *recorder) recovered(rec Recovery) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range rec.Wanted {
		w := r.ensured[key]
		if len(rec.Addresses[key]) != 1 || w.From.Before(rec.From) || w.To.After(rec.To) ||
			rec.Replica != everyone && r.Terms[r.terms[w.Term]].Replica != rec.Replica {
			return false
		}
	}
	return len(rec.Addresses) == len(rec.Wanted)
}
