// Command ratios reads the output of several rounds of benchmarks, and prints
// each peer's median beside Keelson's.
//
// A ratio is the median over the rounds of that round's ratio. Keelson and a peer
// run within seconds of each other, so a machine whose speed drifts affects both.
package main

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

func main() {
	if err := report(os.Stdout, os.Stdin); err != nil {
		log.Fatal(err)
	}
}

type series struct{ benchmark, unit, impl string }

var resultLine = regexp.MustCompile(`^Benchmark(\S+?)(?:/impl=(\S+?))?(?:-\d+)?\s+\d+\s+(.*)`)

func report(out io.Writer, in io.Reader) error {
	var order []series
	samples := map[series][]float64{}
	lines := bufio.NewScanner(in)
	for lines.Scan() {
		m := resultLine.FindStringSubmatch(lines.Text())
		if m == nil {
			continue
		}
		for pair := range slices.Chunk(strings.Fields(m[3]), 2) {
			value, err := strconv.ParseFloat(pair[0], 64)
			if err != nil || len(pair) != 2 {
				return fmt.Errorf("cannot read %q", lines.Text())
			}
			s := series{m[1], pair[1], m[2]}
			if samples[s] == nil {
				order = append(order, s)
			}
			samples[s] = append(samples[s], value)
		}
	}
	if err := lines.Err(); err != nil {
		return err
	}

	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, s := range order {
		if s.impl != "keelson" && s.impl != "" {
			continue
		}
		ours := samples[s]
		fmt.Fprintf(table, "%s\t%s\t%s", s.benchmark, s.unit, format(median(ours)))
		for _, peer := range order {
			if peer == s || peer.benchmark != s.benchmark || peer.unit != s.unit {
				continue
			}
			theirs := samples[peer]
			fmt.Fprintf(table, "\t%s %s", peer.impl, format(median(theirs)))
			if len(theirs) == len(ours) && !slices.Contains(ours, 0) {
				ratios := make([]float64, len(ours))
				for i := range ours {
					ratios[i] = theirs[i] / ours[i]
				}
				fmt.Fprintf(table, " (%sx)", format(median(ratios)))
			}
		}
		fmt.Fprintln(table)
	}
	return table.Flush()
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func format(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}
