// Command octavia-operator keeps an OpenStack load balancer and a floating IP for each
// Service of type LoadBalancer that has its class.
package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/pagination"
	"k8s.io/client-go/kubernetes"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/examples/internal/cli"
	"github.com/keelson/keelson/examples/internal/openstack"
	"github.com/keelson/keelson/fipalloc/neutron"
	"github.com/keelson/keelson/requeue/informer"
)

const name = "octavia-operator"

const usage = `Usage: octavia-operator --cluster-name NAME --subnet SUBNET [flags]

Keeps an Octavia load balancer and a floating IP for each Service of type LoadBalancer whose
loadBalancerClass is --class. It logs in with OS_CLOUD and clouds.yaml, or with the OS_* variables.

FLAGS

Example:
  octavia-operator --cluster-name prod --subnet private --external-network public --leader-elect
`

func main() {
	cmd := cli.New(name, "OCTAVIA_OPERATOR", usage, slog.LevelInfo)
	o := defineFlags(cmd)
	cmd.Main(func(ctx context.Context, args []string) error { return run(ctx, cmd, o, args) })
}

func run(ctx context.Context, cmd *cli.Command, o *options, args []string) error {
	if err := o.validate(args); err != nil {
		return err
	}
	op, err := o.frame.New()
	if err != nil {
		return err
	}
	cloud, err := o.access.Connect(ctx, op.Fence)
	if err != nil {
		return err
	}
	where, err := o.resolve(ctx, cloud)
	if err != nil {
		return err
	}
	kube, kubeErr := kubernetes.NewForConfig(op.FencedConfig())
	addresses, neutronErr := neutron.New(cloud.Network, cloud.Project)
	events, eventsErr := op.NewRecorder(name)
	if err := errors.Join(kubeErr, neutronErr, eventsErr); err != nil {
		return err
	}
	defer events.Stop()
	c, err := newController(o, environment{
		placement: where, kube: kube.CoreV1(), events: events, api: cloud.LoadBalancer, project: cloud.Project, addresses: addresses,
		metrics: op.Metrics, log: cmd.Log,
	})
	if err != nil {
		return err
	}

	// A replica that cannot reach Octavia leaves the work to one that may.
	deps, err := barrier.New(barrier.Config{
		Checks: map[string]func(context.Context) error{"octavia": func(ctx context.Context) error {
			pager := loadbalancers.List(cloud.LoadBalancer, loadbalancers.ListOpts{Name: name + "-probe", ProjectID: cloud.Project})
			return pager.EachPage(ctx, func(context.Context, pagination.Page) (bool, error) { return false, nil })
		}},
		Interval: 15 * time.Second, Timeout: openstack.RequestTimeout, Logger: cmd.Log, Hooks: op.Metrics.Barrier(name),
	})
	if err != nil {
		return err
	}
	defer informer.Start(ctx, c.informers...)()
	return op.Run(ctx, deps, deps.Guard(op.Lead(c.queue.Run)))
}
