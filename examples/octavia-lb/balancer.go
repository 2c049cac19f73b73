package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"

	"github.com/keelson/keelson/lbwait"
)

type loadBalancer = loadbalancers.LoadBalancer

func deleting(lb loadBalancer) bool { return lb.ProvisioningStatus == "PENDING_DELETE" }

// findOurs returns the load balancers that bear our mark, the one to keep first.
// The mark holds the name, so one that has been renamed is still found.
func (a *app) findOurs(ctx context.Context) ([]loadBalancer, error) {
	pager := loadbalancers.List(a.lbAPI, loadbalancers.ListOpts{Description: a.mark, ProjectID: a.projectID})
	lbs, err := listAll(ctx, pager, loadbalancers.ExtractLoadBalancers, func(lb loadBalancer) (string, bool) {
		return lb.ID, lb.Description == a.mark && lb.ProjectID == a.projectID && lb.ProvisioningStatus != "DELETED"
	})
	if err != nil {
		return nil, fmt.Errorf("list load balancers: %w", err)
	}
	rank := map[bool]int{true: 1}
	slices.SortFunc(lbs, func(x, y loadBalancer) int {
		return cmp.Or(rank[deleting(x)]-rank[deleting(y)], x.CreatedAt.Compare(y.CreatedAt), cmp.Compare(x.ID, y.ID))
	})
	return lbs, nil
}

// ensureBalancer returns the load balancer to keep, as it is once it is active,
// and then its duplicates. In a dry run the first may not exist, and has no id.
func (a *app) ensureBalancer(ctx context.Context, p placement) ([]loadBalancer, error) {
	lbs, err := a.findOurs(ctx)
	if err == nil && (len(lbs) == 0 || deleting(lbs[0])) {
		// One that is still being deleted may hold the address.
		if err = a.deleteBalancers(ctx, lbs); err == nil {
			lbs, err = a.createBalancer(ctx, p)
		}
	}
	if err != nil || len(lbs) == 0 {
		return []loadBalancer{{VipPortID: p.port}}, err
	}

	// Read again after each wait: a create that was thought lost may have landed,
	// and the address may be known only now.
	for waited := ""; lbs[0].ID != waited; {
		if err := p.checkImmutable(lbs[0]); err != nil {
			return nil, err
		}
		waited = lbs[0].ID
		if err := a.waiter.Wait(ctx, waited); errors.Is(err, lbwait.ErrFailed) {
			return nil, fmt.Errorf("%w\nfail it over, or run delete and then apply", err)
		} else if err != nil {
			return nil, err
		}
		if lbs, err = a.findOurs(ctx); len(lbs) == 0 {
			return nil, cmp.Or(err, errors.New("someone has just deleted the load balancer"))
		}
	}
	return lbs, nil
}

func (a *app) createBalancer(ctx context.Context, p placement) ([]loadBalancer, error) {
	if !a.progress.change("create the load balancer") {
		return nil, nil
	}
	opts := loadbalancers.CreateOpts{Name: a.name, Description: a.mark, ProjectID: a.projectID, VipSubnetID: p.subnet, VipPortID: p.port}
	if p.address.IsValid() {
		opts.VipAddress = p.address.String()
	}
	createErr := loadbalancers.Create(ctx, a.lbAPI, opts).Err
	lbs, err := a.findOurs(ctx) // Even a create that failed may have happened.
	if len(lbs) == 0 {
		return nil, fmt.Errorf("create the load balancer: %w", cmp.Or(createErr, err, errors.New("it is not listed")))
	}
	return lbs, nil
}

func (a *app) deleteBalancers(ctx context.Context, lbs []loadBalancer) error {
	var failures []error
	for _, lb := range lbs {
		if a.progress.change("delete the load balancer %s", lb.ID) {
			failures = append(failures, a.waiter.Delete(ctx, lb.ID, func(ctx context.Context) error {
				return loadbalancers.Delete(ctx, a.lbAPI, lb.ID, loadbalancers.DeleteOpts{Cascade: true}).ExtractErr()
			}))
		}
	}
	return errors.Join(failures...)
}

// checkImmutable refuses flags that ask for what Octavia cannot change.
func (p placement) checkImmutable(lb loadBalancer) error {
	addr, err := netip.ParseAddr(lb.VipAddress)
	if lb.VipSubnetID != "" && lb.VipSubnetID != p.subnet || lb.VipPortID != "" && p.port != "" && lb.VipPortID != p.port ||
		err == nil && p.address.IsValid() && addr != p.address {
		return fmt.Errorf("the load balancer has the address %s on the port %s of the subnet %s; to move it, run delete first",
			lb.VipAddress, lb.VipPortID, lb.VipSubnetID)
	}
	return nil
}
