// Command tour shows Keelson recovering from failures, and checks that it did.
//
// The operator under test is operator.go. The other files stage the failures.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

const usage = `Usage: tour [--kubeconfig FILE]

Runs a small operator through failures, prints a timeline, and ends with a
verdict computed from what was recorded. Exits 1 if the verdict fails.

  --kubeconfig FILE   hold the election on the cluster of FILE's current context,
                      in a namespace that the tour creates and then deletes.
                      Without it, the tour needs no cluster and touches none.

Examples:
  go run ./examples/tour
  go run ./examples/tour --kubeconfig ~/.kube/config
`

// A scene stages one failure, and returns what it found.
type scene struct {
	title string
	play  func(context.Context, *stage) ([]finding, error)
}

var scenes = []scene{
	{"A leader is cut off, comes back, and is handed the Lease", playPartition},
	{"A leader cannot do its work, and steps down for its standby", playStepDown},
	{"Two replicas share the keys, and one is cut off", playShards},
	{"A dependency comes up late, and later goes away", playLateDependency},
	{"A load balancer is busy, and the reply to a create is lost", playLoadBalancer},
	{"The attach of one floating IP hangs", playHungAttach},
	{"A lease has closed, and its workload is still running", playClosedLease},
}

// sceneLimit turns a scene that hangs into an error.
const sceneLimit = time.Minute

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	flags := flag.NewFlagSet("tour", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	var kubeconfig string
	flags.Func("kubeconfig", "", func(path string) error {
		if kubeconfig = strings.TrimSpace(path); kubeconfig == "" {
			return errors.New("it must name a file")
		}
		return nil
	})
	err := flags.Parse(args)
	if err == nil && flags.NArg() > 0 {
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(stdout, usage)
		return 0
	case err != nil:
		fmt.Fprintf(stderr, "tour: %v; see --help\n", err)
		return 2
	}
	if err := tour(ctx, kubeconfig, stdout); err != nil {
		fmt.Fprintln(stderr, "tour:", err)
		return 1
	}
	return 0
}

func tour(ctx context.Context, kubeconfig string, out io.Writer) (err error) {
	c := inMemory()
	if kubeconfig != "" {
		if c, err = realCluster(ctx, kubeconfig); err != nil {
			return err
		}
	}
	defer func() { err = errors.Join(err, c.close()) }()
	fmt.Fprintf(out, "Keelson tour, on %s.\n", c.description)

	var findings []finding
	for i, s := range scenes {
		fmt.Fprintf(out, "\n%d. %s\n\n", i+1, s.title)
		sceneCtx, cancel := context.WithTimeout(ctx, sceneLimit)
		found, err := s.play(sceneCtx, &stage{cluster: c, out: out, start: time.Now()})
		cancel()
		if err != nil {
			return err
		}
		findings = append(findings, found...)
	}
	return printVerdict(out, findings)
}
