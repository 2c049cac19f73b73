package main

import (
	"context"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keelson/keelson/examples/internal/balancer"
	"github.com/keelson/keelson/examples/internal/cli"
	"github.com/keelson/keelson/examples/internal/openstack"
	"github.com/keelson/keelson/examples/internal/operator"
)

type options struct {
	class, cluster          string
	subnet, externalNetwork string
	workers                 int
	resync, poll            *time.Duration

	backend *balancer.Flags
	access  *openstack.Flags
	frame   *operator.Flags
}

func defineFlags(cmd *cli.Command) *options {
	o, f := &options{backend: balancer.DefineFlags(cmd), access: openstack.DefineFlags(cmd), frame: operator.DefineFlags(cmd).OfferShards()}, cmd.Flags
	f.StringVar(&o.cluster, "cluster-name", "", "a name that no other cluster in the project has; it marks what this one owns (required)")
	f.StringVar(&o.class, "class", "keelson/octavia", "the loadBalancerClass of the Services to serve, and their finalizer")
	f.StringVar(&o.subnet, "subnet", "", "name or id of the subnet for the load balancers' own addresses (required)")
	f.StringVar(&o.externalNetwork, "external-network", "", "name or id of the network to take floating IPs from; without it, none is created")
	f.IntVar(&o.workers, "workers", 4, "how many Services are reconciled at once")
	o.resync = cmd.Duration("resync-interval", 10*time.Minute, time.Second, "how often every load balancer is checked without a change")
	o.poll = cmd.Duration("poll-interval", 3*time.Second, 100*time.Millisecond, "how often a load balancer that is pending is looked at")
	return o
}

func (o *options) validate(args []string) error {
	o.cluster = strings.ToLower(o.cluster)
	switch {
	case len(args) > 0:
		return cli.Usagef("unexpected argument %q", args[0])
	case len(validation.IsDNS1123Label(o.cluster)) > 0:
		return cli.Usagef("--cluster-name is required, and must be letters, digits and hyphens")
	case len(validation.IsQualifiedName(o.class)) > 0 || !strings.Contains(o.class, "/"):
		return cli.Usagef("--class: %q is not a name such as example.com/octavia", o.class)
	case len(o.owner()) > maxOwner:
		return cli.Usagef("--class and --cluster-name may have %d characters together", maxOwner-1)
	case o.subnet == "":
		return cli.Usagef("--subnet is required")
	case o.workers < 1 || o.workers > 100:
		return cli.Usagef("--workers must be from 1 to 100")
	}
	if err := (balancer.Spec{Provider: o.backend.Provider, Algorithm: o.backend.Algorithm}).Check(); err != nil {
		return cli.Usagef("--algorithm: %w", err)
	}
	return nil
}

// maxOwner leaves room in a mark for the longest name of a Service.
const maxOwner = 110

// owner goes into the mark on all that this program creates. It is a stored format.
func (o *options) owner() string { return o.class + "/" + o.cluster }

// A placement is where the flags put the load balancers, by id.
type placement struct {
	subnet, memberSubnet, externalNetwork string
	ipv6                                  bool
}

func (o *options) resolve(ctx context.Context, cloud *openstack.Cloud) (p placement, err error) {
	subnet, err := cloud.Subnet(ctx, "--subnet", o.subnet)
	if p.subnet, p.ipv6 = subnet.ID, subnet.IPVersion == 6; err != nil {
		return p, err
	}
	if o.backend.MemberSubnet != "" {
		if subnet, err = cloud.Subnet(ctx, "--member-subnet", o.backend.MemberSubnet); err != nil {
			return p, err
		}
		p.memberSubnet = subnet.ID
	}
	switch {
	case o.externalNetwork == "":
	case p.ipv6:
		err = cli.Usagef("--external-network: a floating IP cannot serve an IPv6 --subnet")
	default:
		p.externalNetwork, err = cloud.ExternalNetwork(ctx, "--external-network", o.externalNetwork)
	}
	return p, err
}
