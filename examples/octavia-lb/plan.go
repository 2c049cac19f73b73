package main

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/monitors"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"

	"github.com/keelson/keelson/diffset"
)

const (
	tcp                                          = "TCP"
	monitorDelay, monitorTimeout, monitorRetries = 10, 5, 3
)

// A step is one write. The text of each is unique.
type step struct {
	what  string
	write func(context.Context) error // nil while it has to wait for an earlier step
}

// A planner sorts steps into stages. Parents come before their children, and
// what is no longer wanted goes last, once its replacement is serving.
type planner struct {
	*options
	api  *gophercloud.ServiceClient
	lbID string

	listeners, pools, leaves, removals []step
}

func add(stage *[]step, parentID string, write func(context.Context) error, format string, args ...any) {
	if parentID == "" {
		write = nil
	}
	*stage = append(*stage, step{fmt.Sprintf(format, args...), write})
}

// broken is part of every comparison, because a child whose change has failed
// keeps the new settings.
func broken(provisioningStatus string) bool { return provisioningStatus == "ERROR" }

func (a *app) plan(lbID string, have children) ([]step, error) {
	p := &planner{options: a.options, api: a.lbAPI, lbID: lbID}
	plan, err := diffset.ByKey(have.listeners, p.ports,
		func(l listeners.Listener) string { return fmt.Sprint(l.Protocol, l.ProtocolPort) },
		func(port int) string { return fmt.Sprint(tcp, port) },
		func(listeners.Listener, int) bool { return false }) // Each has children to look at.
	if err != nil {
		return nil, err
	}

	kept := map[string]bool{}
	for _, match := range plan.Update {
		p.updateListener(match.Have)
		kept[match.Have.DefaultPoolID] = true
		if err := p.planPool(match.Want, match.Have.ID, have.pool(match.Have.DefaultPoolID)); err != nil {
			return nil, err
		}
	}
	for _, l := range plan.Delete {
		stage := &p.removals
		if l.Protocol != "UDP" && l.Protocol != "SCTP" && slices.Contains(p.ports, l.ProtocolPort) {
			stage = &p.listeners // It occupies a port that is wanted.
		}
		add(stage, lbID, func(ctx context.Context) error { return listeners.Delete(ctx, p.api, l.ID).Err },
			"delete the %s listener on port %d", l.Protocol, l.ProtocolPort)
	}
	for _, port := range plan.Create {
		add(&p.listeners, lbID, func(ctx context.Context) error {
			return listeners.Create(ctx, p.api, listeners.CreateOpts{
				LoadbalancerID: lbID, Name: childName(port), Protocol: tcp, ProtocolPort: port, AllowedCIDRs: p.cidrs,
			}).Err
		}, "create the listener on port %d", port)
		if err := p.planPool(port, "", pools.Pool{}); err != nil {
			return nil, err
		}
	}
	for _, pool := range have.pools {
		if !kept[pool.ID] {
			add(&p.removals, lbID, func(ctx context.Context) error { return pools.Delete(ctx, p.api, pool.ID).Err }, "delete the pool %s", pool.ID)
		}
	}
	first := slices.Concat(p.listeners, p.pools, p.leaves)
	for i := 0; i < len(p.removals) && len(first) > 0; i++ {
		p.removals[i].write = nil // Not before a reading has shown that the rest worked.
	}
	return append(first, p.removals...), nil
}

func childName(port int) string { return fmt.Sprint("tcp-", port) }

func (p *planner) updateListener(l listeners.Listener) {
	have, err := diffset.CanonicalCIDRs(l.AllowedCIDRs)
	if err != nil {
		have = l.AllowedCIDRs // Then it differs, and is overwritten.
	}
	update := func(ctx context.Context) error {
		return listeners.Update(ctx, p.api, l.ID, listeners.UpdateOpts{AllowedCIDRs: ptr.To(append([]string{}, p.cidrs...))}).Err
	}
	if changes := diffset.Diff(have, p.cidrs); len(p.cidrs) == 0 && !changes.Empty() {
		add(&p.listeners, l.ID, update, "open port %d to anyone: %v", l.ProtocolPort, changes)
	} else if !changes.Empty() {
		add(&p.listeners, l.ID, update, "change who may use port %d: %v", l.ProtocolPort, changes)
	} else if broken(l.ProvisioningStatus) {
		add(&p.listeners, l.ID, update, "repair the listener on port %d", l.ProtocolPort)
	}
}

func (p *planner) planPool(port int, listenerID string, pool pools.Pool) error {
	if pool.ID == "" {
		add(&p.pools, listenerID, func(ctx context.Context) error {
			return pools.Create(ctx, p.api, pools.CreateOpts{ListenerID: listenerID, Name: childName(port), Protocol: tcp, LBMethod: pools.LBMethodRoundRobin}).Err
		}, "create the pool of port %d", port)
	} else if broken(pool.ProvisioningStatus) {
		add(&p.pools, pool.ID, func(ctx context.Context) error {
			return pools.Update(ctx, p.api, pool.ID, pools.UpdateOpts{Name: &pool.Name}).Err
		}, "repair the pool of port %d", port)
	}

	if m := pool.Monitor; m.ID == "" {
		add(&p.leaves, pool.ID, func(ctx context.Context) error {
			return monitors.Create(ctx, p.api, monitors.CreateOpts{
				PoolID: pool.ID, Name: childName(port), Type: tcp, Delay: monitorDelay, Timeout: monitorTimeout, MaxRetries: monitorRetries,
			}).Err
		}, "create the monitor of port %d", port)
	} else if broken(m.ProvisioningStatus) {
		add(&p.leaves, pool.ID, func(ctx context.Context) error {
			return monitors.Update(ctx, p.api, m.ID, monitors.UpdateOpts{Name: &m.Name}).Err
		}, "repair the monitor of port %d", port)
	}
	return p.planMembers(port, pool)
}

func (p *planner) planMembers(port int, pool pools.Pool) error {
	endpoint := func(m pools.Member) netip.AddrPort {
		addr, _ := netip.ParseAddr(m.Address)
		return netip.AddrPortFrom(addr, uint16(m.ProtocolPort))
	}
	wanted := func(addr netip.Addr) netip.AddrPort { return netip.AddrPortFrom(addr, uint16(port)) }
	plan, err := diffset.ByKey(pool.Members, p.members, endpoint, wanted, func(m pools.Member, _ netip.Addr) bool { return !broken(m.ProvisioningStatus) })
	for _, addr := range plan.Create {
		add(&p.leaves, pool.ID, func(ctx context.Context) error {
			return pools.CreateMember(ctx, p.api, pool.ID, pools.CreateMemberOpts{Address: addr.String(), ProtocolPort: port}).Err
		}, "add the member %v", wanted(addr))
	}
	for _, match := range plan.Update {
		add(&p.leaves, pool.ID, func(ctx context.Context) error {
			return pools.UpdateMember(ctx, p.api, pool.ID, match.Have.ID, pools.UpdateMemberOpts{Name: &match.Have.Name}).Err
		}, "repair the member %v", wanted(match.Want))
	}
	for _, m := range plan.Delete {
		add(&p.removals, pool.ID, func(ctx context.Context) error { return pools.DeleteMember(ctx, p.api, pool.ID, m.ID).Err },
			"remove the member %v from port %d", endpoint(m), port)
	}
	return err
}
