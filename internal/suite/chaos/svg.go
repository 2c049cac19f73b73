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
	minPlot     = 860
	minScale    = 12 // a second
	faultRow    = 14
	termRow     = 16
	letterWidth = 5.6 // in a fault's label
)

const style = `text{font:12px system-ui,sans-serif;fill:#24292f}.title{font-size:14px;font-weight:600}.small{font-size:10px}` +
	`.axis{fill:#57606a;font-size:10px}.grid{fill:#e4e8ec}.fault{fill:#f6cf7d}.term{fill:#b6d7f8}.work{fill:#1f6fc5}` +
	`.paused{fill:#afb8c1}.overlap{fill:#d1242f;fill-opacity:.3}.bad{fill:#d1242f}.good{fill:#1a7f37}`

// A canvas draws shapes along one time axis.
type canvas struct {
	*bufio.Writer
	start time.Time
	scale float64 // pixels a second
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

// WriteSVG draws a panel for each report: a lane for each replica, with its faults
// above its terms and work. A long run gives a wide picture.
func WriteSVG(out io.Writer, reports []*Report) error {
	seconds := reports[0].length().Seconds()
	c := canvas{Writer: bufio.NewWriter(out), start: reports[0].From, scale: max(minPlot/seconds, minScale)}
	width, height := left+seconds*c.scale+2*margin, 44
	var panels []*panel
	for _, r := range reports {
		p := layOut(c, r, height)
		panels, height = append(panels, p), p.bottom+28
	}
	fmt.Fprintf(c, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%d" viewBox="0 0 %.0f %d" role="img">`+"\n", width, height, width, height)
	fmt.Fprintf(c, "<title>Faults, terms and work over time</title>\n<style>%s</style>\n"+`<rect width="100%%" height="100%%" fill="#fff"/>`+"\n", style)
	c.legend()
	for _, p := range panels {
		p.frame()
		p.activity()
		p.faults()
		p.incidents()
	}
	fmt.Fprintln(c, "</svg>")
	return c.Flush()
}

func (c canvas) legend() {
	x := float64(margin)
	for _, entry := range [][2]string{{"fault", "fault"}, {"term", "term"}, {"work", "work"}, {"paused", "paused"}, {"overlap", "two terms"}} {
		c.rect(entry[0], x, margin, 18, 12, "")
		c.text("", x+23, margin+10, entry[1])
		x += 44 + 6.4*float64(len(entry[1]))
	}
	for _, entry := range [][2]string{{"good", "● stale write refused"}, {"bad", "● stale write accepted"}, {"bad", "✕ exit on losing the Lease"}} {
		c.text(entry[0], x, margin+10, entry[1])
		x += 6.8 * float64(len(entry[1]))
	}
}

// A panel is one report, and where its parts go.
type panel struct {
	canvas
	*Report
	top, bottom int
	laneY       map[int]int // the top of each lane, by replica
	termY       map[int]int // the top of its row of terms
	faultY      []int       // the top of each fault
	replicaOf   map[string]int
}

// layOut gives each lane as many rows as its faults need not to collide.
func layOut(c canvas, r *Report, top int) *panel {
	p := &panel{
		canvas: c, Report: r, top: top, bottom: top + 24,
		laneY: map[int]int{}, termY: map[int]int{}, faultY: make([]int, len(r.Faults)), replicaOf: map[string]int{},
	}
	for _, t := range r.Terms {
		p.replicaOf[t.ID] = t.Replica
	}
	for lane := everyone; lane < replicas; lane++ {
		rows := make([][][2]float64, 1) // the stretches that are taken in each
		for i, f := range r.Faults {
			if f.Replica != lane {
				continue
			}
			from, to := c.x(f.From), max(c.x(f.To), c.x(f.From)+letterWidth*float64(len(f.Kind))+6)
			row := slices.IndexFunc(rows, func(taken [][2]float64) bool {
				return !slices.ContainsFunc(taken, func(other [2]float64) bool { return from < other[1] && other[0] < to })
			})
			if row < 0 {
				row, rows = len(rows), append(rows, nil)
			}
			rows[row], p.faultY[i] = append(rows[row], [2]float64{from, to}), p.bottom+3+row*faultRow
		}
		p.laneY[lane], p.termY[lane] = p.bottom, p.bottom+3+len(rows)*faultRow
		if p.bottom = p.termY[lane] + 2; lane != everyone {
			p.bottom += termRow + 1
		}
	}
	return p
}

func (p *panel) frame() {
	p.text("title", margin, p.top+14, string(p.Operator))
	p.text("", 190, p.top+14, fmt.Sprintf("overlaps: %d,  stale writes accepted: %d,  restarts needed: %d",
		p.Count(OneTerm), p.Count(NoStale), p.Count(NoRestart)))
	for at := time.Duration(0); at <= p.length(); at += 10 * time.Second {
		p.rect("grid", p.x(p.From.Add(at)), p.laneY[everyone], 1, p.bottom-p.laneY[everyone], "")
		p.text("axis", p.x(p.From.Add(at)), p.bottom+12, fmt.Sprintf("%.0f s", at.Seconds()))
	}
	p.text("", margin, p.laneY[everyone]+13, "cluster")
	for replica := range replicas {
		p.rect("grid", margin, p.laneY[replica], p.x(p.To)-margin, 1, "")
		p.text("", margin, p.termY[replica]+12, fmt.Sprintf("replica %c", 'a'+replica))
	}
}

func (p *panel) activity() {
	for _, t := range p.Terms {
		p.span("term", t.Span, p.termY[t.Replica], termRow, fmt.Sprintf("term %s, token %d", t.ID, t.Token))
	}
	var work [replicas][]Span
	for _, w := range p.Work {
		work[p.replicaOf[w.Term]] = append(work[p.replicaOf[w.Term]], w.Span)
	}
	for replica, spans := range work {
		for _, busy := range p.without(p.without(spans)) { // That merges them.
			p.span("work", busy, p.termY[replica]+4, termRow-8, "")
		}
	}
}

func (p *panel) faults() {
	for i, f := range p.Faults {
		p.span("fault", f.Span, p.faultY[i], faultRow-2, "")
		p.text("small", p.x(f.From)+3, p.faultY[i]+10, string(f.Kind))
		for _, t := range p.Terms {
			if paused := f.within(t.Span); f.Kind == Pause && t.Process == f.Process && paused.length() > 0 {
				p.span("paused", paused, p.termY[f.Replica], termRow, "")
			}
		}
	}
}

func (p *panel) incidents() {
	stale := map[time.Time]bool{}
	for _, v := range p.Violations {
		stale[v.From] = stale[v.From] || v.Promise == NoStale
		if v.Promise == OneTerm {
			p.span("overlap", v.Span, p.laneY[0], p.bottom-p.laneY[0], v.Detail)
		}
	}
	for _, w := range p.Writes {
		if x, y := p.x(w.At)-4, p.termY[p.replicaOf[w.Term]]+12; !w.Accepted {
			p.text("good", x, y, "●")
		} else if stale[w.At] {
			p.text("bad", x, y, "●")
		}
	}
	for _, e := range p.Exits {
		if !e.Asked {
			p.text("bad", p.x(e.At)+5, p.termY[e.Replica]+12, "✕")
		}
	}
}
