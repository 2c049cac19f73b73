package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/examples/internal/caches"
	"github.com/keelson/keelson/lbwait"
	"github.com/keelson/keelson/requeue"
)

// reconcile makes at most one change to a load balancer, and never waits for it. So a few workers
// serve any number of Services, however long Octavia takes.
func (c *controller) reconcile(ctx context.Context, key string) (requeue.Result, error) {
	s := caches.Get[*corev1.Service](c.services, key)
	var err error
	if c.serves(s) {
		err = c.ensure(ctx, key, s)
	} else {
		err = c.release(ctx, key)
	}
	switch {
	case err == nil:
		c.attempts.Delete(key)
	case ctx.Err() != nil:
	case errors.Is(err, lbwait.ErrPending), apierrors.IsConflict(err): // After a conflict, the cache is behind.
		err = requeue.Pending(err, *c.options.poll)
	case c.concerns(s):
		c.events.Eventf(s, corev1.EventTypeWarning, "SyncFailed", "%.1000s", err.Error())
	}
	return requeue.Result{}, err
}

func (c *controller) ensure(ctx context.Context, key string, s *corev1.Service) error {
	spec, err := c.specOf(s)
	if err != nil {
		return requeue.Terminal(err)
	}
	// The finalizer comes before anything that it is there to clean up.
	if !slices.Contains(s.Finalizers, c.class) {
		s = s.DeepCopy()
		s.Finalizers = append(s.Finalizers, c.class)
		if s, err = c.kube.Services(s.Namespace).Update(ctx, s, metav1.UpdateOptions{}); err != nil {
			return fmt.Errorf("add the finalizer: %w", err)
		}
		c.source.Wrote(s)
	}

	lb, duplicates, err := c.ensureBalancer(ctx, key, s)
	if err != nil {
		return err
	}
	// The ports are restricted before they become public.
	if err := c.step(ctx, key, s, lb, spec); err != nil {
		return err
	}
	address, err := c.ensureAddress(ctx, key, lb)
	if err != nil {
		return err
	}
	if err := c.setStatus(ctx, s, address); err != nil {
		return err
	}
	return c.deleteBalancers(ctx, key, duplicates) // One may have been serving until now.
}

func (c *controller) setStatus(ctx context.Context, s *corev1.Service, address string) error {
	if ingress := s.Status.LoadBalancer.Ingress; len(ingress) == 1 && ingress[0].IP == address {
		return nil
	}
	s = s.DeepCopy()
	s.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: address}}
	written, err := c.kube.Services(s.Namespace).UpdateStatus(ctx, s, metav1.UpdateOptions{})
	if err != nil {
		return fmt.Errorf("write the status: %w", err)
	}
	c.source.Wrote(written)
	c.events.Eventf(written, corev1.EventTypeNormal, "Ready", "The load balancer serves at %s", address)
	return nil
}

// release deletes what the key has in the cloud, and then the finalizer.
func (c *controller) release(ctx context.Context, key string) error {
	service, err := cache.ParseObjectName(key)
	if err != nil || service.Namespace == "" {
		return requeue.Terminal(fmt.Errorf("something in the cloud has our mark, but %q is not the name of a Service", key))
	}
	// A deleted address is lost for good, so the cache's word is not enough.
	s, err := c.kube.Services(service.Namespace).Get(ctx, service.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err):
		s = nil
	case err != nil:
		return err
	//mutant:false Nothing is deleted on the word of the cache alone.
	case c.serves(s):
		return fmt.Errorf("%w: the cache is behind", lbwait.ErrPending)
	}

	if err := c.ifAddressesMatter(c.ips.Release(ctx, key)); err != nil {
		return err
	}
	lbs, err := c.balancers.List(ctx, key)
	if err := cmp.Or(err, c.deleteBalancers(ctx, key, lbs)); err != nil {
		return err
	}
	// That also waits for a create which may yet take effect.
	if err := c.balancers.Release(ctx, key); err != nil || !c.concerns(s) {
		return err
	}
	s.Finalizers = slices.DeleteFunc(s.Finalizers, func(f string) bool { return f == c.class })
	written, err := c.kube.Services(s.Namespace).Update(ctx, s, metav1.UpdateOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("remove the finalizer: %w", err)
	}
	c.source.Wrote(written)
	c.events.Event(s, corev1.EventTypeNormal, "Deleted", "Deleted the load balancer and its floating IP")
	return nil
}
