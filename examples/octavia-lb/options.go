package main

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/keelson/keelson/diffset"
	"github.com/keelson/keelson/examples/internal/balancer"
	"github.com/keelson/keelson/examples/internal/cli"
	"github.com/keelson/keelson/examples/internal/openstack"
)

// Each child costs Octavia a change of several seconds.
const maxPorts, maxMembers, maxCIDRs = 100, 500, 1000

type options struct {
	name                             string
	subnet, vipPort, externalNetwork string
	vipAddress                       netip.Addr
	ports                            []int
	cidrs                            []string // canonical
	members                          []netip.Addr

	backend *balancer.Flags
	access  *openstack.Flags

	timeout *time.Duration
	output  *string
	dryRun  bool
}

func defineFlags(cmd *cli.Command) *options {
	o, f := &options{backend: balancer.DefineFlags(cmd), access: openstack.DefineFlags(cmd)}, cmd.Flags
	f.StringVar(&o.name, "name", "", "the load balancer's name, which must match exactly (required)")
	f.StringVar(&o.subnet, "subnet", "", "name or id of the subnet for the load balancer's own address")
	f.StringVar(&o.vipPort, "vip-port", "", "name or id of an existing port for that address")
	cmd.Func("vip-address", "address", "that address, if it is not to be chosen for you", func(text string) (err error) {
		o.vipAddress, err = parseAddress(text)
		return err
	})
	f.StringVar(&o.externalNetwork, "external-network", "", "name or id of the network to take a floating IP from; without it, none is created")
	cmd.List("port", "number", "a TCP port to forward to the same port of each member (repeatable)", func(item string) error {
		port, err := strconv.ParseUint(item, 10, 16)
		if err != nil || port == 0 {
			return fmt.Errorf("%q is not a port from 1 to 65535", item)
		}
		o.ports = append(o.ports, int(port))
		return nil
	})
	cmd.List("allowed-cidr", "range", "who may connect (repeatable); without it, anyone", func(item string) error {
		cidrs, err := diffset.CanonicalCIDRs([]string{item})
		o.cidrs = append(o.cidrs, cidrs...)
		return err
	})
	cmd.List("member", "address", "a server to forward to (repeatable)", func(item string) error {
		addr, err := parseAddress(item)
		o.members = append(o.members, addr)
		return err
	})

	o.timeout = cmd.Duration("timeout", 15*time.Minute, time.Second, "how long the whole run may take")
	o.output = cmd.Choice("output", "what to print", "text", "json")
	f.BoolVar(&o.dryRun, "dry-run", false, "say what would change, and change nothing")
	return o
}

func parseAddress(text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(text)
	if addr = addr.Unmap(); err != nil || addr.Zone() != "" || !addr.IsGlobalUnicast() {
		return addr, fmt.Errorf("%q is not the IP address of a host", text)
	}
	return addr, nil
}

func (o *options) validate(verb string) error {
	slices.Sort(o.ports)
	slices.Sort(o.cidrs)
	slices.SortFunc(o.members, netip.Addr.Compare)
	o.ports, o.cidrs, o.members = slices.Compact(o.ports), slices.Compact(o.cidrs), slices.Compact(o.members)

	var err error
	switch {
	case o.name == "":
		err = errors.New("--name is required")
	case !utf8.ValidString(o.name) || strings.ContainsFunc(o.name, func(r rune) bool { return !unicode.IsPrint(r) || r > 0xffff }):
		err = fmt.Errorf("--name %q has a character that Octavia cannot store", o.name)
	case verb != "apply":
		return nil
	case o.subnet == "" && o.vipPort == "":
		err = errors.New("apply needs --subnet or --vip-port")
	case len(o.ports) == 0:
		err = errors.New("apply needs at least one --port")
	case len(o.ports) > maxPorts || len(o.members) > maxMembers || len(o.cidrs) > maxCIDRs:
		err = fmt.Errorf("the limits are %d of --port, %d of --member and %d of --allowed-cidr", maxPorts, maxMembers, maxCIDRs)
	default:
		if err = o.spec(placement{}).Check(); err == nil {
			return nil
		}
	}
	return cli.Usagef("%w", err)
}
