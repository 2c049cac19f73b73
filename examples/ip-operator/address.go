package main

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
)

// pinTimeout is how long a pin is honoured while none of its key's Services
// holds the address, which may have left the pool.
const pinTimeout = 2 * time.Minute

// A keyAddress is an address of one sharing key. It is zero while there is none.
type keyAddress struct {
	IP   string `json:"ip"`
	Pool string `json:"pool,omitempty"` // as its holder asked for it: MetalLB refuses a pin outside the pool named
	From string `json:"-"`              // the pool that MetalLB took it from, if it says

	// Apart means that the key is on several addresses, and this one belongs to the port of source.
	Apart bool `json:"apart,omitempty"`

	source *corev1.Service // where it is on record
}

// keyAddressOf returns the address that s has settled on or is moving to, if any.
func keyAddressOf(s *corev1.Service) keyAddress {
	addr := keyAddress{IP: pin(s), Pool: s.Annotations[annotationPool], source: s}
	addr.Apart = addr.IP != "" && s.Annotations[annotationApart] != ""
	if settled(s) {
		addr.IP = address(s)
		addr.From = cmp.Or(s.Annotations["metallb.io/ip-allocated-from-pool"], s.Annotations["metallb.universe.tf/ip-allocated-from-pool"])
	}
	return addr
}

// addressesOf lists a key's addresses, best first:
//
//  1. those of its Services that stay;
//  2. those of its Services that are being replaced;
//  3. those that a Service is pinned to, or that were displaced by another key;
//  4. those of its Services that have not settled.
func (v view) addressesOf(key string) []keyAddress {
	var staying, leaving, promised, weak []keyAddress
	for _, s := range v.servicesBy(byKey, key) {
		switch addr := keyAddressOf(s); {
		case settled(s) && slices.Contains(v.keysWanting(cache.MetaObjectToName(s)), key):
			staying = append(staying, addr)
		case settled(s):
			leaving = append(leaving, addr)
		default:
			if addr.IP != "" {
				promised = append(promised, addr)
			}
			if addr.IP, addr.Apart = address(s), false; addr.IP != "" {
				weak = append(weak, addr)
			}
		}
	}
	// A takeover moves an address from byKey to byDisplaced in one write. Reading
	// byDisplaced second means that a takeover between the reads cannot hide it.
	for _, s := range v.servicesBy(byDisplaced, key) {
		addr := displaced(s)[key]
		addr.source = s
		promised = append(promised, addr)
	}
	taken := oncePerAddress(func(ip string) bool {
		return slices.ContainsFunc(v.servicesBy(byAddress, ip), func(holder *corev1.Service) bool {
			return sharingKey(holder) != key && (pin(holder) == "" || pin(holder) == ip) // It is another key's now.
		})
	})
	promised = slices.DeleteFunc(promised, func(addr keyAddress) bool { return taken(addr.IP) })
	keyAddresses := slices.Concat(staying, leaving, promised, weak)
	held := keyAddresses[:len(staying)+len(leaving)]
	apart := oncePerAddress(func(ip string) bool {
		elsewhere := func(other keyAddress) bool { return other.IP != ip }
		return slices.ContainsFunc(held, elsewhere) || slices.ContainsFunc(promised, func(other keyAddress) bool { return other.Apart && elsewhere(other) })
	})
	for i, addr := range held {
		held[i].Apart = apart(addr.IP)
	}
	return keyAddresses
}

// oncePerAddress remembers the answers of f. A key has an entry for each of its
// ports, and they are nearly always on one address.
func oncePerAddress(f func(ip string) bool) func(ip string) bool {
	answers := map[string]bool{}
	return func(ip string) bool {
		if _, known := answers[ip]; !known {
			answers[ip] = f(ip)
		}
		return answers[ip]
	}
}

// choose returns the first address that c can have. An adopted key may be on several
// addresses, so the one on record for its own port goes before the others.
func (r *reconciler) choose(c *claim, keyAddresses []keyAddress) keyAddress {
	for _, ownPort := range []bool{true, false} {
		for _, addr := range keyAddresses {
			if (!ownPort || addr.Apart && listensAs(addr.source, c)) && !r.blocked(c, addr.IP) {
				addr.Apart = ownPort
				return addr
			}
		}
	}
	return keyAddress{}
}

// blocked reports whether the port of c is taken at ip by a Service that will not go.
func (r *reconciler) blocked(c *claim, ip string) bool {
	return slices.ContainsFunc(r.servicesBy(bySocket, socket(ip, c.externalPort, c.protocol)), func(s *corev1.Service) bool {
		name := cache.MetaObjectToName(s)
		if name == c.service || sharingKey(s) != c.key || s.DeletionTimestamp != nil {
			return false
		}
		wanting := r.claimsBy(byService, name.String())
		return len(wanting) == 0 && !ownedBy(r.provider, s) ||
			slices.ContainsFunc(wanting, func(other *claim) bool { return other.key == c.key && other.Name != c.Name })
	})
}

// An unheldPin is an address that a key's Services ask for, and none of them has.
type unheldPin struct {
	ip    string
	since time.Time
}

// expire drops the addresses that have been pinned for pinTimeout without being
// assigned. It also returns the time until the next one expires, if any.
func (r *reconciler) expire(key string, keyAddresses []keyAddress) (left []keyAddress, next time.Duration) {
	ours := func(s *corev1.Service) bool { return sharingKey(s) == key }
	held := oncePerAddress(func(ip string) bool { return slices.ContainsFunc(r.servicesBy(byAddress, ip), ours) })
	pinned := oncePerAddress(func(ip string) bool { return slices.ContainsFunc(r.servicesBy(byPin, ip), ours) })
	before, now := r.unheld.get(key), r.now()
	var unheld []unheldPin
	for _, addr := range keyAddresses {
		i := slices.IndexFunc(before, func(p unheldPin) bool { return p.ip == addr.IP })
		if !held(addr.IP) && (i >= 0 || pinned(addr.IP)) {
			p := unheldPin{addr.IP, now}
			if i >= 0 {
				p = before[i]
			}
			unheld = append(unheld, p)
			due := pinTimeout - now.Sub(p.since)
			if due <= 0 {
				continue
			}
			next = min(cmp.Or(next, due), due)
		}
		left = append(left, addr)
	}
	r.unheld.set(key, unheld)
	return left, next
}
