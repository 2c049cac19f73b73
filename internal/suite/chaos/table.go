package chaos

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"
)

// WriteTable sets reports side by side.
func WriteTable(out io.Writer, reports []*Report) error {
	w := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	row := func(title string, cell func(*Report) string) {
		fmt.Fprint(w, title)
		for _, r := range reports {
			fmt.Fprint(w, "\t", cell(r))
		}
		fmt.Fprintln(w)
	}
	count := func(title string, n func(*Report) int) {
		row(title, func(r *Report) string { return strconv.Itoa(n(r)) })
	}
	seconds := func(d time.Duration) string { return fmt.Sprintf("%.2f s", d.Seconds()) }

	row("", func(r *Report) string { return string(r.Operator) })
	count("faults", func(r *Report) int { return r.scheduled(anyFault) })
	count("  that hit a leader", func(r *Report) int { return r.scheduled(r.inTerm) })
	count("stalls of a busy host", func(r *Report) int { return r.hostStalls() })
	count("terms", func(r *Report) int { return len(r.Terms) })
	count("  that stepped down", (*Report).stepDowns)
	count("reconciles", func(r *Report) int { return len(r.Work) })
	count("stale writes refused", func(r *Report) int { return r.Refused })
	row("time with two terms", func(r *Report) string { return seconds(r.Overlap) })
	row("  and tolerated, after a pause", func(r *Report) string { return seconds(r.Tolerated) })
	share := func(r *Report, d time.Duration) string {
		return fmt.Sprintf("%.1f%%", 100*d.Seconds()/r.length().Seconds())
	}
	row("time with none", func(r *Report) string { return share(r, r.Leaderless) })
	row("time without useful work", func(r *Report) string { return share(r, r.Idle) })
	for _, cause := range causes {
		row("  "+string(cause), func(r *Report) string {
			if r.IdleBy == nil {
				return "-"
			}
			return share(r, r.IdleBy[cause])
		})
	}
	row("longest wait of a key in one term", func(r *Report) string { return seconds(r.LongestWait) })
	row("recovery, median and worst", func(r *Report) string {
		if n := len(r.RecoveryTimes); n > 0 {
			return seconds(r.RecoveryTimes[n/2]) + ", " + seconds(r.RecoveryTimes[n-1])
		}
		return "-"
	})
	for _, promise := range []Promise{OneTerm, NoLateStart, TokensRise, NoStale, EveryKey, GivesWay, FreshCache, OneAddress, NoRestart} {
		count("broken: "+string(promise), func(r *Report) int { return r.Count(promise) })
	}
	return w.Flush()
}

// scheduled counts the schedule's faults that match.
func (h *History) scheduled(match func(Injection) bool) (n int) {
	for _, f := range h.Faults {
		if !f.FinalRotation && match(f) {
			n++
		}
	}
	return n
}

func (h *History) stepDowns() (n int) {
	for _, t := range h.Terms {
		if t.SteppedDown {
			n++
		}
	}
	return n
}

func anyFault(Injection) bool { return true }

// inTerm reports whether a fault began during a term of a replica that it affects.
func (h *History) inTerm(f Injection) bool {
	return slices.ContainsFunc(h.Terms, func(t Term) bool {
		return (f.Replica == everyone || f.Replica == t.Replica) && t.From.Before(f.From) && !t.To.Before(f.From)
	})
}

// hostStalls counts the stalls that no signal explains.
func (h *History) hostStalls() (n int) {
	for process, stalls := range h.Stalls {
		for _, stall := range stalls {
			if h.scheduled(func(f Injection) bool { return f.Kind == Pause && f.Process == process && f.within(stall).length() > 0 }) == 0 {
				n++
			}
		}
	}
	return n
}

// Describe says when a violation happened, in seconds of the timeline, and what.
func (r *Report) Describe(v Violation) string {
	return fmt.Sprintf("%s at %.3f s: %s", r.Operator, v.From.Sub(r.From).Seconds(), v.Detail)
}
