package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	corev1 "k8s.io/api/core/v1"

	"github.com/keelson/keelson/examples/internal/balancer"
	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/lbwait"
)

const maxPending = 15 * time.Minute // after that, a pending load balancer counts as a failure

type loadBalancer = loadbalancers.LoadBalancer

// ensureBalancer returns the key's load balancer once it is active, and any duplicates.
func (c *controller) ensureBalancer(ctx context.Context, key string, s *corev1.Service) (loadBalancer, []loadBalancer, error) {
	lb, duplicates, err := c.balancers.Ensure(ctx, key, loadbalancers.CreateOpts{
		Name: c.options.cluster + "/" + key, VipSubnetID: c.subnet, Provider: c.options.backend.Provider,
	})
	switch {
	case err != nil, lb.ProvisioningStatus == "ACTIVE":
	case lb.ProvisioningStatus == "ERROR" && len(lb.Listeners) == 0: // It has never served, so another loses nothing.
		err = c.attempt(key, "replace the load balancer, which failed", func() error {
			c.events.Eventf(s, corev1.EventTypeWarning, "Replacing", "The load balancer %s failed before it served, and is replaced", lb.ID)
			return accepted(c.balancers.Delete(ctx, lb))
		})
	case lb.ProvisioningStatus == "ERROR":
		err = fmt.Errorf("the load balancer %s is in ERROR, and may still be serving: fail it over, or delete it to get a new one at the same floating IP", lb.ID)
	default:
		err = pending(lb)
	}
	return lb, duplicates, err
}

// pending is the error for a load balancer that is being changed. In the end it is a failure.
func pending(lb loadBalancer) error {
	if since := cmp.Or(lb.UpdatedAt, lb.CreatedAt); !since.IsZero() && time.Since(since) > maxPending {
		return fmt.Errorf("the load balancer %s has been %s for over %v", lb.ID, lb.ProvisioningStatus, maxPending)
	}
	return fmt.Errorf("%w: the load balancer %s is %s", lbwait.ErrPending, lb.ID, lb.ProvisioningStatus)
}

// deleteBalancers takes a step towards deleting them. It returns nil only if there are none.
func (c *controller) deleteBalancers(ctx context.Context, key string, lbs []loadBalancer) error {
	var errs []error
	for _, lb := range lbs {
		if strings.HasPrefix(lb.ProvisioningStatus, "PENDING_") {
			errs = append(errs, pending(lb))
		} else {
			errs = append(errs, c.attempt(key, "delete the load balancer "+lb.ID, func() error { return accepted(c.balancers.Delete(ctx, lb)) }))
		}
	}
	if i := slices.IndexFunc(errs, func(err error) bool { return !errors.Is(err, lbwait.ErrPending) }); i >= 0 {
		return errs[i]
	}
	return errors.Join(errs...)
}

// step makes the next change to an active load balancer. It returns nil only if none is left.
// A change that fails does not hold up those after it: a port that is over the quota must not
// leave the others with dead members.
func (c *controller) step(ctx context.Context, key string, s *corev1.Service, lb loadBalancer, spec balancer.Spec) error {
	have, err := balancer.Read(ctx, c.api, lb.ID)
	if err != nil {
		return err
	}
	spec.Provider = strings.ToLower(lb.Provider)
	c.addMembers(&spec, s, have)
	steps, err := balancer.Plan(c.api, lb.ID, have, spec)
	if err != nil {
		return err
	}
	if len(steps) > 0 { // Otherwise, what is left is about a duplicate.
		maps.DeleteFunc(c.attemptsOf(key), func(what string, _ attempt) bool {
			return !slices.ContainsFunc(steps, func(step balancer.Step) bool { return step.What == what })
		})
	}
	var failures []error
	for _, step := range slices.DeleteFunc(steps, func(step balancer.Step) bool { return step.Write == nil }) {
		err := c.attempt(key, step.What, func() error {
			if err := c.waiter.TryMutate(ctx, lb.ID, step.Write); err != nil {
				return fmt.Errorf("%s: %w", step.What, err)
			}
			c.log.InfoContext(ctx, "changing a load balancer", "service", key, "id", lb.ID, "change", step.What)
			c.events.Eventf(s, corev1.EventTypeNormal, "Changing", "Asked Octavia to %s", step.What)
			return errAccepted
		})
		if errors.Is(err, lbwait.ErrPending) || errors.Is(err, lbwait.ErrUnavailable) {
			return err
		}
		failures = append(failures, err)
	}
	if len(failures) > 0 {
		return errors.Join(failures...)
	}
	return stuck(c.octavia.CheckChildren(ctx, lb.ID))
}

// stuck keeps a child that is not active, under a load balancer that is, from passing as pending.
func stuck(err error) error {
	if errors.Is(err, lbwait.ErrPending) {
		return errors.New(err.Error())
	}
	return err
}

// ensureAddress returns the address at which the load balancer serves.
func (c *controller) ensureAddress(ctx context.Context, key string, lb loadBalancer) (string, error) {
	vip, err := netip.ParseAddr(lb.VipAddress)
	switch {
	case err != nil:
		return "", fmt.Errorf("the load balancer %s has no address: %w", lb.ID, err)
	case c.externalNetwork == "":
		return vip.String(), nil
	}
	ip, err := c.ips.Ensure(ctx, key, fipalloc.Spec{Pool: c.externalNetwork, Target: lb.VipPortID, FixedAddress: vip})
	return ip.Prefix.Addr().String(), err
}
