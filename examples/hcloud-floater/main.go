// Command hcloud-floater attaches each Hetzner floating IP that a LoadBalancer
// Service holds to the node that MetalLB announces it from. It replaces
// hcloud-ip-floater, and takes the same options and permissions.
package main

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"runtime/debug"
	"time"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/examples/internal/cli"
	"github.com/keelson/keelson/examples/internal/operator"
	"github.com/keelson/keelson/metrics"
	"github.com/keelson/keelson/requeue"
	"github.com/keelson/keelson/requeue/informer"
)

const name = "hcloud-floater"

const usage = `Usage: hcloud-floater [flags]

Attaches each Hetzner floating IP that a LoadBalancer Service holds to the right node.
It never creates, deletes or unassigns one.

FLAGS

Examples:
  HCLOUD_IP_FLOATER_HCLOUD_TOKEN=... hcloud-floater --leader-elect --metrics-address :8080
  hcloud-floater --hcloud-token-file ~/hcloud-token --dry-run
  hcloud-floater --hcloud-token-file ~/hcloud-token --placement legacy --node-selector role=edge
`

const (
	workers    = 64 // so many actions can hang before another address has to wait
	minBackoff = 500 * time.Millisecond
	maxBackoff = 30 * time.Second
)

func main() {
	// By default the heap doubles between collections, which the memory limit of
	// hcloud-ip-floater's Deployment has no room for.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(35)
	}
	cmd := cli.New(name, "HCLOUD_IP_FLOATER", usage, slog.LevelWarn)
	o := defineFlags(cmd)
	cmd.Main(func(ctx context.Context, args []string) error { return run(ctx, cmd, o, args) })
}

// An app is one replica.
type app struct {
	*options
	cmd     *cli.Command
	op      *operator.Operator
	cloud   *cloud
	cluster *cluster
	events  *operator.Recorder
}

func run(ctx context.Context, cmd *cli.Command, o *options, args []string) (err error) {
	if err := o.complete(args); err != nil {
		return err
	}
	a := &app{options: o, cmd: cmd}
	if a.op, err = o.frame.New(); err != nil {
		return err
	}
	ctx, exit := context.WithCancelCause(ctx)
	defer exit(nil)
	if a.cloud, err = newCloud(o, a.op, cmd.Log, exit); err != nil {
		return err
	}
	if a.cluster, err = newCluster(o, a.op); err != nil {
		return err
	}
	if a.events, err = a.op.NewRecorder(name); err != nil {
		return err
	}
	defer a.events.Stop()

	var deps *barrier.Barrier
	checks := map[string]func(context.Context) error{
		"hetzner":    a.cloud.check,
		"kubernetes": func(ctx context.Context) error { return a.cluster.check(ctx, deps.Reset) },
	}
	if !o.dryRun {
		checks["token"] = a.cloud.checkToken
	}
	if deps, err = barrier.New(barrier.Config{
		Checks: checks, Interval: time.Second, Timeout: time.Minute + *o.timeout, Logger: cmd.Log, Hooks: a.op.Metrics.Barrier(name),
	}); err != nil {
		return err
	}
	err = a.op.Run(ctx, deps, deps.Guard(a.serve))
	var rejected *rejectedError
	if errors.As(context.Cause(ctx), &rejected) {
		return errors.Join(rejected, err)
	}
	return err
}

// serve watches whatever is readable now, and places addresses while leading. The
// barrier starts it afresh when the permissions change.
func (a *app) serve(ctx context.Context) error {
	w, err := a.cluster.watch()
	if err != nil {
		return err
	}
	f := &floater{app: a, view: w.view, states: map[netip.Prefix]addressState{}}
	if f.queue, err = informer.NewQueue(requeue.Config[netip.Prefix]{
		Reconcile: f.reconcile, Resync: f.resync, ResyncPeriod: *a.syncInterval,
		Workers: workers, Timeout: time.Minute + 6**a.timeout, MinBackoff: minBackoff, MaxBackoff: maxBackoff,
		Logger: a.cmd.Log, Hooks: metrics.Queue[netip.Prefix](a.op.Metrics, name),
	}, w.sources...); err != nil {
		return err
	}

	stop := informer.Start(ctx, w.informers...)
	defer stop()
	return a.op.Lead(f.queue.Run)(ctx)
}
