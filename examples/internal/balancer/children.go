// Package balancer compares an Octavia load balancer's children with what they should be, and
// plans the writes between the two. octavia-lb and octavia-operator share it.
package balancer

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/monitors"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"

	"github.com/keelson/keelson/examples/internal/openstack"
)

// Children is what a load balancer holds.
type Children struct {
	Listeners []listeners.Listener
	Pools     []pools.Pool // with Monitor and Members in full
}

// Pool returns the pool with an id, or the zero one.
func (c Children) Pool(id string) pools.Pool {
	if i := slices.IndexFunc(c.Pools, func(p pools.Pool) bool { return p.ID == id }); i >= 0 {
		return c.Pools[i]
	}
	return pools.Pool{}
}

// Read returns a load balancer's children. One without an id has none.
func Read(ctx context.Context, api *gophercloud.ServiceClient, lbID string) (c Children, err error) {
	if lbID == "" {
		return c, nil // An empty filter would list the whole project's.
	}
	c.Listeners, err = openstack.List(ctx, listeners.List(api, listeners.ListOpts{LoadbalancerID: lbID}), "listeners",
		func(l listeners.Listener) (string, bool) {
			return l.ID, l.ProvisioningStatus != "DELETED" && slices.Contains(l.Loadbalancers, listeners.LoadBalancerID{ID: lbID})
		})
	if err != nil {
		return c, fmt.Errorf("list listeners: %w", err)
	}
	slices.SortFunc(c.Listeners, func(x, y listeners.Listener) int { return x.ProtocolPort - y.ProtocolPort })
	c.Pools, err = openstack.List(ctx, pools.List(api, pools.ListOpts{LoadbalancerID: lbID}), "pools",
		func(p pools.Pool) (string, bool) {
			return p.ID, p.ProvisioningStatus != "DELETED" && slices.Contains(p.Loadbalancers, pools.LoadBalancerID{ID: lbID})
		})
	for i := 0; i < len(c.Pools) && err == nil; i++ {
		err = readPool(ctx, api, &c.Pools[i])
	}
	if err != nil {
		return c, fmt.Errorf("read pools: %w", err)
	}
	return c, nil
}

func readPool(ctx context.Context, api *gophercloud.ServiceClient, pool *pools.Pool) (err error) {
	pool.Members, err = openstack.List(ctx, pools.ListMembers(api, pool.ID, nil), "members",
		func(m pools.Member) (string, bool) { return m.ID, m.ProvisioningStatus != "DELETED" })
	slices.SortFunc(pool.Members, func(x, y pools.Member) int { return cmp.Compare(x.Address, y.Address) })
	if err != nil || pool.MonitorID == "" {
		return err
	}
	monitor, err := monitors.Get(ctx, api, pool.MonitorID).Extract()
	if monitor != nil && err == nil {
		pool.Monitor = *monitor
	} else if gophercloud.ResponseCodeIs(err, http.StatusNotFound) {
		return nil
	}
	return err
}
