// Command kubebuilder is the smallest controller-runtime operator that runs under
// Keelson's election.
package main

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/keelson/keelson/examples/internal/cli"
	"github.com/keelson/keelson/examples/internal/operator"
	"github.com/keelson/keelson/requeue/ctrlruntime"
)

const usage = `Usage: kubebuilder [flags]

Annotates each ConfigMap labelled ` + optInLabel + `=true with a checksum of its data.

FLAGS

Example:
  kubebuilder --leader-elect --metrics-address 127.0.0.1:8080
`

func main() {
	cmd := cli.New("kubebuilder", "KUBEBUILDER", usage, slog.LevelInfo)
	flags := operator.DefineFlags(cmd).OfferShards()
	exitOnLoss := cmd.Flags.Bool("exit-on-loss", false, "exit after losing the Lease, as a stock manager does")
	cmd.Main(func(ctx context.Context, args []string) error {
		if len(args) > 0 {
			return cli.Usagef("unexpected argument %q", args[0])
		}
		restConfig, err := flags.Load()
		if err != nil {
			return err
		}
		ctrl.SetLogger(logr.FromSlogHandler(cmd.Log.Handler()))

		alive := healthz.CheckHandler{Checker: healthz.Ping}
		newManager := stayingUp
		if *exitOnLoss {
			newManager = exiting
		}
		mgr, err := newManager(restConfig, ctrl.Options{
			LeaderElection: flags.LeaderElect, LeaderElectionNamespace: flags.LeaseNamespace, LeaderElectionID: flags.LeaseName,
			Cache: cache.Options{DefaultLabelSelector: labels.SelectorFromSet(labels.Set{optInLabel: "true"})},
			Metrics: metricsserver.Options{
				BindAddress:   cmp.Or(flags.MetricsAddress, "0"),
				ExtraHandlers: map[string]http.Handler{"/healthz": alive, "/readyz": alive},
			},
		}, ctrlruntime.Config{Pod: flags.Pod, Shards: flags.Shards})
		if err != nil {
			return err
		}
		return mgr.Start(ctx)
	})
}

// exiting differs from a stock operator in one line.
func exiting(restConfig *rest.Config, options ctrl.Options, cfg ctrlruntime.Config) (ctrl.Manager, error) {
	mgr, err := ctrlruntime.NewManager(restConfig, options, cfg)
	if err != nil {
		return nil, err
	}
	return mgr, setup(mgr)
}

// stayingUp gets new controllers for each term, so it outlives a loss of the Lease.
func stayingUp(restConfig *rest.Config, options ctrl.Options, cfg ctrlruntime.Config) (ctrl.Manager, error) {
	cfg.Setup = setup
	return ctrlruntime.NewManager(restConfig, options, cfg)
}

// setup adds what runs only on the leader.
func setup(mgr ctrl.Manager) error {
	return (&checksumReconciler{mgr.GetClient()}).SetupWithManager(mgr)
}
