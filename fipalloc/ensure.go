package fipalloc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/alarm"
	"github.com/keelson/keelson/internal/breaker"
)

// Ensure returns the key's one address, attached to spec.Target. It creates one
// if there is none, and deletes the key's duplicates. It may wait for
// Config.Settle the first time that it sees an address.
//
// Instead of creating an address, it borrows the one that spec.Address names, or
// one that already occupies a target which can hold only one. A borrowed address
// is not marked, and so never deleted. Another key's address is not borrowed, and
// another owner's cannot be named. Naming an address deletes the key's own, once the named
// one is attached. If the target has no room for both, the key's own is detached meanwhile,
// and put back after a failure. Without the provider's Detach, it is deleted first.
//
// A key keeps its address until Release. If spec asks for another pool or family
// than that address has, Ensure changes nothing and returns a terminal error.
func (a *Allocator) Ensure(ctx context.Context, key string, spec Spec) (ip IP, err error) {
	spec.Pool, spec.Target = strings.TrimSpace(spec.Pool), strings.TrimSpace(spec.Target)
	switch spec.FixedAddress = spec.FixedAddress.Unmap(); {
	case spec.FixedAddress.IsValid() && spec.Target == "":
		return IP{}, invalid("fipalloc: Spec.FixedAddress needs a Target")
	case spec.FixedAddress.IsValid() && a.fixed == nil:
		return IP{}, invalid("fipalloc: Spec.FixedAddress needs a provider with AttachFixed; if %T wraps one, give it the method Unwrap", a.provider)
	}
	err = a.withKeyLock(ctx, "ensure", key, func() error {
		ip, err = (&ensureCall{Allocator: a, key: key, spec: spec, place: place{spec.Target, spec.FixedAddress}}).run(ctx)
		return err
	})
	return ip, err
}

// An ensureCall is one call of Ensure.
type ensureCall struct {
	*Allocator
	key   string
	spec  Spec
	place place

	ours   []IP      // the key's addresses, best first
	listed time.Time // when that list was asked for
}

func (e *ensureCall) run(ctx context.Context) (IP, error) {
	if err := e.list(ctx); err != nil {
		return IP{}, err
	}
	choose := e.allocate
	if e.spec.Address.IsValid() {
		choose = e.named
	}
	winner, err := choose(ctx)
	if err != nil {
		return IP{}, err
	}
	e.report(winner, OriginBorrowed) // Our own have been reported already.

	// A duplicate that cannot be deleted is no reason to leave the target unserved.
	deleteErr := e.deleteAll(ctx, slices.DeleteFunc(e.ours, func(ip IP) bool { return ip.ID == winner.ID }), true)
	winner, err = e.attach(ctx, winner, e.place)
	if err = errors.Join(deleteErr, err); err != nil {
		return IP{}, err
	}
	e.seen.keepOnly(e.key, winner.ID)
	return winner, nil
}

func (e *ensureCall) list(ctx context.Context) (err error) {
	e.listed = time.Now()
	if e.ours, err = e.List(ctx, Filter{Owner: e.cfg.Owner, Key: e.key}); err != nil {
		return err
	}
	slices.SortFunc(e.ours, func(a, b IP) int {
		return cmp.Or(cmp.Compare(e.rank(a), e.rank(b)), a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID))
	})
	for _, ip := range e.ours {
		e.report(ip, OriginAdopted)
	}
	if len(e.ours) > 0 {
		e.unlisted.Delete(e.key) // The lists work.
	}
	return nil
}

// rank is lowest for the address to keep. One that may be carrying traffic comes
// before one that is not attached.
func (e *ensureCall) rank(ip IP) int {
	switch {
	case ip.Target == "":
		return 2
	case e.place.holds(ip):
		return 0
	}
	return 1
}

// report calls the hook if the address is new, and returns when it was first seen.
func (e *ensureCall) report(ip IP, origin Origin) time.Time {
	first, isNew := e.seen.observe(e.key, ip.ID)
	if hook := e.cfg.Hooks.Found; isNew && hook != nil {
		hook(Finding{Key: e.key, IP: ip, Origin: origin})
	}
	return first
}

// checkBorrowable refuses another key's address, which that key's Release would delete.
func (e *ensureCall) checkBorrowable(ip IP, refusal error) error {
	//mutant:false Another key's address is not borrowed.
	if ip.Owner == e.cfg.Owner && ip.Key != e.key {
		return fmt.Errorf("%w: %v belongs to the key %.100q", refusal, ip.Prefix, ip.Key)
	}
	return nil
}

func (e *ensureCall) allocate(ctx context.Context) (IP, error) {
	//mutant:true A retry adopts the key's address, and creates no other.
	if len(e.ours) == 0 {
		if ip, found, err := e.occupant(ctx); found || err != nil {
			return ip, err
		}
		if err := e.checkCanCreate(ctx); err != nil {
			return IP{}, err
		}
		created, createErr := e.create(ctx)
		if err := e.list(ctx); err != nil {
			return IP{}, cmp.Or(createErr, err)
		}
		if len(e.ours) == 0 && createErr == nil {
			if err := e.awaitListed(ctx, created); err != nil {
				return IP{}, err
			}
		}
		if len(e.ours) == 0 && errors.Is(createErr, ErrTargetTaken) {
			if ip, found, err := e.occupant(ctx); found || err != nil {
				return ip, err
			}
		}
		if len(e.ours) == 0 && createErr != nil {
			return IP{}, createErr
		}
	}
	if err := e.settle(ctx); err != nil {
		return IP{}, err
	}

	ip := e.ours[0]
	if ip.Prefix.Addr().Is6() != e.spec.IPv6 || !e.inPool(ip) {
		return IP{}, invalid("it is %v from the pool %q, and must be released before another pool or family can be used", ip.Prefix, ip.Pool)
	}
	return ip, nil
}

func (e *ensureCall) inPool(ip IP) bool {
	return e.spec.Pool == "" || ip.Pool == "" || sameID(e.spec.Pool, ip.Pool)
}

// occupant returns the address that leaves no room on the target for a new one.
func (e *ensureCall) occupant(ctx context.Context) (ip IP, found bool, err error) {
	if !e.traits.OnePerTarget || e.spec.Target == "" {
		return IP{}, false, nil
	}
	ips, err := e.List(ctx, Filter{Target: e.spec.Target})
	i := slices.IndexFunc(ips, func(ip IP) bool { return e.inPool(ip) && e.place.holds(ip) })
	if i < 0 {
		return IP{}, false, err
	}
	if ip = ips[i]; ip.Owner == e.cfg.Owner && ip.Key == e.key { // Our own create committed after the first list.
		e.report(ip, OriginAdopted)
	}
	return ip, true, e.checkBorrowable(ip, ErrTargetTaken)
}

func (e *ensureCall) create(ctx context.Context) (IP, error) {
	ip, err := breaker.Call(ctx, e.breaker, "", func(ctx context.Context) (IP, error) {
		return e.provider.Create(ctx, CreateRequest{Owner: e.cfg.Owner, Key: e.key, Pool: e.spec.Pool, Target: e.spec.Target, IPv6: e.spec.IPv6, FixedAddress: e.spec.FixedAddress})
	})
	if err != nil {
		return IP{}, fmt.Errorf("create: %w", err)
	}
	e.cfg.Logger.InfoContext(ctx, "created a floating IP", "key", e.key, "address", ip.Prefix, "target", ip.Target)
	e.report(ip, OriginCreated)
	return ip, nil
}

// settle waits until the choice of the best address is final.
//
// An earlier create that timed out can commit after our list, with the same
// creation second. It could then win the next Ensure, which would delete the address
// that this one returned. Listing again after Config.Settle prevents that.
func (e *ensureCall) settle(ctx context.Context) error {
	for len(e.ours) > 0 {
		best := e.ours[0]
		trusted := e.report(best, OriginAdopted).Add(e.cfg.Settle)
		//mutant:true A late create cannot displace the address that was returned.
		if e.traits.UniqueKeys || e.traits.OnePerTarget && best.Target != "" || !e.listed.Before(trusted) {
			return nil
		}
		if !alarm.Sleep(ctx, time.Until(trusted)) {
			return fmt.Errorf("waiting for %v to settle: %w", best.Prefix, ctx.Err())
		}
		if err := e.list(ctx); err != nil {
			return err
		}
	}
	return errors.New("it has just been deleted by someone else, or is not listed yet")
}
