package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/keelson/keelson/examples/internal/balancer"
	"github.com/keelson/keelson/fipalloc"
)

func (a *app) apply(ctx context.Context) (*report, error) {
	p, err := a.resolve(ctx)
	if err != nil {
		return nil, err
	}
	ours, err := a.ourAddresses(ctx)
	if err != nil {
		return nil, err
	}
	if len(ours) > 0 && p.externalNetwork == "" {
		// A released public address cannot be recovered, so a missing flag does not release it.
		a.progress.say("keeping the floating IP %v without --external-network; delete releases it", ours[0].Prefix.Addr())
		p.externalNetwork = ours[0].Pool
	}
	if len(ours) > 0 && !slices.ContainsFunc(ours, func(ip fipalloc.IP) bool { return ip.Pool == p.externalNetwork }) {
		return nil, fmt.Errorf("the floating IP %v is from the network %s; to use another, run delete first", ours[0].Prefix.Addr(), ours[0].Pool)
	}

	lbs, err := a.ensureBalancer(ctx, p)
	if err != nil {
		return nil, err
	}
	lb := lbs[0]
	// The ports are restricted before they become public.
	spec := a.spec(p)
	spec.Provider = strings.ToLower(lb.Provider)
	have, err := a.convergeChildren(ctx, lb.ID, spec)
	if err != nil {
		return nil, err
	}
	var ip fipalloc.IP
	if p.externalNetwork == "" {
		ip, err = a.addressOf(ctx, lb)
	} else {
		ip, err = a.ensureAddress(ctx, lb, p.externalNetwork)
	}
	if err != nil {
		return nil, err
	}
	// A duplicate may be the one that has been serving until now.
	if err := a.deleteBalancers(ctx, lbs[1:]); err != nil {
		return nil, err
	}
	return describe(lb, have, ip), nil
}

func (a *app) ourAddresses(ctx context.Context) ([]fipalloc.IP, error) {
	return a.ips.List(ctx, fipalloc.Filter{Owner: owner, Key: a.name})
}

// addressOf returns the floating IP that serves a load balancer, whoever owns it.
func (a *app) addressOf(ctx context.Context, lb loadBalancer) (fipalloc.IP, error) {
	if lb.VipPortID == "" {
		return fipalloc.IP{}, nil
	}
	ips, err := a.ips.List(ctx, fipalloc.Filter{Target: lb.VipPortID})
	vip := vipOf(lb)
	return cmp.Or(slices.DeleteFunc(ips, func(ip fipalloc.IP) bool { return vip.IsValid() && ip.FixedAddress != vip })...), err
}

// vipOf returns the load balancer's own address, which its port may have among others.
func vipOf(lb loadBalancer) netip.Addr {
	vip, _ := netip.ParseAddr(lb.VipAddress) // In a dry run it may have none.
	return vip
}

func (a *app) ensureAddress(ctx context.Context, lb loadBalancer, network string) (fipalloc.IP, error) {
	// Only to say what is about to happen: Ensure looks for itself.
	ours, oursErr := a.ourAddresses(ctx)
	serving, err := a.addressOf(ctx, lb)
	if err := cmp.Or(oursErr, err); err != nil {
		return serving, err
	}
	if len(ours) == 0 && serving.Pool != network {
		a.progress.change("create a floating IP")
	} else if len(ours) > 0 && !slices.Contains(ours, serving) {
		a.progress.change("attach the floating IP")
	}
	if len(ours) > 1 {
		a.progress.change("delete %d surplus floating IPs", len(ours)-1)
	}
	if a.dryRun {
		return serving, nil
	}
	if lb.VipPortID == "" {
		return serving, errors.New("the load balancer has no port to attach a floating IP to")
	}
	return a.ips.Ensure(ctx, a.name, fipalloc.Spec{Pool: network, Target: lb.VipPortID, FixedAddress: vipOf(lb)})
}

func (a *app) status(ctx context.Context) (*report, error) {
	lbs, lbErr := a.balancers.List(ctx, a.name)
	ours, err := a.ourAddresses(ctx)
	if err := cmp.Or(lbErr, err); err != nil {
		return nil, err
	}
	if len(lbs) == 0 && len(ours) == 0 {
		return nil, fmt.Errorf("this program has created no load balancer named %q in the project %s", a.name, a.Project)
	}
	var lb loadBalancer
	if len(lbs) > 0 {
		lb = lbs[0]
	}
	have, childErr := balancer.Read(ctx, a.LoadBalancer, lb.ID)
	serving, err := a.addressOf(ctx, lb)
	if err := cmp.Or(childErr, err); err != nil {
		return nil, err
	}
	r := describe(lb, have, serving)
	for _, other := range lbs[min(1, len(lbs)):] {
		r.Surplus = append(r.Surplus, "load balancer "+other.ID)
	}
	for _, ip := range ours {
		if ip.ID != serving.ID {
			r.Surplus = append(r.Surplus, "floating IP "+ip.Prefix.Addr().String())
		}
	}
	return r, nil
}

func (a *app) delete(ctx context.Context) (*report, error) {
	lbs, lbErr := a.balancers.List(ctx, a.name)
	ours, err := a.ourAddresses(ctx)
	if err := cmp.Or(lbErr, err); err != nil {
		return nil, err
	}
	for _, ip := range ours {
		a.progress.change("delete the floating IP %v", ip.Prefix.Addr())
	}
	if !a.dryRun {
		err = a.ips.Release(ctx, a.name)
	}
	if err := errors.Join(err, a.deleteBalancers(ctx, lbs)); err != nil {
		return nil, err
	}
	if len(lbs) > 0 && !a.dryRun {
		return a.delete(ctx) // Done only when a fresh look finds nothing: a create may have landed meanwhile.
	}
	return &report{}, nil
}
