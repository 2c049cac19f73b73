// Command mutants puts protocol faults into the code on purpose, one at a time, and
// checks that the tests notice each. Run it from the module's root:
//
//	go run ./internal/cmd/mutants [regexp]
//
// A fault is marked in the source, on the line above a statement, so it follows that
// statement through any rename or move. The comment is "mutant:" and an operator,
// without spaces, and then the promise that the statement keeps.
//
//	skip   the statement is not run
//	true   the condition of the if, for or case always holds
//	false  it never holds
//
// The regexp selects marks by their package and promise, as in "leader: Check reads
// the clock". The tree is never edited: a mutant reaches the compiler as an overlay.
//
// It exits 1 unless the tests of each marked package pass as the code stands, and
// fail with each mutant. A mutant that does not compile, or keeps the tests from
// ending, has not been caught.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
	"time"
)

func main() {
	timeout := flag.Duration("timeout", 3*time.Minute, "how long a package's tests may run")
	flag.Parse()
	filter, err := regexp.Compile(flag.Arg(0))
	if err != nil || flag.NArg() > 1 {
		fmt.Fprintln(os.Stderr, errors.Join(err, errors.New("usage: mutants [-timeout duration] [regexp]")))
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	mutants, err := load(os.DirFS("."))
	if err == nil {
		mutants = slices.DeleteFunc(mutants, func(m mutant) bool { return !filter.MatchString(m.label()) })
		err = run(ctx, os.Stdout, tester{root: ".", timeout: *timeout}, mutants)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "mutants:", err)
		os.Exit(1)
	}
}

// run reports on each mutant, and returns nil only if all were caught.
func run(ctx context.Context, out io.Writer, t tester, mutants []mutant) error {
	if len(mutants) == 0 {
		return errors.New("no mutant is selected")
	}
	if err := t.passUnbroken(ctx, mutants); err != nil {
		return err
	}
	missed := 0
	for _, m := range mutants {
		v, evidence, err := t.try(ctx, m)
		if err != nil {
			return fmt.Errorf("%s: %w", m.label(), err)
		}
		fmt.Fprintf(out, "%-9s %s\n%9s %s\n", v, m.label(), "", evidence)
		if v != caught {
			missed++
		}
	}
	if missed > 0 {
		return fmt.Errorf("%d of %d mutants were not caught", missed, len(mutants))
	}
	fmt.Fprintf(out, "all %d mutants were caught\n", len(mutants))
	return nil
}
