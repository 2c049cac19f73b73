package chaos

import (
	"bufio"
	"fmt"
	"html"
	"io"
	"slices"
	"time"
)

// The timeline's measures, in pixels.
const (
	margin      = 16
	left        = 84 // of the plot, after the lanes' names
	minPlot     = 880
	legend      = 44
	heading     = 24
	faultRow    = 15
	termRow     = 16
	lane        = faultRow + termRow + 5
	panel       = heading + faultRow + replicas*lane + 26
	letterWidth = 5.4
)

const style = `text{font:12px system-ui,sans-serif;fill:#24292f}.title{font-size:14px;font-weight:600}.small{font-size:10px}` +
	`.axis{fill:#57606a;font-size:10px}.grid{fill:#e4e8ec}.fault{fill:#f6c667;fill-opacity:.75}.term{fill:#b6d7f8}.work{fill:#1f6fc5}` +
	`.paused{fill:#8c959f}.overlap{fill:#d1242f;fill-opacity:.3}.bad{fill:#d1242f}.good{fill:#1a7f37}`

type canvas struct {
	*bufio.Writer
	start time.Time
	scale float64 // pixels a second
}

// WriteSVG draws a panel for each report: a lane for each replica, with its faults
// above its terms and work. Each shape has a tooltip. A long run gives a wide picture.
func WriteSVG(out io.Writer, reports []*Report) error {
	seconds := reports[0].length().Seconds()
	c := canvas{Writer: bufio.NewWriter(out), start: reports[0].From, scale: max(minPlot/seconds, 12)}
	width, height := left+seconds*c.scale+margin, legend+len(reports)*panel
	fmt.Fprintf(c, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%d" viewBox="0 0 %.0f %d" role="img">`+"\n", width, height, width, height)
	fmt.Fprintf(c, "<title>Faults, terms and work over time</title>\n<style>%s</style>\n"+`<rect width="100%%" height="100%%" fill="#fff"/>`+"\n", style)

	x := float64(margin)
	for _, entry := range [][2]string{
		{"fault", "fault"}, {"term", "term"}, {"work", "work"}, {"paused", "paused in a term"}, {"overlap", "two terms at work"},
	} {
		c.rect(entry[0], x, margin, 18, 12, entry[1])
		c.text("", x+23, margin+10, entry[1])
		x += 44 + 6.4*float64(len(entry[1]))
	}
	for _, entry := range [][2]string{{"good", "● stale write refused"}, {"bad", "● stale write accepted"}, {"bad", "✕ exit, to recover"}} {
		c.text(entry[0], x, margin+10, entry[1])
		x += 6.6 * float64(len(entry[1]))
	}
	for i, r := range reports {
		c.panel(r, legend+i*panel)
	}
	fmt.Fprintln(c, "</svg>")
	return c.Flush()
}

func (c canvas) panel(r *Report, top int) {
	c.text("title", margin, top+14, fmt.Sprintf("%s: %d overlaps, %d stale writes accepted, %d restarts needed",
		r.Operator, r.Count(OneTerm), r.Count(NoStale), r.Count(NoRestart)))
	top += heading
	bottom := top + faultRow + replicas*lane
	faultsAt := func(replica int) int {
		if replica == everyone {
			return top
		}
		return top + faultRow + replica*lane + 3
	}
	termsAt := func(replica int) int { return faultsAt(replica) + faultRow }

	for at := time.Duration(0); at <= r.length(); at += 10 * time.Second {
		c.rect("grid", c.x(r.From.Add(at)), top, 1, bottom-top, "")
		c.text("axis", c.x(r.From.Add(at)), bottom+12, fmt.Sprintf("%.0f s", at.Seconds()))
	}
	c.text("", margin, top+11, "cluster")
	for replica := range replicas {
		c.rect("grid", left, faultsAt(replica)-2, c.x(r.To)-left, 1, "")
		c.text("", margin, termsAt(replica)+4, fmt.Sprintf("replica %c", 'a'+replica))
	}

	replicaOf := map[string]int{}
	for _, t := range r.Terms {
		replicaOf[t.ID] = t.Replica
		c.span("term", t.Span, termsAt(t.Replica), termRow, fmt.Sprintf("term %s, token %d", t.ID, t.Token))
	}
	for replica := range replicas {
		var work []Span
		for _, w := range r.Work {
			if replicaOf[w.Term] == replica {
				work = append(work, w.Span)
			}
		}
		for _, busy := range r.without(r.without(work)) { // That merges them.
			c.span("work", busy, termsAt(replica)+4, termRow-8, "")
		}
	}
	c.faults(r, faultsAt)

	for _, v := range r.Violations {
		if v.Promise == OneTerm {
			c.span("overlap", v.Span, top+faultRow, bottom-top-faultRow, v.Detail)
		}
	}
	stale := map[time.Time]bool{}
	for _, v := range r.Violations {
		stale[v.From] = stale[v.From] || v.Promise == NoStale
	}
	for _, w := range r.Writes {
		if !w.Accepted {
			c.text("good", c.x(w.At)-3, termsAt(replicaOf[w.Term])+12, "●")
		} else if stale[w.At] {
			c.text("bad", c.x(w.At)-3, termsAt(replicaOf[w.Term])+12, "●")
		}
	}
	for _, e := range r.Exits {
		if !e.Asked {
			c.text("bad", c.x(e.At)+3, termsAt(e.Replica)+12, "✕")
		}
	}
}

func (c canvas) faults(r *Report, rowOf func(replica int) int) {
	faults := slices.SortedFunc(slices.Values(r.Faults), func(a, b Injection) int { return a.From.Compare(b.From) })
	for _, f := range faults {
		c.span("fault", f.Span, rowOf(f.Replica), faultRow-2, string(f.Kind))
		for _, t := range r.Terms {
			if paused := f.within(t.Span); f.Kind == Pause && t.Process == f.Process && paused.length() > 0 {
				c.span("paused", paused, rowOf(f.Replica)+faultRow, termRow, "paused")
			}
		}
	}
	free := map[int]float64{} // where each row has room for its next label
	for _, f := range faults {
		x := max(c.x(f.From)+3, free[f.Replica])
		c.text("small", x, rowOf(f.Replica)+10, string(f.Kind))
		free[f.Replica] = x + letterWidth*float64(len(f.Kind)) + 10
	}
}

func (c canvas) x(t time.Time) float64 { return left + t.Sub(c.start).Seconds()*c.scale }

func (c canvas) span(class string, s Span, y, height int, tip string) {
	c.rect(class, c.x(s.From), y, max(s.length().Seconds()*c.scale, 2), height, tip)
}

func (c canvas) rect(class string, x float64, y int, width float64, height int, tip string) {
	fmt.Fprintf(c, `<rect class="%s" x="%.1f" y="%d" width="%.1f" height="%d"`, class, x, y, width, height)
	if tip == "" {
		fmt.Fprintln(c, "/>")
		return
	}
	fmt.Fprintf(c, "><title>%s</title></rect>\n", html.EscapeString(tip))
}

func (c canvas) text(class string, x float64, y int, text string) {
	fmt.Fprintf(c, `<text class="%s" x="%.1f" y="%d">%s</text>`+"\n", class, x, y, html.EscapeString(text))
}
