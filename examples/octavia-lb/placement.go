package main

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"

	"github.com/keelson/keelson/examples/internal/cli"
)

// A placement is where the flags put the load balancer, by id.
type placement struct {
	subnet, port, externalNetwork, memberSubnet string
	address                                     netip.Addr
}

// resolve looks the flags up in Neutron, so that a bad one is refused before any write.
func (a *app) resolve(ctx context.Context) (p placement, err error) {
	p.address = a.vipAddress
	if a.externalNetwork != "" {
		if p.externalNetwork, err = a.ExternalNetwork(ctx, "--external-network", a.externalNetwork); err != nil {
			return p, err
		}
	}
	if a.backend.MemberSubnet != "" {
		members, err := a.Subnet(ctx, "--member-subnet", a.backend.MemberSubnet)
		if err != nil {
			return p, err
		}
		p.memberSubnet = members.ID
	}

	var subnet subnets.Subnet
	if a.subnet != "" {
		if subnet, err = a.Subnet(ctx, "--subnet", a.subnet); err != nil {
			return p, err
		}
		p.subnet = subnet.ID
	}
	if a.vipPort != "" {
		if err := a.resolvePort(ctx, &p); err != nil {
			return p, err
		}
		if subnet, err = a.Subnet(ctx, "--subnet", p.subnet); err != nil {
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

// resolvePort fills in the subnet and the address from the port.
func (a *app) resolvePort(ctx context.Context, p *placement) error {
	port, err := a.Port(ctx, "--vip-port", a.vipPort)
	if err != nil {
		return err
	}
	var fitting []placement
	for _, fixed := range port.FixedIPs {
		addr, err := netip.ParseAddr(fixed.IPAddress)
		if err == nil && (p.subnet == "" || p.subnet == fixed.SubnetID) && (!p.address.IsValid() || p.address == addr) {
			fitting = append(fitting, placement{fixed.SubnetID, port.ID, p.externalNetwork, p.memberSubnet, addr})
		}
	}
	if len(fitting) != 1 {
		return cli.Usagef("--vip-port has the addresses %v, and --subnet and --vip-address must pick one of them", port.FixedIPs)
	}
	*p = fitting[0]
	return nil
}

// checkImmutable refuses flags that ask for what Octavia cannot change.
func (a *app) checkImmutable(p placement, lb loadBalancer) error {
	addr, err := netip.ParseAddr(lb.VipAddress)
	if lb.VipSubnetID != "" && lb.VipSubnetID != p.subnet || lb.VipPortID != "" && p.port != "" && lb.VipPortID != p.port ||
		err == nil && p.address.IsValid() && addr != p.address {
		return fmt.Errorf("the load balancer has the address %s on the port %s of the subnet %s; to move it, run delete first",
			lb.VipAddress, lb.VipPortID, lb.VipSubnetID)
	}
	if want := a.backend.Provider; want != "" && !strings.EqualFold(lb.Provider, want) {
		return fmt.Errorf("the load balancer has the provider %s; to use another, run delete first", lb.Provider)
	}
	return nil
}
