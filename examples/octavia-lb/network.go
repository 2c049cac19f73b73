package main

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/external"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"

	"github.com/keelson/keelson/examples/internal/cli"
)

// A placement is where the flags put the load balancer, by id.
type placement struct {
	subnet, port, externalNetwork string
	address                       netip.Addr
}

// resolve looks the flags up in Neutron, so that a bad one is refused before any write.
func (a *app) resolve(ctx context.Context) (p placement, err error) {
	p.address = a.vipAddress
	if a.externalNetwork != "" {
		ref := parseRef("--external-network", a.externalNetwork)
		pager := networks.List(a.networkAPI, external.ListOptsExt{ListOptsBuilder: networks.ListOpts{ID: ref.id, Name: ref.name}, External: ptr.To(true)})
		found, err := listAll(ctx, pager, networks.ExtractNetworks, func(n networks.Network) (string, bool) { return ref.matches(n.ID, n.Name) })
		if err := ref.one("external network", len(found), err); err != nil {
			return p, err
		}
		p.externalNetwork = found[0].ID
	}

	var subnet subnets.Subnet
	if a.subnet != "" {
		if subnet, err = a.findSubnet(ctx, a.subnet); err != nil {
			return p, err
		}
		p.subnet = subnet.ID
	}
	if a.vipPort != "" {
		if err := a.resolvePort(ctx, &p); err != nil {
			return p, err
		}
		if subnet, err = a.findSubnet(ctx, p.subnet); err != nil {
			return p, err
		}
	}

	ipv6 := subnet.IPVersion == 6
	if cidr, err := netip.ParsePrefix(subnet.CIDR); err == nil && p.address.IsValid() && !cidr.Contains(p.address) {
		return p, cli.Usagef("--vip-address %v is outside the subnet %v", p.address, cidr)
	}
	if ipv6 && p.externalNetwork != "" {
		return p, cli.Usagef("--external-network: a floating IP cannot serve the IPv6 subnet %s", subnet.CIDR)
	}
	for _, cidr := range a.cidrs {
		if strings.Contains(cidr, ":") != ipv6 {
			return p, cli.Usagef("--allowed-cidr %s is not of the same IP version as the subnet %s", cidr, subnet.CIDR)
		}
	}
	return p, nil
}

func (a *app) findSubnet(ctx context.Context, nameOrID string) (subnets.Subnet, error) {
	ref := parseRef("--subnet", nameOrID)
	found, err := listAll(ctx, subnets.List(a.networkAPI, subnets.ListOpts{ID: ref.id, Name: ref.name}), subnets.ExtractSubnets,
		func(s subnets.Subnet) (string, bool) { return ref.matches(s.ID, s.Name) })
	if err := ref.one("subnet", len(found), err); err != nil {
		return subnets.Subnet{}, err
	}
	return found[0], nil
}

// resolvePort fills in the subnet and the address from the port.
func (a *app) resolvePort(ctx context.Context, p *placement) error {
	ref := parseRef("--vip-port", a.vipPort)
	found, err := listAll(ctx, ports.List(a.networkAPI, ports.ListOpts{ID: ref.id, Name: ref.name}), ports.ExtractPorts,
		func(port ports.Port) (string, bool) { return ref.matches(port.ID, port.Name) })
	if err := ref.one("port", len(found), err); err != nil {
		return err
	}
	var fitting []placement
	for _, fixed := range found[0].FixedIPs {
		addr, err := netip.ParseAddr(fixed.IPAddress)
		if err == nil && (p.subnet == "" || p.subnet == fixed.SubnetID) && (!p.address.IsValid() || p.address == addr) {
			fitting = append(fitting, placement{fixed.SubnetID, found[0].ID, p.externalNetwork, addr})
		}
	}
	if len(fitting) != 1 {
		return cli.Usagef("--vip-port has the addresses %v, and --subnet and --vip-address must pick one of them", found[0].FixedIPs)
	}
	*p = fitting[0]
	return nil
}

// A ref is a flag that holds either an id or a name.
type ref struct{ flag, id, name string }

var uuid = regexp.MustCompile(`^(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

func parseRef(flag, text string) ref {
	if uuid.MatchString(text) {
		return ref{flag: flag, id: strings.ToLower(text)}
	}
	return ref{flag: flag, name: text}
}

func (r ref) matches(id, name string) (string, bool) {
	return id, id == r.id || r.name != "" && name == r.name
}

func (r ref) one(kind string, found int, err error) error {
	switch {
	case err != nil:
		return fmt.Errorf("look up %s: %w", r.flag, err)
	case found == 0:
		return cli.Usagef("%s: there is no %s %q", r.flag, kind, r.id+r.name)
	case found > 1:
		return cli.Usagef("%s: %d have the name %q, so give an id", r.flag, found, r.name)
	}
	return nil
}
