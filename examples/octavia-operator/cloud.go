package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	corev1 "k8s.io/api/core/v1"

	"github.com/keelson/keelson/examples/internal/balancer"
	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/lbwait"
	"github.com/keelson/keelson/requeue"
)

const (
	maxPending = 15 * time.Minute // after that, a pending load balancer counts as a failure
	maxRepeat  = 5 * time.Minute  // the longest wait before a change that did not last is made again
)

type loadBalancer = loadbalancers.LoadBalancer

// ensureBalancer returns the key's load balancer once it is active, and any duplicates.
func (c *controller) ensureBalancer(ctx context.Context, key string, s *corev1.Service) (loadBalancer, []loadBalancer, error) {
	lb, duplicates, err := c.balancers.Ensure(ctx, key, loadbalancers.CreateOpts{
		Name: c.options.cluster + "/" + key, VipSubnetID: c.subnet, Provider: c.options.backend.Provider,
	})
	switch since := cmp.Or(lb.UpdatedAt, lb.CreatedAt); {
	case err != nil, lb.ProvisioningStatus == "ACTIVE":
	case lb.ProvisioningStatus == "ERROR" && len(lb.Listeners) == 0: // It has never served, so another loses nothing.
		err = c.attempt(key, "replace the load balancer, which failed", func() error {
			c.events.Eventf(s, corev1.EventTypeWarning, "Replacing", "The load balancer %s failed before it served, and is replaced", lb.ID)
			return cmp.Or(c.balancers.Delete(ctx, lb), lbwait.ErrPending)
		})
	case lb.ProvisioningStatus == "ERROR":
		err = fmt.Errorf("the load balancer %s is in ERROR, and may still be serving: fail it over, or delete it to get a new one at the same floating IP", lb.ID)
	case !since.IsZero() && time.Since(since) > maxPending:
		err = fmt.Errorf("the load balancer %s has been %s for over %v", lb.ID, lb.ProvisioningStatus, maxPending)
	default:
		err = fmt.Errorf("%w: the load balancer %s is %s", lbwait.ErrPending, lb.ID, lb.ProvisioningStatus)
	}
	return lb, duplicates, err
}

// step makes the next change to an active load balancer. It returns nil only if none is left.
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
	next := slices.IndexFunc(steps, func(step balancer.Step) bool { return step.Write != nil })
	if next < 0 {
		if err = c.octavia.CheckChildren(ctx, lb.ID); err == nil {
			c.attempts.Delete(key)
		}
		return stuck(err)
	}
	return c.attempt(key, steps[next].What, func() error {
		if err := c.waiter.TryMutate(ctx, lb.ID, steps[next].Write); err != nil {
			return fmt.Errorf("%s: %w", steps[next].What, err)
		}
		c.log.InfoContext(ctx, "changing a load balancer", "service", key, "id", lb.ID, "change", steps[next].What)
		c.events.Eventf(s, corev1.EventTypeNormal, "Changing", "Asked Octavia to %s", steps[next].What)
		return errAccepted
	})
}

// stuck keeps a child that is not active, under a load balancer that is, from passing as pending.
func stuck(err error) error {
	if errors.Is(err, lbwait.ErrPending) {
		return errors.New(err.Error())
	}
	return err
}

var errAccepted = fmt.Errorf("%w: a change was accepted", lbwait.ErrPending)

// An attempt is a key's latest change that Octavia accepted.
type attempt struct {
	what    string
	repeats int
	at      time.Time
}

// attempt backs off from a change that is accepted again and again, and ends in ERROR each time.
// The queue cannot, since each of those reconciles is only pending.
func (c *controller) attempt(key, what string, change func() error) error {
	stored, _ := c.attempts.Load(key)
	last, _ := stored.(attempt)
	next := attempt{what: what}
	if last.what == what {
		next.repeats = last.repeats + 1
		if left := min(*c.options.poll<<min(last.repeats, 12), maxRepeat) - time.Since(last.at); left > 0 && last.repeats > 0 {
			return requeue.RetryAfter(fmt.Errorf("%s: Octavia has accepted that %d times, and it did not last", what, next.repeats), left)
		}
	}
	err := change()
	if errors.Is(err, lbwait.ErrPending) {
		next.at = time.Now()
		c.attempts.Store(key, next)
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
