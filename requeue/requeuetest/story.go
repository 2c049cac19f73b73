package requeuetest

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A story is what happened in one run, for a person to read.
type story struct{ entries []entry }

// An entry is one event, or a row of reconciles that did the same.
type entry struct {
	lines       []string
	shape       string // of a reconcile: its lines without their numbers
	first, last int    // the reconciles
}

func (r *run) tell(line string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entries = append(r.entries, entry{lines: []string{line}})
}

func (s *story) tellReconcile(number int, a *attempt, returned bool) {
	e := entry{first: number, last: number}
	for _, w := range a.writes {
		e.lines = append(e.lines, fmt.Sprintf("  write %d: %v", w.number, w))
		e.shape += w.String()
	}
	ending := "succeeded"
	switch {
	case !returned:
		ending = "did not return"
	case retryOf(a.err) == asked:
		ending = "asked to run again"
	case a.err != nil:
		ending = "returned " + quote(a.err)
	}
	e.lines, e.shape = append(e.lines, "  "+ending), e.shape+ending
	if n := len(s.entries); n > 0 && s.entries[n-1].shape == e.shape {
		s.entries[n-1].last = number
		return
	}
	s.entries = append(s.entries, e)
}

// tellLate reports whether there was anything to tell.
func (r *run) tellLate(arrived []write) bool {
	for _, w := range arrived {
		r.tell(fmt.Sprintf("write %d arrives: %s", w.number, w.outcome))
	}
	return len(arrived) > 0
}

func (w *write) String() string {
	line := fmt.Sprintf("%s %s: %s", w.method, w.path, w.outcome)
	if w.fault != "" {
		line += "  <- " + string(w.fault)
	}
	return line
}

func (s *story) String() string {
	var lines []string
	for _, e := range s.entries {
		if e.last > e.first {
			lines = append(lines, fmt.Sprintf("reconciles %d to %d, each like this", e.first, e.last))
		} else if e.first > 0 {
			lines = append(lines, fmt.Sprint("reconcile ", e.first))
		}
		lines = append(lines, e.lines...)
	}
	return "  " + strings.Join(abridge(lines), "\n  ")
}

// abridge keeps the start and the end of a long story, and what follows each fault.
func abridge(lines []string) (kept []string) {
	const around = 15
	for i, line := range lines {
		afterFault := slices.ContainsFunc(lines[max(i-around, 0):i+1], func(line string) bool { return strings.Contains(line, "  <- ") })
		if i < around || i >= len(lines)-around || afterFault {
			kept = append(kept, line)
		} else if kept[len(kept)-1] != "..." {
			kept = append(kept, "...")
		}
	}
	return kept
}

// quote keeps an error to one short line. It may hold a server's text.
func quote(err error) string { return strconv.Quote(fmt.Sprintf("%.200s", err.Error())) }

// report tells a failed run.
func (r *run) report() string { return fmt.Sprintf("%v: %v\n%v", r.plan, r.failure, &r.story) }

// replayCommand runs only the named test.
func replayCommand(name string) string {
	parts := strings.Split(name, "/")
	for i, part := range parts {
		parts[i] = "^" + regexp.QuoteMeta(part) + "$"
	}
	return "go test -run '" + strings.ReplaceAll(strings.Join(parts, "/"), "'", `'\''`) + "'"
}
