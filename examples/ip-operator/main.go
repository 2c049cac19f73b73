// Command ip-operator gives an Akash provider's leases their public addresses.
// It replaces the provider's own IP operator, and recovers from outages by itself.
package main

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/examples/internal/cli"
	"github.com/keelson/keelson/examples/internal/operator"
)

const usage = `Usage: ip-operator --provider ADDRESS [flags]

It keeps one MetalLB Service for each ProviderLeasedIP, and answers the provider's
questions about them. The words that Akash's charts put first are accepted:
"provider-services operator ip" and "provider-services ip-operator".

FLAGS

Examples:
  ip-operator --provider akash143ypn84kuf379tv9wvcxsmamhj83d5pg2rfc8v
  AP_PROVIDER=akash143ypn84kuf379tv9wvcxsmamhj83d5pg2rfc8v ip-operator --leader-elect --metrics-address :9090
  ip-operator --provider akash143ypn84kuf379tv9wvcxsmamhj83d5pg2rfc8v --dry-run
  curl localhost:8080/barrier    # why it answers 503

A variable may start with AKASH_ instead of AP_.`

const (
	// checkTimeout keeps a look-up that was lost in an outage from delaying the recovery.
	checkTimeout = 3 * time.Second
	// requestTimeout limits each request to the API server, watches apart.
	requestTimeout = 10 * time.Second
)

func main() {
	cmd := cli.New("ip-operator", "AP", usage, slog.LevelInfo)
	o := defineFlags(cmd)
	cmd.Main(func(ctx context.Context, words []string) error { return run(ctx, cmd, o, words) })
}

// An app is one replica. It has two barriers, one inside the other:
//
//	cluster.Guard( caches + deps.Guard( elector.Guard( queue.Run ) ) )
//
// So the caches are rebuilt after an outage of the API server, and stay warm
// through one of MetalLB.
type app struct {
	*options
	log     *slog.Logger
	op      *operator.Operator
	kube    kubernetes.Interface // Its writes are fenced.
	dynamic dynamic.Interface

	cluster, deps *barrier.Barrier
	usageReader   *usageReader
	brake         *brake                   // nil if it is off
	served        atomic.Pointer[resource] // where the ProviderLeasedIPs were last found
	session       atomic.Pointer[session]  // nil until the caches are filled
}

func run(ctx context.Context, cmd *cli.Command, o *options, words []string) error {
	if err := o.validate(words); err != nil {
		return err
	}
	a, err := newApp(cmd, o)
	if err != nil {
		return err
	}
	if o.dryRun {
		return a.printPlan(ctx, cmd.Stdout)
	}
	flag, address, err := a.listenAddress(ctx)
	if err != nil {
		return err
	}
	a.log.InfoContext(ctx, "starting", "version", cli.Version(), "provider", o.provider, "address", address)
	sessions := a.cluster.Guard(func(open context.Context) error { return a.runSession(ctx, open) })
	return a.op.Run(ctx, a.deps, a.cluster.Run, sessions, a.op.Serve(flag, address, a.deps, a.routes()))
}

func newApp(cmd *cli.Command, o *options) (a *app, err error) {
	a = &app{options: o, log: cmd.Log}
	if a.op, err = o.shared.New(); err != nil {
		return nil, err
	}
	if a.kube, err = kubernetes.NewForConfig(a.op.FencedConfig()); err != nil {
		return nil, err
	}
	if a.dynamic, err = dynamic.NewForConfig(a.op.Config); err != nil {
		return nil, err
	}
	a.usageReader = newUsageReader(o, a.dynamic, a.op, a.log)
	if o.maxDeletions > 0 {
		a.brake = newBrake(o.provider, o.manifestNamespace, o.maxDeletions, a.log)
	}
	a.op.Registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "ip_operator_held_services", Help: "Services that nothing asks for, and that the brake on mass deletion keeps.",
	}, func() float64 { return float64(len(a.diagnosis().Held)) }))

	interval := min(*o.retryDelay, *o.refreshInterval)
	if a.cluster, err = barrier.New(barrier.Config{
		Checks:   map[string]func(context.Context) error{"api-server": a.checkCluster},
		Interval: interval, Timeout: requestTimeout,
		Logger: a.log.With("barrier", "cluster"), Hooks: a.op.Metrics.Barrier("cluster"),
	}); err != nil {
		return nil, err
	}
	a.deps, err = barrier.New(barrier.Config{
		Checks:   map[string]func(context.Context) error{"kubernetes": a.checkCaches, "metallb": a.usageReader.measure},
		Interval: interval, Timeout: checkTimeout, MaxClosed: *o.maxClosed,
		Logger: a.log.With("barrier", "dependencies"), Hooks: a.op.Metrics.Barrier("dependencies"),
	})
	return a, err
}
