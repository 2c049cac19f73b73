package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/keelson/keelson/examples/internal/cli"
	"github.com/keelson/keelson/examples/internal/reaper"
)

func printJSON(out io.Writer, report *reaper.Report) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(struct {
		*reaper.Report
		Summary string `json:"summary"`
	}{report, outcome(report)})
}

// printTable puts what needs attention last, where a terminal still shows it.
func printTable(out io.Writer, report *reaper.Report) error {
	buffer := bufio.NewWriter(out)
	if len(report.Findings) > 0 {
		table := tabwriter.NewWriter(buffer, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "LEASE\tNAMESPACE\tSTATE\tHOLDS\tVERDICT\tREASON")
		for _, f := range report.Findings {
			cells := []string{f.Name(), f.Namespace, string(f.State), holdings(f), string(f.Verdict), f.Reason}
			for i, cell := range cells {
				cells[i] = cmp.Or(cli.Printable(cell), "-")
			}
			fmt.Fprintln(table, strings.Join(cells, "\t"))
		}
		fmt.Fprintln(table)
		if err := table.Flush(); err != nil {
			return err
		}
	}
	fmt.Fprintf(buffer, "%s\n%s\n", tally(report), outcome(report))
	if report.Restart != "" {
		fmt.Fprintln(buffer, report.Restart)
	}
	return buffer.Flush()
}

func holdings(f *reaper.Finding) string {
	counts := map[reaper.Kind]int{}
	for _, o := range f.Objects {
		counts[o.Kind]++
	}
	var parts []string
	add := func(n int, noun string) {
		if n > 0 {
			parts = append(parts, plural(n, noun))
		}
	}
	add(counts[reaper.Namespace], "namespace")
	add(counts[reaper.Manifest], "manifest")
	add(counts[reaper.Host], "host")
	add(counts[reaper.LeasedIP], "IP")
	add(int(f.GPUs), "GPU")
	return strings.Join(parts, ", ")
}

func tally(report *reaper.Report) string {
	var parts []string
	for _, verdict := range reaper.Verdicts {
		if n := report.Count(verdict); n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", verdict))
		}
	}
	text := fmt.Sprintf("At block %d of %s: %s.", report.Height, report.ChainID, cmp.Or(strings.Join(parts, ", "), "no leases"))
	if report.Foreign > 0 {
		text += fmt.Sprintf(" Ignored %s of other providers.", plural(report.Foreign, "object"))
	}
	if n := report.Count(reaper.Deferred); n > 0 {
		text += fmt.Sprintf(" --max-deletions leaves %s for a later pass.", plural(n, "closed lease"))
	}
	return text
}

func outcome(report *reaper.Report) string {
	removed := report.Count(reaper.Removed)
	switch would := report.Count(reaper.WouldRemove); {
	case report.DryRun && would > 0:
		return fmt.Sprintf("Dry run: nothing was deleted. Add --apply to remove %s.", plural(would, "lease"))
	case report.DryRun:
		return "Dry run: nothing was deleted."
	case report.Deletions > removed:
		return fmt.Sprintf("Removed %s, and began on %d more, which a later pass takes up.", plural(removed, "lease"), report.Deletions-removed)
	case removed > 0:
		return fmt.Sprintf("Removed %s.", plural(removed, "lease"))
	}
	return "Nothing was deleted."
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
