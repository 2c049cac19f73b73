package fipalloc

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// named attaches the address that the spec names. The key's own are deleted afterwards.
func (e *ensureCall) named(ctx context.Context) (IP, error) {
	named, err := e.findNamed(ctx)
	if err != nil {
		return IP{}, err
	}
	e.report(named, OriginBorrowed)
	// The key's best address may also be one that an interrupted call has detached.
	i := slices.IndexFunc(e.ours, func(ip IP) bool { return ip.ID != named.ID && sameID(ip.Pool, named.Pool) })
	if i < 0 || !e.traits.OnePerTarget || e.place.target == "" || e.place.holds(named) || e.rank(e.ours[i]) == 1 {
		return e.attach(ctx, named, e.place)
	}
	if e.detacher == nil && e.rank(e.ours[i]) == 0 {
		return named, nil // Only a deletion can make room.
	}
	return e.replace(ctx, e.ours[i], named)
}

func (e *ensureCall) findNamed(ctx context.Context) (IP, error) {
	ips, err := e.List(ctx, Filter{Address: e.spec.Address})
	if err != nil {
		return IP{}, err
	}
	if len(ips) == 0 {
		return IP{}, fmt.Errorf("%w in this project: %v", ErrNotFound, e.spec.Address)
	}
	switch named := ips[0]; {
	//mutant:false Another owner's address is not taken from it.
	case named.Owner != "" && named.Owner != e.cfg.Owner:
		return IP{}, fmt.Errorf("%w: %v belongs to the owner %.100q, for the key %.100q", ErrRefused, named.Prefix, named.Owner, named.Key)
	case !e.inPool(named):
		return IP{}, invalid("%v is from the pool %q, not %q", named.Prefix, named.Pool, e.spec.Pool)
	default:
		return named, e.checkBorrowable(named, ErrRefused)
	}
}

// replace puts named where old is, or was. If it cannot, old goes back.
func (e *ensureCall) replace(ctx context.Context, old, named IP) (IP, error) {
	back := e.place
	var err error
	if old.Target != "" {
		back.fixed = old.FixedAddress
		if err = e.breaker.Do(ctx, old.ID, func(ctx context.Context) error { return e.detacher.Detach(ctx, old.ID) }); err != nil {
			err = fmt.Errorf("detach %v: %w", old.Prefix, err) // It may have happened all the same.
		}
	}
	if err == nil {
		if named, err = e.attach(ctx, named, back); err == nil {
			return named, nil
		}
	}

	// The caller's deadline may be why it failed. An ended term still stops this.
	old.Target = ""
	if _, backErr := e.attach(context.WithoutCancel(ctx), old, back); backErr != nil {
		return IP{}, errors.Join(err, fmt.Errorf("the key keeps %v, but could not put it back: %w", old.Prefix, backErr))
	}
	return IP{}, err
}
