package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"

	"github.com/keelson/keelson/lbwait"
)

type loadBalancer = loadbalancers.LoadBalancer

func deleting(lb loadBalancer) bool { return lb.ProvisioningStatus == "PENDING_DELETE" }

// ensureBalancer returns the load balancer to keep, as it is once it is active,
// and then its duplicates. In a dry run the first may not exist, and has no id.
func (a *app) ensureBalancer(ctx context.Context, p placement) ([]loadBalancer, error) {
	lbs, err := a.balancers.List(ctx, a.name)
	if err == nil && (len(lbs) == 0 || deleting(lbs[0])) {
		// One that is still being deleted may hold the address.
		if err = a.deleteBalancers(ctx, lbs); err == nil {
			lbs, err = a.createBalancer(ctx, p)
		}
	}
	if err != nil || len(lbs) == 0 {
		return []loadBalancer{{VipPortID: p.port, Provider: a.backend.Provider}}, err
	}

	// Read again after each wait: a create that was thought lost may have landed,
	// and the address may be known only now.
	for waited := ""; lbs[0].ID != waited; {
		if err := a.checkImmutable(p, lbs[0]); err != nil {
			return nil, err
		}
		waited = lbs[0].ID
		if err := a.waiter.Wait(ctx, waited); errors.Is(err, lbwait.ErrFailed) {
			return nil, fmt.Errorf("%w\nfail it over, or run delete and then apply", err)
		} else if err != nil {
			return nil, err
		}
		if lbs, err = a.balancers.List(ctx, a.name); len(lbs) == 0 {
			return nil, cmp.Or(err, errors.New("someone has just deleted the load balancer"))
		}
	}
	return lbs, nil
}

func (a *app) createBalancer(ctx context.Context, p placement) ([]loadBalancer, error) {
	if !a.progress.change("create the load balancer") {
		return nil, nil
	}
	opts := loadbalancers.CreateOpts{Name: a.name, VipSubnetID: p.subnet, VipPortID: p.port, Provider: a.backend.Provider}
	if p.address.IsValid() {
		opts.VipAddress = p.address.String()
	}
	lb, duplicates, err := a.balancers.Ensure(ctx, a.name, opts)
	return append([]loadBalancer{lb}, duplicates...), err
}

func (a *app) deleteBalancers(ctx context.Context, lbs []loadBalancer) error {
	var failures []error
	for _, lb := range lbs {
		if a.progress.change("delete the load balancer %s", lb.ID) {
			failures = append(failures, a.waiter.Delete(ctx, lb.ID, func(ctx context.Context) error {
				return loadbalancers.Delete(ctx, a.LoadBalancer, lb.ID, loadbalancers.DeleteOpts{Cascade: true}).ExtractErr()
			}))
		}
	}
	return errors.Join(failures...)
}
