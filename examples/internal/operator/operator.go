// Package operator is what the in-cluster applications share: access to the
// cluster, the election, metrics and probes.
package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/barrier/probes"
	"github.com/keelson/keelson/examples/internal/cli"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/shard"
	"github.com/keelson/keelson/metrics"
)

// A Func blocks until its context ends.
type Func = func(context.Context) error

// Flags are the shared flags.
type Flags struct {
	LeaderElect, Shards                            bool
	LeaseNamespace, LeaseName, Pod, MetricsAddress string

	cmd        *cli.Command
	kubeconfig string
}

// DefineFlags adds --kubeconfig, --leader-elect and --metrics-address, and those
// that go with them. The Lease is named after the program by default.
func DefineFlags(cmd *cli.Command) *Flags {
	f := &Flags{cmd: cmd}
	cmd.Flags.StringVar(&f.kubeconfig, "kubeconfig", "", "a kubeconfig file; by default KUBECONFIG, ~/.kube/config or the pod's account")
	cmd.Flags.BoolVar(&f.LeaderElect, "leader-elect", false, "work only while holding a Lease, so that replicas can stand by")
	cmd.Flags.StringVar(&f.LeaseNamespace, "leader-elect-namespace", "", "the Lease's namespace; by default the pod's, or the kubeconfig's")
	cmd.Flags.StringVar(&f.LeaseName, "leader-elect-name", cmd.Flags.Name(), "the Lease's name")
	cmd.Flags.StringVar(&f.Pod, "leader-elect-pod", "", "this pod's name, so that a standby takes over at once after a crash")
	cmd.Flags.StringVar(&f.MetricsAddress, "metrics-address", "", "where to serve /metrics, /healthz and /readyz, such as :8080; by default nowhere")
	return f
}

// OfferShards adds --shards, for a program whose queues have a ShardKey.
func (f *Flags) OfferShards() *Flags {
	f.cmd.Flags.BoolVar(&f.Shards, "shards", false, "share the work among the replicas, on the Lease of --leader-elect, which this implies")
	return f
}

// An Operator is one replica's cluster access, election, metrics and probes.
type Operator struct {
	// Config reaches the cluster on any replica. It has no rate limit of its own, and keeps
	// the pages of a list small.
	Config *rest.Config
	// Metrics makes hooks for the application's primitives. It is nil, and its
	// hooks do nothing, without --metrics-address.
	Metrics *metrics.Metrics
	// Registry takes the application's own collectors.
	Registry *prometheus.Registry

	flags   *Flags
	elector *leader.Elector // nil without --leader-elect, or with --shards
	group   *shard.Group    // nil without --shards
	denied  sync.Map
}

// Load reads the kubeconfig, and fills in the Lease's namespace from it.
func (f *Flags) Load() (*rest.Config, error) {
	klog.SetSlogLogger(f.cmd.Log)
	f.LeaderElect = f.LeaderElect || f.Shards
	if err := CheckAddress("--metrics-address", f.MetricsAddress); err != nil {
		return nil, err
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, cli.Usagef("no cluster: give --kubeconfig or set KUBECONFIG, or run in a pod")
	} else if err != nil {
		return nil, cli.Usagef("--kubeconfig: %w", err)
	}
	config.QPS, config.UserAgent = -1, f.cmd.Flags.Name()+"/"+cli.Version() // The server's own fairness limits it.
	own, _, _ := loader.Namespace()                                         // Without one, the elector says what is missing.
	f.LeaseNamespace = cmp.Or(f.LeaseNamespace, own)
	return config, nil
}

// New loads the flags and returns an operator. It makes no request.
func (f *Flags) New() (*Operator, error) {
	config, err := f.Load()
	if err != nil {
		return nil, err
	}
	config.Wrap(limitPages)
	o := &Operator{Config: config, Registry: prometheus.NewRegistry(), flags: f}
	if f.MetricsAddress != "" {
		o.Registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		if o.Metrics, err = metrics.New(o.Registry); err != nil {
			return nil, err
		}
	}
	switch {
	case f.Shards:
		o.group, err = shard.New(shard.Config{
			RESTConfig: config, Namespace: f.LeaseNamespace, Name: f.LeaseName, Pod: f.Pod, Logger: f.cmd.Log, Hooks: o.Metrics.Group(f.LeaseName),
		})
	case f.LeaderElect:
		o.elector, err = leader.New(leader.Config{
			RESTConfig: config, Namespace: f.LeaseNamespace, Name: f.LeaseName, Pod: f.Pod, Logger: f.cmd.Log, Hooks: o.Metrics.Elector(f.LeaseName),
		})
	}
	if err != nil {
		return nil, cli.Usagef("--leader-elect-name, --leader-elect-namespace or --leader-elect-pod: %w", err)
	}
	return o, nil
}

// Fence wraps a transport so that only the leader writes through it.
func (o *Operator) Fence(next http.RoundTripper) http.RoundTripper {
	switch {
	case o.group != nil:
		return o.group.Fence(next)
	case o.elector != nil:
		return o.elector.Fence(next)
	}
	return next
}

// FencedConfig is Config for clients that do the leader's work.
func (o *Operator) FencedConfig() *rest.Config {
	config := rest.CopyConfig(o.Config)
	config.Wrap(o.Fence)
	return config
}

// Lead returns work, to be run only while leading if --leader-elect is set, or as a member with --shards.
func (o *Operator) Lead(work Func) Func {
	switch {
	case o.group != nil:
		return o.group.Guard(work)
	case o.elector != nil:
		return o.elector.Guard(work)
	}
	return work
}

// Denied reports whether err is a 403. The first for each rule is logged, with
// the rule that would grant it and what is lost without it.
func (o *Operator) Denied(err error, rule Rule, consequence string) bool {
	if !apierrors.IsForbidden(err) {
		return false
	}
	if _, logged := o.denied.LoadOrStore(rule, true); !logged {
		o.flags.cmd.Log.Warn("a permission is missing, so "+consequence, "rule", rule.String(), "err", err)
	}
	return true
}

// A Rule is an RBAC rule. Its verbs are separated by commas.
type Rule struct{ Group, Resource, Verbs string }

func (r Rule) String() string {
	return fmt.Sprintf("{apiGroups: ['%s'], resources: [%s], verbs: [%s]}", r.Group, r.Resource, r.Verbs)
}

// Serve returns a function that serves the probes, and other paths through handler.
// Its error names the flag.
func (o *Operator) Serve(flag, address string, deps *barrier.Barrier, handler http.Handler) Func {
	return func(ctx context.Context) error {
		if err := probes.Serve(ctx, address, probes.Config{Barrier: deps, Elector: o.elector, Group: o.group, Other: handler}); err != nil {
			return fmt.Errorf("%s: %w", flag, err)
		}
		return nil
	}
}

// Run runs the barrier, the functions, and the metrics and probes, until ctx ends
// or any of them returns. It keeps every error, so that none hides stuck work.
// A replica is ready while its barrier is open, whether or not it leads.
func (o *Operator) Run(ctx context.Context, deps *barrier.Barrier, funcs ...Func) error {
	funcs = append(funcs, deps.Run)
	if address := o.flags.MetricsAddress; address != "" {
		mux := http.NewServeMux()
		mux.Handle("GET /metrics", promhttp.HandlerFor(o.Registry, promhttp.HandlerOpts{}))
		funcs = append(funcs, o.Serve("--metrics-address", address, deps, mux))
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	errs := make([]error, len(funcs))
	var running sync.WaitGroup
	for i, f := range funcs {
		running.Go(func() {
			defer cancel()
			errs[i] = f(ctx)
		})
	}
	running.Wait()
	return errors.Join(errs...)
}
