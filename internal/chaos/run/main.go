//go:build unix

// Command run plays a seeded schedule of faults against Keelson and client-go.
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
	"syscall"

	"github.com/keelson/keelson/internal/chaos"
	"github.com/keelson/keelson/internal/controlplane"
)

const maxFaults = 10_000

func main() {
	chaos.BecomeReplica()
	seed := flag.Uint64("seed", 0, "of the schedule; 0 picks one")
	faults := flag.Int("faults", 47, fmt.Sprintf("how many, up to %d; each takes about three seconds", maxFaults))
	out := flag.String("out", "dist/chaos", "the directory in which each run gets one for its timeline, history and logs")
	flag.Parse()
	if *faults < 1 || *faults > maxFaults || flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "chaos: -faults must be from 1 to %d, and there are no arguments\n", maxFaults)
		os.Exit(2)
	}
	if *seed == 0 {
		*seed = 1 + rand.Uint64N(1e6)
	}
	if err := run(*seed, *faults, *out); err != nil {
		fmt.Fprintf(os.Stderr, "chaos: seed %d: %v\n", *seed, err)
		os.Exit(1)
	}
}

func run(seed uint64, faults int, out string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	bin, err := controlplane.Fetch(ctx)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(out, 0o750); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(out, fmt.Sprintf("seed-%d-", seed))
	if err != nil {
		return err
	}
	fmt.Printf("seed %d, %d faults\n", seed, faults)
	histories, err := chaos.Run(ctx, bin, dir, chaos.Plan{
		Operators: []chaos.Operator{chaos.Keelson, chaos.ClientGo, chaos.ClientGoRelease},
		Schedule:  chaos.NewSchedule(seed, faults), RollCall: true,
		Progress: func(done int) { fmt.Printf("recovered from %d\n", done) },
	})
	if histories == nil {
		return err
	}
	return errors.Join(err, publish(histories, dir))
}

// publish prints the verdicts and saves the evidence. Keelson's history is the first.
func publish(histories []*chaos.History, dir string) error {
	var reports []*chaos.Report
	for _, h := range histories {
		reports = append(reports, chaos.Check(h))
	}
	var picture bytes.Buffer
	timeline := filepath.Join(dir, "timeline.svg")
	history, err := json.Marshal(histories)
	fmt.Println()
	errs := []error{
		err, chaos.WriteTable(os.Stdout, reports), chaos.WriteSVG(&picture, reports),
		os.WriteFile(timeline, picture.Bytes(), 0o600), os.WriteFile(filepath.Join(dir, "history.json"), history, 0o600),
	}
	fmt.Println("\ntimeline:", timeline)
	for _, v := range reports[0].Violations {
		errs = append(errs, errors.New(reports[0].Describe(v)))
	}
	return errors.Join(errs...)
}
