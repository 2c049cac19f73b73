// Package fipalloctest has an in-memory cloud with faults, for testing code that
// uses package fipalloc, and a conformance suite for a Provider of your own.
package fipalloctest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/internal/alarm"
)

// Config describes an in-memory cloud.
type Config struct {
	// Traits are what it guarantees. Neutron has OnePerTarget, and Hetzner UniqueKeys.
	Traits fipalloc.Traits
	// Targets are those that exist. If nil, all do.
	Targets []string
	// Quota limits the number of addresses. The default is no limit.
	Quota int
}

// A Provider implements [fipalloc.Provider] in memory. It is safe for concurrent
// use, and works inside [testing/synctest]. As in Neutron, ids are in no useful
// order, and creation times have whole seconds.
type Provider struct {
	cfg Config

	mu   sync.Mutex
	ips  map[string]fipalloc.IP
	made uint32
	err  error
	next []fault // for the coming writes
}

type fault struct {
	err   error         // refuse with this, or else:
	delay time.Duration // take effect after this, and never reply
}

// New returns a cloud with no addresses.
func New(cfg Config) *Provider { return &Provider{cfg: cfg, ips: map[string]fipalloc.IP{}} }

// Traits returns Config.Traits.
func (p *Provider) Traits() fipalloc.Traits { return p.cfg.Traits }

// Fail makes every call return err without effect. Fail(nil) undoes it.
func (p *Provider) Fail(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = err
}

// FailNext makes the next write return err without effect. With
// [fipalloc.ErrRefused], that is a cloud that is busy.
func (p *Provider) FailNext(err error) { p.plan(fault{err: cmp.Or(err, fipalloc.ErrRefused)}) }

// LoseReply makes the next write take effect, and its caller hang until its
// context ends.
func (p *Provider) LoseReply() { p.plan(fault{}) }

// CommitLate is like [Provider.LoseReply], except that the write takes effect
// after delay. An address so created is dated from when its request was sent.
func (p *Provider) CommitLate(delay time.Duration) { p.plan(fault{delay: delay}) }

func (p *Provider) plan(f fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.next = append(p.next, f)
}

// List implements [fipalloc.Provider].
func (p *Provider) List(ctx context.Context, filter fipalloc.Filter) ([]fipalloc.IP, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := cmp.Or(ctx.Err(), p.err); err != nil {
		return nil, err
	}
	return p.list(filter), nil
}

func (p *Provider) list(filter fipalloc.Filter) (ips []fipalloc.IP) {
	for _, id := range slices.Sorted(maps.Keys(p.ips)) {
		if filter.Matches(p.ips[id]) {
			ips = append(ips, p.ips[id])
		}
	}
	return ips
}

// Get implements [fipalloc.Provider].
func (p *Provider) Get(ctx context.Context, id string) (fipalloc.IP, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := cmp.Or(ctx.Err(), p.err); err != nil {
		return fipalloc.IP{}, err
	}
	return p.get(id)
}

func (p *Provider) get(id string) (fipalloc.IP, error) {
	ip, ok := p.ips[id]
	if !ok {
		return ip, fipalloc.ErrNotFound
	}
	return ip, nil
}

// Create implements [fipalloc.Provider]. With neither Owner nor Key, it makes an
// unmarked address, as a person would.
func (p *Provider) Create(ctx context.Context, req fipalloc.CreateRequest) (fipalloc.IP, error) {
	marked := req.Owner != "" || req.Key != ""
	if _, err := (fipalloc.Mark{Owner: req.Owner, Key: req.Key}).Encode(); marked && err != nil {
		return fipalloc.IP{}, err
	}
	ip := fipalloc.IP{Owner: req.Owner, Key: req.Key, Pool: req.Pool, Created: time.Now().Truncate(time.Second)}
	return p.write(ctx, func() (fipalloc.IP, error) {
		if p.cfg.Quota > 0 && len(p.ips) >= p.cfg.Quota {
			return fipalloc.IP{}, fipalloc.ErrQuota
		}
		if marked && p.cfg.Traits.UniqueKeys && p.list(fipalloc.Filter{Owner: req.Owner, Key: req.Key}) != nil {
			return fipalloc.IP{}, fmt.Errorf("%w: the key has an address", fipalloc.ErrRefused)
		}
		p.made++
		n := p.made
		ip.ID = fmt.Sprintf("%08x", n*2654435761) // A permutation.
		ip.Prefix = netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18 + byte(n>>16), byte(n >> 8), byte(n)}), 32)
		if req.IPv6 {
			ip.Prefix = netip.PrefixFrom(netip.AddrFrom16([16]byte{0x20, 1, 0x0d, 0xb8, 0, byte(n >> 16), byte(n >> 8), byte(n)}), 64)
		}
		return p.place(ip, req.Target, req.FixedAddress)
	})
}

// Attach implements [fipalloc.Provider].
func (p *Provider) Attach(ctx context.Context, id, target string) error {
	return p.AttachFixed(ctx, id, target, netip.Addr{})
}

// AttachFixed is Attach for one of the target's own addresses. A target has whichever are named.
func (p *Provider) AttachFixed(ctx context.Context, id, target string, fixed netip.Addr) error {
	if target == "" {
		return errors.New("the target is empty")
	}
	return p.move(ctx, id, target, fixed)
}

// Detach leaves an address on no target.
func (p *Provider) Detach(ctx context.Context, id string) error {
	return p.move(ctx, id, "", netip.Addr{})
}

func (p *Provider) move(ctx context.Context, id, target string, fixed netip.Addr) error {
	_, err := p.write(ctx, func() (fipalloc.IP, error) {
		ip, err := p.get(id)
		if err != nil {
			return ip, err
		}
		return p.place(ip, target, fixed)
	})
	return err
}

func (p *Provider) place(ip fipalloc.IP, target string, fixed netip.Addr) (fipalloc.IP, error) {
	if target != "" && p.cfg.Targets != nil && !slices.Contains(p.cfg.Targets, target) {
		return fipalloc.IP{}, fipalloc.ErrTargetNotFound
	}
	if target != "" && p.cfg.Traits.OnePerTarget && slices.ContainsFunc(p.list(fipalloc.Filter{Target: target}),
		func(other fipalloc.IP) bool {
			return other.ID != ip.ID && other.Pool == ip.Pool && (other.FixedAddress == fixed || !fixed.IsValid() || !other.FixedAddress.IsValid())
		}) {
		return fipalloc.IP{}, fipalloc.ErrTargetTaken
	}
	ip.Target, ip.FixedAddress = target, fixed
	p.ips[ip.ID] = ip
	return ip, nil
}

// Delete implements [fipalloc.Provider].
func (p *Provider) Delete(ctx context.Context, ip fipalloc.IP) error {
	_, err := p.write(ctx, func() (fipalloc.IP, error) {
		defer delete(p.ips, ip.ID)
		return p.get(ip.ID)
	})
	return err
}

// write calls apply with the lock held, if and when the request arrives.
func (p *Provider) write(ctx context.Context, apply func() (fipalloc.IP, error)) (fipalloc.IP, error) {
	arrive := func() (fipalloc.IP, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		return apply()
	}
	f, faulty := p.depart(ctx)
	switch {
	case !faulty:
		return arrive()
	case f.err != nil:
		return fipalloc.IP{}, f.err
	}
	alarm.After(f.delay, func() { _, _ = arrive() })
	<-ctx.Done()
	return fipalloc.IP{}, ctx.Err()
}

func (p *Provider) depart(ctx context.Context) (f fault, faulty bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if f.err = cmp.Or(ctx.Err(), p.err); f.err != nil || len(p.next) == 0 {
		return f, f.err != nil
	}
	f, p.next = p.next[0], p.next[1:]
	return f, true
}
