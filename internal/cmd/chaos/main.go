//go:build unix

// Command chaos runs a seeded schedule of faults against Keelson and client-go.
// It exits with status 1 if Keelson breaks a promise. "make chaos" runs it.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/keelson/keelson/internal/suite/chaos"
	"github.com/keelson/keelson/internal/testing/controlplane"
)

const (
	maxFaults   = 10_000
	historyFile = "history.json"
)

func main() {
	chaos.RunIfChild()
	flags := flag.NewFlagSet("chaos", flag.ExitOnError) // The global set has rapid's.
	seed := flags.Uint64("seed", 0, "of the schedule; 0 picks one")
	faults := flags.Int("faults", chaos.Round, fmt.Sprintf("how many, up to %d; each takes about six seconds", maxFaults))
	demo := flags.Bool("demo", false, "run the fixed schedule of the README's picture instead")
	out := flags.String("out", "dist/chaos", "the directory in which each run gets one for its timeline, history and logs")
	recheck := flags.String("recheck", "", "check and draw the history in this run's directory, instead of making one")
	_ = flags.Parse(os.Args[1:]) // It exits on an error.
	if *faults < 1 || *faults > maxFaults || flags.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "chaos: -faults must be from 1 to %d, and there are no arguments\n", maxFaults)
		os.Exit(2)
	}
	if *seed == 0 {
		*seed = 1 + rand.Uint64N(1e6)
	}

	var err error
	operators := []chaos.Operator{chaos.Keelson, chaos.ClientGo, chaos.ClientGoRelease}
	switch {
	case *recheck != "":
		err = recheckRun(*recheck)
	case *demo:
		err = run(*out, "demo", chaos.Plan{Operators: operators, Schedule: chaos.Demo()})
	default:
		fmt.Printf("seed %d, %d faults\n", *seed, *faults)
		err = run(*out, fmt.Sprint("seed-", *seed), chaos.Plan{
			Operators: append(operators, chaos.KeelsonShards), Schedule: chaos.NewSchedule(*seed, *faults), FinalRotation: true,
		})
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(1)
	}
}

func run(out, name string, plan chaos.Plan) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	bin, err := controlplane.Fetch(ctx)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(out, 0o750); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(out, name+"-")
	if err != nil {
		return err
	}
	plan.Progress = func(faults int) { fmt.Printf("recovered after fault %d\n", faults) }
	histories, err := chaos.Run(ctx, bin, dir, plan)
	if histories == nil {
		return err
	}
	history, marshalErr := json.Marshal(histories)
	return errors.Join(err, marshalErr, os.WriteFile(filepath.Join(dir, historyFile), history, 0o600), writeResults(histories, dir))
}

func recheckRun(dir string) error {
	history, err := os.ReadFile(filepath.Join(dir, historyFile))
	if err != nil {
		return err
	}
	var histories []*chaos.History
	empty := func(h *chaos.History) bool { return h == nil || len(h.Recoveries) == 0 }
	if err := json.Unmarshal(history, &histories); err != nil || len(histories) == 0 || slices.ContainsFunc(histories, empty) {
		return errors.Join(fmt.Errorf("%s in %s holds no history", historyFile, dir), err)
	}
	return writeResults(histories, dir)
}

// writeResults prints the results and draws the timeline.
func writeResults(histories []*chaos.History, dir string) error {
	var reports []*chaos.Report
	for _, h := range histories {
		reports = append(reports, chaos.Check(h))
	}
	var picture bytes.Buffer
	timeline := filepath.Join(dir, "timeline.svg")
	fmt.Println()
	errs := []error{chaos.WriteTable(os.Stdout, reports), chaos.WriteSVG(&picture, reports), os.WriteFile(timeline, picture.Bytes(), 0o600)}
	fmt.Println("\ntimeline:", timeline)
	for _, r := range reports {
		for _, v := range r.Violations {
			if r.Operator.Ours() {
				errs = append(errs, errors.New(r.Describe(v)))
			}
		}
	}
	return errors.Join(errs...)
}
