package balancer

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/monitors"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"

	"github.com/keelson/keelson/diffset"
)

const monitorDelay, monitorTimeout, monitorRetries = 10, 5, 3

var monitorTypes = map[string]string{TCP: "TCP", UDP: "UDP-CONNECT"}

// A Step is one write. The text of each is unique.
type Step struct {
	What  string
	Write func(context.Context) error // nil while it has to wait for an earlier step
}

// A planner sorts steps into stages. Parents come before their children, and
// what is no longer wanted goes last, once its replacement is serving.
type planner struct {
	Spec
	api  *gophercloud.ServiceClient
	lbID string

	listeners, pools, leaves, removals []Step
}

func add(stage *[]Step, parentID string, write func(context.Context) error, format string, args ...any) {
	if parentID == "" {
		write = nil
	}
	*stage = append(*stage, Step{fmt.Sprintf(format, args...), write})
}

// broken is part of every comparison, because a child whose change has failed
// keeps the new settings.
func broken(provisioningStatus string) bool { return provisioningStatus == "ERROR" }

// Plan returns the writes that are left, in order. Some become possible only after another reading.
func Plan(api *gophercloud.ServiceClient, lbID string, have Children, want Spec) ([]Step, error) {
	if err := want.Check(); err != nil {
		return nil, err
	}
	p := &planner{Spec: want, api: api, lbID: lbID}
	plan, err := diffset.ByKey(have.Listeners, p.Ports,
		func(l listeners.Listener) string { return fmt.Sprint(l.Protocol, l.ProtocolPort) },
		func(port Port) string { return fmt.Sprint(port.Protocol, port.Number) },
		func(listeners.Listener, Port) bool { return false }) // Each has children to look at.
	if err != nil {
		return nil, err
	}

	kept := map[string]bool{}
	for _, match := range plan.Update {
		p.updateListener(match.Want, match.Have)
		kept[match.Have.DefaultPoolID] = true
		if err := p.planPool(match.Want, match.Have.ID, have.Pool(match.Have.DefaultPoolID)); err != nil {
			return nil, err
		}
	}
	for _, l := range plan.Delete {
		stage := &p.removals
		if l.Protocol != "UDP" && l.Protocol != "SCTP" && slices.ContainsFunc(p.Ports, func(port Port) bool { return port.Protocol == TCP && port.Number == l.ProtocolPort }) {
			stage = &p.listeners // It occupies a port that is wanted.
		}
		add(stage, lbID, func(ctx context.Context) error { return listeners.Delete(ctx, p.api, l.ID).Err },
			"delete the %s listener on port %d", l.Protocol, l.ProtocolPort)
	}
	for _, port := range plan.Create {
		add(&p.listeners, lbID, func(ctx context.Context) error {
			return listeners.Create(ctx, p.api, listeners.CreateOpts{
				LoadbalancerID: lbID, Name: childName(port), Protocol: listeners.Protocol(port.Protocol), ProtocolPort: port.Number, AllowedCIDRs: p.CIDRs,
			}).Err
		}, "create the listener on port %v", port)
		if err := p.planPool(port, "", pools.Pool{}); err != nil {
			return nil, err
		}
	}
	for _, pool := range have.Pools {
		if !kept[pool.ID] {
			add(&p.removals, lbID, func(ctx context.Context) error { return pools.Delete(ctx, p.api, pool.ID).Err }, "delete the pool %s", pool.ID)
		}
	}
	first := slices.Concat(p.listeners, p.pools, p.leaves)
	for i := 0; i < len(p.removals) && len(first) > 0; i++ {
		p.removals[i].Write = nil // Not before a reading has shown that the rest worked.
	}
	return append(first, p.removals...), nil
}

func childName(port Port) string { return fmt.Sprint(strings.ToLower(port.Protocol), "-", port.Number) }

func (p *planner) updateListener(port Port, l listeners.Listener) {
	have, err := diffset.CanonicalCIDRs(l.AllowedCIDRs)
	if err != nil {
		have = l.AllowedCIDRs // Then it differs, and is overwritten.
	}
	update := func(ctx context.Context) error {
		return listeners.Update(ctx, p.api, l.ID, listeners.UpdateOpts{AllowedCIDRs: ptr.To(append([]string{}, p.CIDRs...))}).Err
	}
	if changes := diffset.Diff(have, p.CIDRs); len(p.CIDRs) == 0 && !changes.Empty() {
		add(&p.listeners, l.ID, update, "open port %v to anyone: %v", port, changes)
	} else if !changes.Empty() {
		add(&p.listeners, l.ID, update, "change who may use port %v: %v", port, changes)
	} else if broken(l.ProvisioningStatus) {
		add(&p.listeners, l.ID, func(ctx context.Context) error {
			return listeners.Update(ctx, p.api, l.ID, listeners.UpdateOpts{Name: &l.Name}).Err
		}, "repair the listener on port %v", port)
	}
}

func (p *planner) planPool(port Port, listenerID string, pool pools.Pool) error {
	switch {
	case pool.ID == "":
		add(&p.pools, listenerID, func(ctx context.Context) error {
			return pools.Create(ctx, p.api, pools.CreateOpts{
				ListenerID: listenerID, Name: childName(port), Protocol: pools.Protocol(port.Protocol), LBMethod: pools.LBMethod(cmp.Or(p.Algorithm, p.defaultAlgorithm())),
			}).Err
		}, "create the pool of port %v", port)
	case p.Algorithm != "" && pool.LBMethod != p.Algorithm:
		add(&p.pools, pool.ID, func(ctx context.Context) error {
			return pools.Update(ctx, p.api, pool.ID, pools.UpdateOpts{LBMethod: pools.LBMethod(p.Algorithm)}).Err
		}, "change the algorithm of port %v to %s", port, p.Algorithm)
	case broken(pool.ProvisioningStatus):
		add(&p.pools, pool.ID, func(ctx context.Context) error {
			return pools.Update(ctx, p.api, pool.ID, pools.UpdateOpts{Name: &pool.Name}).Err
		}, "repair the pool of port %v", port)
	}

	if m := pool.Monitor; m.ID == "" {
		add(&p.leaves, pool.ID, func(ctx context.Context) error {
			return monitors.Create(ctx, p.api, monitors.CreateOpts{
				PoolID: pool.ID, Name: childName(port), Type: monitorTypes[port.Protocol], Delay: monitorDelay, Timeout: monitorTimeout, MaxRetries: monitorRetries,
			}).Err
		}, "create the monitor of port %v", port)
	} else if broken(m.ProvisioningStatus) {
		add(&p.leaves, pool.ID, func(ctx context.Context) error {
			return monitors.Update(ctx, p.api, m.ID, monitors.UpdateOpts{Name: &m.Name}).Err
		}, "repair the monitor of port %v", port)
	}
	return p.planMembers(port, pool)
}

func (p *planner) planMembers(port Port, pool pools.Pool) error {
	endpoint := func(m pools.Member) netip.AddrPort {
		addr, _ := netip.ParseAddr(m.Address)
		return netip.AddrPortFrom(addr, uint16(m.ProtocolPort))
	}
	plan, err := diffset.ByKey(pool.Members, port.Members, endpoint, func(m netip.AddrPort) netip.AddrPort { return m },
		func(m pools.Member, _ netip.AddrPort) bool { return !broken(m.ProvisioningStatus) })
	if p.BatchMembers && len(plan.Create)+len(plan.Delete) > 0 {
		p.setMembers(port, pool, len(plan.Create), len(plan.Delete))
		return err
	}
	for _, addr := range plan.Create {
		add(&p.leaves, pool.ID, func(ctx context.Context) error {
			return pools.CreateMember(ctx, p.api, pool.ID, pools.CreateMemberOpts{Address: addr.Addr().String(), ProtocolPort: int(addr.Port()), SubnetID: p.MemberSubnet}).Err
		}, "add the member %v", addr)
	}
	for _, match := range plan.Update {
		add(&p.leaves, pool.ID, func(ctx context.Context) error {
			return pools.UpdateMember(ctx, p.api, pool.ID, match.Have.ID, pools.UpdateMemberOpts{Name: &match.Have.Name}).Err
		}, "repair the member %v", match.Want)
	}
	for _, m := range plan.Delete {
		add(&p.removals, pool.ID, func(ctx context.Context) error { return pools.DeleteMember(ctx, p.api, pool.ID, m.ID).Err },
			"remove the member %v from port %v", endpoint(m), port)
	}
	return err
}

func (p *planner) setMembers(port Port, pool pools.Pool, added, removed int) {
	members := []pools.BatchUpdateMemberOpts{}
	for _, m := range port.Members {
		opts := pools.BatchUpdateMemberOpts{Address: m.Addr().String(), ProtocolPort: int(m.Port())}
		if p.MemberSubnet != "" {
			opts.SubnetID = &p.MemberSubnet
		}
		members = append(members, opts)
	}
	add(&p.leaves, pool.ID, func(ctx context.Context) error { return pools.BatchUpdateMembers(ctx, p.api, pool.ID, members).Err },
		"set the members of port %v to %d: add %d, and remove %d", port, len(members), added, removed)
}
