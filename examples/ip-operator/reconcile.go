package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/requeue"
)

// errStale means that the cache was behind. It is no failure: the event is on its way.
var errStale = errors.New("the cache is behind")

var errWaiting = errors.New("the key has other Services still to settle")

// recheck is how soon a key runs again after errStale, should no event queue it.
const recheck = time.Second

// A cluster takes the reconciler's writes. Each returns errStale if the server
// no longer has what the cache showed.
type cluster interface {
	create(context.Context, *corev1.Service) (version string, err error)
	update(context.Context, *corev1.Service) (version string, err error)
	// remove deletes s, if the claim named after it is still as cached (or nil).
	remove(ctx context.Context, s *corev1.Service, cached *claim) error
	// version reads a Service's resourceVersion, which is "" if there is none.
	version(context.Context, cache.ObjectName) (string, error)
	// ending reports whether a namespace is known to be terminating.
	ending(ctx context.Context, namespace string) bool
	// record tries to attach an Event to a claim.
	record(ctx context.Context, c *claim, eventType, reason, message string)
}

// A reconciler brings the Services of one sharing key in line with its claims.
type reconciler struct {
	view
	cluster                   cluster
	provider, pool, namespace string
	now                       func() time.Time
	brake                     *brake // nil if it is off

	unseen   perKey[write]
	unheld   perKey[unheldPin]
	reported perKey[string] // the failures that have their Event
}

// reconcile creates before it deletes, so that an address which is moving is
// always on record. A claim that fails holds up no other.
func (r *reconciler) reconcile(ctx context.Context, key string) (requeue.Result, error) {
	if err := r.catchUp(ctx, key); errors.Is(err, errStale) {
		return requeue.Result{After: recheck}, nil
	} else if err != nil {
		return requeue.Result{}, err
	}
	// MetalLB may assign an address while this runs, and deleting that Service would
	// lose it. So read the Services before the addresses. One that gets its address
	// later has a newer version, and the precondition of its deletion fails.
	claims, services := r.claimsBy(byKey, key), r.servicesBy(byKey, key)
	keyAddresses, nextExpiry := r.expire(key, r.addressesOf(key))
	shared := len(claims) > 1 || len(r.servicesBy(byKey, key)) > 0
	var (
		unmet    []*claim
		failures []*claimError
		errs     []error
		result   = requeue.Result{After: nextExpiry}
	)
	collect := func(c *claim, err error) {
		if err != nil && c != nil {
			unmet = append(unmet, c)
		}
		var held heldError
		switch {
		case err == nil:
		case errors.As(err, &held):
			result.After = min(cmp.Or(result.After, held.recheck), held.recheck)
		case errors.Is(err, errStale):
			result.After = min(cmp.Or(result.After, recheck), recheck)
		case c == nil:
			errs = append(errs, err)
		default:
			failure := &claimError{c, err}
			failures, errs = append(failures, failure), append(errs, failure)
		}
	}

	// Pending Services go first. One that could not be pinned may have been given
	// an address by now, so an undecided one must not settle on another yet.
	var holders []*claim
	unsure := false
	for _, c := range claims {
		s := r.service(c.service)
		if s != nil && address(s) != "" {
			holders = append(holders, c)
			continue
		}
		err := r.ensureService(ctx, c, r.choose(c, keyAddresses), shared)
		collect(c, err)
		unsure = unsure || err != nil && s != nil && sharingKey(s) == key
	}
	for _, c := range holders {
		if s := r.service(c.service); unsure && s != nil && !settled(s) {
			collect(c, errStale)
		} else {
			collect(c, r.ensureService(ctx, c, r.choose(c, keyAddresses), shared))
		}
	}
	for _, s := range services {
		collect(nil, r.deleteIfUnwanted(ctx, s, claims, unmet))
	}
	r.report(ctx, key, failures)
	if len(errs) > 0 && result.After > 0 {
		errs = append(errs, errWaiting) // The queue ignores After with an error, and would not retry a terminal one.
	}
	return result, errors.Join(errs...)
}

// ensureService makes at most one write, and none for a Service that is already right.
func (r *reconciler) ensureService(ctx context.Context, c *claim, to keyAddress, shared bool) error {
	if c.err != nil {
		return requeue.Terminal(c.err)
	}
	have := r.service(c.service)
	if err := r.checkConflict(c, have); err != nil {
		return requeue.Terminal(err) // Whatever ends the conflict queues this key.
	}
	if have == nil {
		want := &corev1.Service{}
		c.applyTo(want)
		requestAddress(want, to, r.pool, shared)
		version, err := r.cluster.create(ctx, want)
		r.sent(c.key, want, version)
		return err
	}
	if have.DeletionTimestamp != nil {
		return nil // It is created again once it has gone.
	}
	want, toKeep := have.DeepCopy(), displaced(have)
	if c.applyTo(want); sharingKey(have) != c.key {
		// The Service passes to this key, and its address is still the old key's.
		if addr := keyAddressOf(have); addr.IP != "" && sharingKey(have) != "" {
			addr.Apart = slices.ContainsFunc(r.addressesOf(sharingKey(have)), func(other keyAddress) bool { return other.IP == addr.IP && other.Apart })
			toKeep[sharingKey(have)] = addr
		}
		delete(toKeep, c.key)
		if to.IP == "" && r.mustVacate(c, have, toKeep) {
			return r.vacate(ctx, c, have, toKeep)
		}
		if unpin(want); to.IP != "" {
			want.Annotations[annotationJoining] = undecided
		}
	}
	r.recordDisplaced(want, toKeep)
	if requestAddress(want, to, r.pool, shared); equality.Semantic.DeepEqual(have, want) {
		return nil
	}
	version, err := r.cluster.update(ctx, want)
	r.sent(c.key, want, version)
	return err
}

// checkConflict says why c cannot have its Service. Between two claims, the one
// that has it wins, and then the older.
func (r *reconciler) checkConflict(c *claim, have *corev1.Service) error {
	if have != nil && !managed(have) && sharingKey(have) != c.key {
		return fmt.Errorf("the Service %s exists, and is not an IP operator's", c.service)
	}
	competing := r.claimsBy(byService, c.service.String())
	if !slices.Contains(competing, c) {
		return nil // The claim has just changed, and its key will run again.
	}
	winner := competing[max(0, slices.IndexFunc(competing, func(other *claim) bool { return have != nil && other.key == sharingKey(have) }))]
	if winner != c {
		return fmt.Errorf("ProviderLeasedIP %s already has the Service %s", winner.Name, c.service)
	}
	return nil
}

// deleteIfUnwanted deletes s if it is ours and no claim asks for it. It stays while the
// claim on its port is unmet, so that the address is kept for that claim.
func (r *reconciler) deleteIfUnwanted(ctx context.Context, s *corev1.Service, claims, unmet []*claim) error {
	name := cache.MetaObjectToName(s)
	if r.wanted(s) || s.DeletionTimestamp != nil || !ownedBy(r.provider, s) {
		return nil
	}
	named := r.claim(cache.NewObjectName(r.namespace, claimName(s)))
	if named != nil && named.key == sharingKey(s) && !slices.Contains(claims, named) {
		return errStale // It changed during this pass, and has not been met.
	}
	replaces := func(c *claim) bool { return c == named || listensAs(s, c) }
	if named != nil && named.err != nil || slices.ContainsFunc(unmet, replaces) {
		return nil
	}
	if err := r.brake.admit(ctx, r, s); err != nil {
		return err
	}
	r.sent(sharingKey(s), s, "")
	if err := r.cluster.remove(ctx, s, named); err != nil {
		return err
	}
	if i := slices.IndexFunc(claims, replaces); i >= 0 {
		r.cluster.record(ctx, claims[i], corev1.EventTypeNormal, "Migrated", fmt.Sprintf("Service %s replaces %s", claims[i].service, name))
	}
	return nil
}
