package fipalloc

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/breaker"
	"github.com/keelson/keelson/internal/keylock"
	"github.com/keelson/keelson/internal/wrapped"
)

// An Allocator manages one owner's addresses at one provider. Its methods are
// safe for concurrent use, and calls for one key take turns.
type Allocator struct {
	provider Provider
	traits   Traits
	cfg      Config
	breaker  *breaker.Breaker
	locks    keylock.Set
	seen     firstSeen
	unlisted sync.Map // by key, an IP that was created, is not listed, and could not be deleted

	// The provider's optional methods. Each may be nil.
	fixed    fixedAttacher
	detacher detacher
	checker  listChecker
}

type fixedAttacher interface {
	AttachFixed(ctx context.Context, id, target string, fixed netip.Addr) error
}

type detacher interface {
	Detach(ctx context.Context, id string) error
}

type listChecker interface{ CheckList(context.Context) error }

// New checks cfg and returns an allocator. It makes no request and starts nothing.
func New(provider Provider, cfg Config) (*Allocator, error) {
	if provider == nil {
		return nil, errors.New("fipalloc: a Provider is required")
	}
	if err := cfg.complete(); err != nil {
		return nil, fmt.Errorf("fipalloc: %w", err)
	}
	a := &Allocator{provider: provider, cfg: cfg, seen: firstSeen{byKey: map[string]map[string]time.Time{}}}
	if p, ok := wrapped.Find[Provider, interface{ Traits() Traits }](provider); ok {
		a.traits = p.Traits()
	} else {
		cfg.Logger.Warn("the provider has no Traits, so none is assumed; if it wraps another, give it the method Unwrap() fipalloc.Provider",
			"provider", fmt.Sprintf("%T", provider))
	}
	a.fixed, _ = wrapped.Find[Provider, fixedAttacher](provider)
	a.detacher, _ = wrapped.Find[Provider, detacher](provider)
	if a.traits.OnePerTarget && a.detacher == nil {
		cfg.Logger.Warn("the provider has no Detach, so naming an address deletes the key's own first; if it wraps another, give it the method Unwrap() fipalloc.Provider",
			"provider", fmt.Sprintf("%T", provider))
	}
	a.checker, _ = wrapped.Find[Provider, listChecker](provider)
	a.breaker = breaker.New(breaker.Config{
		Timeout: cfg.CallTimeout, Logger: cfg.Logger,
		Refusal: func(err error) bool { return errors.Is(err, ErrRefused) },
		Changed: func(outage error) {
			if hook := cfg.Hooks.BreakerChanged; hook != nil {
				hook(BreakerChange{Err: outage})
			}
		},
	})
	return a, nil
}

// Release deletes every address that bears the key's mark, and returns nil once
// a list shows none. A borrowed address is left as it is, attached or not.
func (a *Allocator) Release(ctx context.Context, key string) error {
	return a.withKeyLock(ctx, "release", key, func() error {
		// A list in pages can miss an address while others are being deleted.
		const maxRounds = 3
		if err := a.deleteUnlisted(ctx, key); err != nil {
			return err
		}
		for round := 0; ; round++ {
			ips, err := a.List(ctx, Filter{Owner: a.cfg.Owner, Key: key})
			switch {
			case err != nil:
				return err
			case len(ips) == 0:
				if a.seen.keepOnly(key, ""); round == 0 {
					return a.checkList(ctx)
				}
				return nil
			case round == maxRounds:
				return fmt.Errorf("%v is still listed after its deletion", ips[0].Prefix)
			}
			if err := a.deleteAll(ctx, ips, false); err != nil {
				return err
			}
		}
	})
}

// Keys returns the keys that have an address of this owner's, sorted. Give them
// to a queue's Resync: that is how the address of a deleted object gets released.
func (a *Allocator) Keys(ctx context.Context) ([]string, error) {
	if a.cfg.Owner == "" {
		return nil, errNoOwner
	}
	ips, err := a.List(ctx, Filter{Owner: a.cfg.Owner})
	if err != nil {
		return nil, err
	}
	var keys []string
	for _, ip := range ips {
		keys = append(keys, ip.Key)
	}
	slices.Sort(keys)
	a.seen.keepKeys(keys)
	return slices.Compact(keys), nil
}

// List returns the project's addresses that match the filter, whoever owns them.
func (a *Allocator) List(ctx context.Context, filter Filter) ([]IP, error) {
	listed, err := breaker.Call(ctx, a.breaker, filter.Key, func(ctx context.Context) ([]IP, error) { return a.provider.List(ctx, filter) })
	if err != nil {
		return nil, fmt.Errorf("list floating IPs: %w", err)
	}
	// This list decides what is deleted, so filter it again and drop repeats. If two
	// pages overlapped, the address to keep would look like its own duplicate.
	var ips []IP
	taken := map[string]bool{}
	for _, ip := range listed {
		if filter.Matches(ip) && !taken[ip.ID] {
			ips, taken[ip.ID] = append(ips, ip), true
		}
	}
	return ips, nil
}

// Attach moves an address to a target, whoever owns it. It reads the address
// first, and writes nothing if it is already there.
func (a *Allocator) Attach(ctx context.Context, id, target string) error {
	id, target = strings.TrimSpace(id), strings.TrimSpace(target)
	if id == "" || target == "" {
		return invalid("fipalloc: Attach needs an id and a target, and got %.100q and %.100q", id, target)
	}
	ip, err := a.get(ctx, id)
	if err != nil {
		return fmt.Errorf("read floating IP %.100q: %w", id, err)
	}
	_, err = a.attach(ctx, ip, place{target: target})
	return err
}

var errNoOwner = invalid("fipalloc: Ensure, Release and Keys need Config.Owner")

func (a *Allocator) withKeyLock(ctx context.Context, verb, key string, do func() error) error {
	if a.cfg.Owner == "" {
		return errNoOwner
	}
	// Validate the key first: an empty one would select every address of the owner.
	_, err := Mark{Owner: a.cfg.Owner, Key: key}.Encode()
	if err == nil {
		var unlock func()
		if unlock, err = a.locks.Lock(ctx, key); err == nil {
			defer unlock()
			err = do()
		}
	}
	if err != nil {
		return fmt.Errorf("%s the floating IP of %.100q: %w", verb, key, err)
	}
	return nil
}

func (a *Allocator) get(ctx context.Context, id string) (IP, error) {
	return breaker.Call(ctx, a.breaker, id, func(ctx context.Context) (IP, error) { return a.provider.Get(ctx, id) })
}

// A place is a target, and which of its own addresses, if that matters.
type place struct {
	target string
	fixed  netip.Addr
}

func (p place) holds(ip IP) bool {
	return sameID(p.target, ip.Target) && (!p.fixed.IsValid() || p.fixed == ip.FixedAddress)
}

// attach returns ip as it is afterwards.
func (a *Allocator) attach(ctx context.Context, ip IP, to place) (IP, error) {
	if to.target == "" || to.holds(ip) {
		return ip, nil
	}
	if err := a.breaker.Do(ctx, ip.ID, func(ctx context.Context) error {
		if to.fixed.IsValid() && a.fixed != nil {
			return a.fixed.AttachFixed(ctx, ip.ID, to.target, to.fixed)
		}
		return a.provider.Attach(ctx, ip.ID, to.target)
	}); err != nil {
		// Without an answer, it may have happened all the same.
		if errors.Is(err, ErrRefused) || !a.isAt(ctx, ip, to) {
			return IP{}, fmt.Errorf("attach %v to %.100q: %w", ip.Prefix, to.target, err)
		}
	}
	a.cfg.Logger.InfoContext(ctx, "attached a floating IP", "address", ip.Prefix, "from", ip.Target, "to", to.target)
	if ip.Target, ip.FixedAddress = to.target, to.fixed; a.fixed != nil && !to.fixed.IsValid() {
		now, _ := a.get(ctx, ip.ID) // The cloud has chosen one. The attach stands even if that cannot be read.
		ip.FixedAddress = now.FixedAddress
	}
	return ip, nil
}

func (a *Allocator) isAt(ctx context.Context, ip IP, p place) bool {
	now, err := a.get(ctx, ip.ID)
	return err == nil && p.holds(now)
}

// deleteAll carries on past a failure, so that one address holds up no other.
func (a *Allocator) deleteAll(ctx context.Context, ips []IP, duplicate bool) error {
	var failures []error
	for _, ip := range ips {
		err := a.breaker.Do(ctx, ip.ID, func(ctx context.Context) error { return a.provider.Delete(ctx, ip) })
		if err != nil && !errors.Is(err, ErrRefused) {
			if _, readErr := a.get(ctx, ip.ID); errors.Is(readErr, ErrNotFound) {
				err = nil // Only the reply was lost.
			}
		}
		switch {
		case errors.Is(err, ErrNotFound):
		case err != nil:
			failures = append(failures, fmt.Errorf("delete %v: %w", ip.Prefix, err))
		default:
			a.cfg.Logger.InfoContext(ctx, "deleted a floating IP", "key", ip.Key, "address", ip.Prefix, "duplicate", duplicate)
			if hook := a.cfg.Hooks.Deleted; hook != nil {
				hook(Deletion{IP: ip, Duplicate: duplicate})
			}
		}
	}
	return errors.Join(failures...)
}
