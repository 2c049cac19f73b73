package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
)

// A Service that passes to another key may be the only record of the first key's
// address. So the same write notes that address here, as JSON by sharing key,
// until that key has settled. Neither key waits for the other, even in a swap.
const annotationDisplaced = "keelson/displaced"

// displaced returns a new map of the addresses that s keeps on record for other keys.
func displaced(s *corev1.Service) map[string]home {
	var homes map[string]home
	if text := s.Annotations[annotationDisplaced]; text == "" || !managed(s) || json.Unmarshal([]byte(text), &homes) != nil || homes == nil {
		return map[string]home{}
	}
	maps.DeleteFunc(homes, func(_ string, h home) bool {
		_, err := netip.ParseAddr(h.IP)
		return err != nil
	})
	return homes
}

func displacedKeys(s *corev1.Service) []string { return slices.Collect(maps.Keys(displaced(s))) }

// keysRecording returns the keys whose Services keep an address on record for key.
func (v view) keysRecording(key string) (keys []string) {
	for _, s := range v.servicesBy(byDisplaced, key) {
		keys = append(keys, sharingKey(s))
	}
	return keys
}

// serviceOf returns the Service that c asks for, once it is under the key of c.
func (v view) serviceOf(c *claim) *corev1.Service {
	if s := v.service(c.service); s != nil && sharingKey(s) == c.key {
		return s
	}
	return nil
}

// recordDisplaced writes into s those of the homes whose keys have yet to settle.
func (v view) recordDisplaced(s *corev1.Service, owed map[string]home) {
	maps.DeleteFunc(owed, func(key string, _ home) bool {
		return !slices.ContainsFunc(v.claimsBy(byKey, key), func(c *claim) bool {
			own := v.serviceOf(c)
			return c.err == nil && (own == nil || !settled(own))
		})
	})
	if delete(s.Annotations, annotationDisplaced); len(owed) > 0 {
		text, _ := json.Marshal(owed) // Strings always encode.
		s.Annotations[annotationDisplaced] = string(text)
	}
}

// mustVacate reports whether s has an address that a living key needs. MetalLB
// would leave it there, since c has no address of its own to ask for.
func (r *reconciler) mustVacate(c *claim, s *corev1.Service, owed map[string]home) bool {
	if !ownedBy(r.provider, s) || claimName(s) == c.Name {
		return false
	}
	for key, h := range owed {
		if h.IP == address(s) && len(r.claimsBy(byKey, key)) > 0 {
			return true
		}
	}
	return false
}

// vacate deletes s, so that c gets a new Service, once the heirs to its addresses
// have theirs. They have homes, so they never wait here in their turn.
func (r *reconciler) vacate(ctx context.Context, c *claim, s *corev1.Service, owed map[string]home) error {
	for _, key := range slices.Sorted(maps.Keys(owed)) {
		for _, heir := range r.claimsBy(byKey, key) {
			if heir.err == nil && heir.service != c.service && listensAs(s, heir) && r.serviceOf(heir) == nil {
				return fmt.Errorf("the Service %s keeps the address of ProviderLeasedIP %s until that has moved", c.service, heir.Name)
			}
		}
	}
	named := r.claim(cache.NewObjectName(r.namespace, claimName(s)))
	if named != nil && named.service == c.service {
		return errStale // It has just come back.
	}
	r.sent(c.key, s, "")
	return r.cluster.remove(ctx, s, named)
}
