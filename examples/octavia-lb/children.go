package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/monitors"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
)

// children is what a load balancer holds.
type children struct {
	listeners []listeners.Listener
	pools     []pools.Pool // with Monitor and Members in full
}

func (c children) pool(id string) pools.Pool {
	if i := slices.IndexFunc(c.pools, func(p pools.Pool) bool { return p.ID == id }); i >= 0 {
		return c.pools[i]
	}
	return pools.Pool{}
}

func (a *app) readChildren(ctx context.Context, lbID string) (c children, err error) {
	if lbID == "" {
		return c, nil // An empty filter would list the whole project's.
	}
	c.listeners, err = listAll(ctx, listeners.List(a.lbAPI, listeners.ListOpts{LoadbalancerID: lbID}), listeners.ExtractListeners,
		func(l listeners.Listener) (string, bool) {
			return l.ID, l.ProvisioningStatus != "DELETED" && slices.Contains(l.Loadbalancers, listeners.LoadBalancerID{ID: lbID})
		})
	if err != nil {
		return c, fmt.Errorf("list listeners: %w", err)
	}
	slices.SortFunc(c.listeners, func(x, y listeners.Listener) int { return x.ProtocolPort - y.ProtocolPort })
	c.pools, err = listAll(ctx, pools.List(a.lbAPI, pools.ListOpts{LoadbalancerID: lbID}), pools.ExtractPools,
		func(p pools.Pool) (string, bool) {
			return p.ID, p.ProvisioningStatus != "DELETED" && slices.Contains(p.Loadbalancers, pools.LoadBalancerID{ID: lbID})
		})
	for i := 0; i < len(c.pools) && err == nil; i++ {
		err = a.readPool(ctx, &c.pools[i])
	}
	if err != nil {
		return c, fmt.Errorf("read pools: %w", err)
	}
	return c, nil
}

func (a *app) readPool(ctx context.Context, pool *pools.Pool) (err error) {
	pool.Members, err = listAll(ctx, pools.ListMembers(a.lbAPI, pool.ID, nil), pools.ExtractMembers,
		func(m pools.Member) (string, bool) { return m.ID, m.ProvisioningStatus != "DELETED" })
	slices.SortFunc(pool.Members, func(x, y pools.Member) int { return cmp.Compare(x.Address, y.Address) })
	if err != nil || pool.MonitorID == "" {
		return err
	}
	monitor, err := monitors.Get(ctx, a.lbAPI, pool.MonitorID).Extract()
	if monitor != nil && err == nil {
		pool.Monitor = *monitor
	} else if gophercloud.ResponseCodeIs(err, http.StatusNotFound) {
		return nil
	}
	return err
}

// convergeChildren reads, makes the changes that are possible, and reads again,
// since a pool needs its listener's id, and a member its pool's.
//
// No change is made twice. One that fails is judged by the next reading, because
// it may have happened after all, or have been made by a run that was killed.
func (a *app) convergeChildren(ctx context.Context, lbID string) (children, error) {
	tried := map[string]error{}
	for {
		have, err := a.readChildren(ctx, lbID)
		if err != nil {
			return have, err
		}
		steps, err := a.plan(lbID, have)
		if err != nil {
			return have, err
		}
		if a.dryRun {
			for _, s := range steps {
				a.progress.change("%s", s.what)
			}
			return have, nil
		}
		if len(steps) == 0 {
			return have, a.octavia.CheckChildren(ctx, lbID)
		}
		for _, s := range steps {
			if err, again := tried[s.what]; again {
				return have, fmt.Errorf("%s: %w", s.what, cmp.Or(err, a.octavia.CheckChildren(ctx, lbID), errors.New("it did not last")))
			}
		}

		for _, s := range steps {
			if s.write == nil {
				continue
			}
			a.progress.change("%s", s.what)
			if tried[s.what] = a.waiter.Mutate(ctx, lbID, s.write); tried[s.what] != nil {
				if ctx.Err() != nil || a.waiter.Wait(ctx, lbID) != nil {
					return have, fmt.Errorf("%s: %w", s.what, tried[s.what])
				}
				break
			}
		}
	}
}
