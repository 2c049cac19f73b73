// Command mutants breaks the project's promises on purpose, one at a time, and
// checks that a test notices each. Run it from the module's root:
//
//	go run ./internal/cmd/mutants [regexp]
//
// The regexp selects breaks by their label, which is the name of their list and
// then the promise, as in "leader: A term has no Deadline". The tree is never
// edited: a break reaches the compiler through an overlay.
//
// The lists are in breaks/. Blank lines separate entries, and # starts a comment:
//
//	promise Added keys do not starve a resync
//	file    requeue/backlog.go
//	test    requeue TestAddsOvertakeAResyncWithoutStarvingIt
//	- e == nil || b.overtakes > maxOvertakes
//	+ e == nil
//
// The text after - must occur exactly once in the file, however it is spaced.
// Either text may take several lines, a bare + deletes, and an entry may have
// several such pairs.
//
// It exits 1 unless each named test passes as the code stands, and fails once it
// is broken. A break that does not compile, or keeps its test from ending, has not
// been caught.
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
	timeout := flag.Duration("timeout", 3*time.Minute, "how long a test may run")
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
		return errors.New("no break is selected")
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
		fmt.Fprintf(out, "%-9s %s\n%9s %s: %s\n", v, m.label(), "", m.test, evidence)
		if v != caught {
			missed++
		}
	}
	if missed > 0 {
		return fmt.Errorf("%d of %d breaks were not caught", missed, len(mutants))
	}
	fmt.Fprintf(out, "all %d breaks were caught\n", len(mutants))
	return nil
}
