// Command octavia-lb converges one OpenStack load balancer and its floating IP.
// It keeps no state, so it can be killed at any moment and run again.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/keelson/keelson/examples/internal/cli"
	"github.com/keelson/keelson/examples/internal/openstack"
	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/neutron"
	"github.com/keelson/keelson/lbwait"
	"github.com/keelson/keelson/lbwait/octavia"
)

const usage = `Usage: octavia-lb apply|status|delete --name NAME [flags]

  apply    converge the load balancer, its ports and its floating IP, and print its address
  status   show what exists
  delete   remove all that apply created, and nothing else

It logs in with OS_CLOUD and clouds.yaml, or with the OS_* variables of an openrc file.

FLAGS

Examples:
  octavia-lb apply --name api --subnet private --external-network public \
      --port 6443 --member 10.0.0.11 --member 10.0.0.12 --allowed-cidr 192.0.2.0/24
  octavia-lb status --name api --output json
  octavia-lb delete --name api --dry-run
`

// owner goes into the mark on all that this program creates. It is a stored format.
const owner = "octavia-lb"

func main() {
	cmd := cli.New("octavia-lb", "OCTAVIA_LB", usage, slog.LevelWarn)
	o := defineFlags(cmd)
	cmd.Main(func(ctx context.Context, args []string) error { return run(ctx, cmd, o, args) })
}

// An app is one run of the program.
type app struct {
	*options
	*openstack.Cloud
	progress  *progress
	octavia   *octavia.Provider
	waiter    *lbwait.Waiter
	balancers *octavia.Owner
	ips       *fipalloc.Allocator
}

func run(ctx context.Context, cmd *cli.Command, o *options, args []string) error {
	verbs := map[string]func(*app, context.Context) (*report, error){"apply": (*app).apply, "status": (*app).status, "delete": (*app).delete}
	if len(args) != 1 || verbs[strings.ToLower(args[0])] == nil {
		return cli.Usagef("expected one of apply, status and delete, and got %q", args)
	}
	verb := strings.ToLower(args[0])
	if err := o.validate(verb); err != nil {
		return err
	}
	if _, err := (fipalloc.Mark{Owner: owner, Key: o.name}).Encode(); err != nil {
		return cli.Usagef("--name: %w", err)
	}

	ctx, cancel := context.WithTimeout(ctx, *o.timeout)
	defer cancel()
	cloud, err := o.access.Connect(ctx, nil)
	if err != nil {
		return err
	}
	addresses, err := neutron.New(cloud.Network, cloud.Project)
	if err != nil {
		return err
	}
	a, err := newApp(cmd, o, cloud, addresses)
	if err != nil {
		return err
	}
	r, err := verbs[verb](a, ctx)
	if r != nil {
		r.Name, r.DryRun, r.Changes = o.name, o.dryRun, a.progress.changes
		err = errors.Join(err, r.print(cmd.Stdout, verb, *o.output))
	}
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("%w\nstopped by a signal or by --timeout (%v); run it again to carry on", err, *o.timeout)
	}
	return err
}

func newApp(cmd *cli.Command, o *options, cloud *openstack.Cloud, addresses fipalloc.Provider) (a *app, err error) {
	a = &app{options: o, Cloud: cloud, progress: &progress{out: cmd.Stderr, start: time.Now(), dryRun: o.dryRun, changes: []string{}}}
	if a.octavia, err = octavia.New(a.LoadBalancer); err != nil {
		return nil, err
	}
	if a.waiter, err = lbwait.New(a.octavia, lbwait.Config{
		Timeout: *o.timeout, CallTimeout: openstack.RequestTimeout, Logger: cmd.Log, Hooks: lbwait.Hooks{Polled: a.progress.polled},
	}); err != nil {
		return nil, err
	}
	if a.balancers, err = octavia.NewOwner(a.octavia, a.waiter, octavia.OwnerConfig{Name: owner, Project: a.Project, CallTimeout: openstack.RequestTimeout}); err != nil {
		return nil, err
	}
	a.ips, err = fipalloc.New(addresses, fipalloc.Config{
		Owner: owner, CallTimeout: openstack.RequestTimeout, Logger: cmd.Log, Hooks: fipalloc.Hooks{Found: a.progress.found},
	})
	return a, err
}
