package main

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
)

// pinPatience is how long a pin is honoured while none of its key's Services
// holds the address, which may have left the pool.
const pinPatience = 2 * time.Minute

// A home is an address of one sharing key. It is zero while there is none.
type home struct {
	IP   string `json:"ip"`
	Pool string `json:"pool,omitempty"` // as its holder asked for it: MetalLB refuses a pin outside the pool named
	From string `json:"-"`              // the pool that MetalLB took it from, if it says

	// Apart means that the key is on several addresses, and this one is its source's port's.
	Apart bool `json:"apart,omitempty"`

	source *corev1.Service // where it is on record
}

// homeAt returns the address that s has settled on or is moving to, if any.
func homeAt(s *corev1.Service) home {
	h := home{IP: pin(s), Pool: s.Annotations[annotationPool], source: s}
	h.Apart = h.IP != "" && s.Annotations[annotationApart] != ""
	if settled(s) {
		h.IP = address(s)
		h.From = cmp.Or(s.Annotations["metallb.io/ip-allocated-from-pool"], s.Annotations["metallb.universe.tf/ip-allocated-from-pool"])
	}
	return h
}

// homesOf lists the addresses of the Services that stay, then of those that are
// being replaced, then those that are being moved to or were displaced, then any.
func (v view) homesOf(key string) []home {
	var staying, leaving, promised, weak []home
	for _, s := range v.servicesBy(byKey, key) {
		switch h := homeAt(s); {
		case settled(s) && slices.Contains(v.keysWanting(cache.MetaObjectToName(s)), key):
			staying = append(staying, h)
		case settled(s):
			leaving = append(leaving, h)
		default:
			if h.IP != "" {
				promised = append(promised, h)
			}
			if h.IP, h.Apart = address(s), false; h.IP != "" {
				weak = append(weak, h)
			}
		}
	}
	// In this order, a takeover between the two reads cannot hide an address.
	for _, s := range v.servicesBy(byDisplaced, key) {
		h := displaced(s)[key]
		h.source = s
		promised = append(promised, h)
	}
	taken := oncePerAddress(func(ip string) bool {
		return slices.ContainsFunc(v.servicesBy(byAddress, ip), func(holder *corev1.Service) bool {
			return sharingKey(holder) != key && (pin(holder) == "" || pin(holder) == ip) // It is another key's now.
		})
	})
	promised = slices.DeleteFunc(promised, func(h home) bool { return taken(h.IP) })
	homes := slices.Concat(staying, leaving, promised, weak)
	held := homes[:len(staying)+len(leaving)]
	apart := oncePerAddress(func(ip string) bool {
		elsewhere := func(other home) bool { return other.IP != ip }
		return slices.ContainsFunc(held, elsewhere) || slices.ContainsFunc(promised, func(other home) bool { return other.Apart && elsewhere(other) })
	})
	for i, h := range held {
		held[i].Apart = apart(h.IP)
	}
	return homes
}

// oncePerAddress remembers the answers of f. A key has a home for each of its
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

// choose returns the first home that c can have. An adopted key may be on several
// addresses, so the one on record for its own port goes before the others.
func (r *reconciler) choose(c *claim, homes []home) home {
	for _, ownPort := range []bool{true, false} {
		for _, h := range homes {
			if (!ownPort || h.Apart && listensAs(h.source, c)) && !r.blocked(c, h.IP) {
				h.Apart = ownPort
				return h
			}
		}
	}
	return home{}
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

// expire drops the homes that have been asked for in vain for too long, and says
// how soon the next one is due, if any.
func (r *reconciler) expire(key string, homes []home) (left []home, next time.Duration) {
	ours := func(s *corev1.Service) bool { return sharingKey(s) == key }
	held := oncePerAddress(func(ip string) bool { return slices.ContainsFunc(r.servicesBy(byAddress, ip), ours) })
	pinned := oncePerAddress(func(ip string) bool { return slices.ContainsFunc(r.servicesBy(byPin, ip), ours) })
	before, now := r.unheld.get(key), r.now()
	var unheld []unheldPin
	for _, h := range homes {
		i := slices.IndexFunc(before, func(p unheldPin) bool { return p.ip == h.IP })
		if !held(h.IP) && (i >= 0 || pinned(h.IP)) {
			p := unheldPin{h.IP, now}
			if i >= 0 {
				p = before[i]
			}
			unheld = append(unheld, p)
			due := pinPatience - now.Sub(p.since)
			if due <= 0 {
				continue
			}
			next = min(cmp.Or(next, due), due)
		}
		left = append(left, h)
	}
	r.unheld.set(key, unheld)
	return left, next
}
