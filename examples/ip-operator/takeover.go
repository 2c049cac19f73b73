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
func displaced(s *corev1.Service) map[string]keyAddress {
	var keyAddresses map[string]keyAddress
	if text := s.Annotations[annotationDisplaced]; text == "" || !managed(s) || json.Unmarshal([]byte(text), &keyAddresses) != nil || keyAddresses == nil {
		return map[string]keyAddress{}
	}
	maps.DeleteFunc(keyAddresses, func(_ string, addr keyAddress) bool {
		_, err := netip.ParseAddr(addr.IP)
		return err != nil
	})
	return keyAddresses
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

// recordDisplaced writes into s the addresses whose keys have yet to settle.
func (v view) recordDisplaced(s *corev1.Service, toKeep map[string]keyAddress) {
	maps.DeleteFunc(toKeep, func(key string, _ keyAddress) bool {
		return !slices.ContainsFunc(v.claimsBy(byKey, key), func(c *claim) bool {
			own := v.serviceOf(c)
			return c.err == nil && (own == nil || !settled(own))
		})
	})
	if delete(s.Annotations, annotationDisplaced); len(toKeep) > 0 {
		text, _ := json.Marshal(toKeep) // Strings always encode.
		s.Annotations[annotationDisplaced] = string(text)
	}
}

// mustVacate reports whether s has an address that a key with claims still needs. MetalLB
// would leave it there, since c has no address of its own to ask for.
func (r *reconciler) mustVacate(c *claim, s *corev1.Service, toKeep map[string]keyAddress) bool {
	if !ownedBy(r.provider, s) || claimName(s) == c.Name {
		return false
	}
	for key, addr := range toKeep {
		if addr.IP == address(s) && len(r.claimsBy(byKey, key)) > 0 {
			return true
		}
	}
	return false
}

// vacate deletes s, so that c gets a new Service. It waits until the claims that take
// over the addresses of s have their own Services. Those claims already have an
// address, so they never wait here themselves, and there is no deadlock.
func (r *reconciler) vacate(ctx context.Context, c *claim, s *corev1.Service, toKeep map[string]keyAddress) error {
	for _, key := range slices.Sorted(maps.Keys(toKeep)) {
		for _, successor := range r.claimsBy(byKey, key) {
			if successor.err == nil && successor.service != c.service && listensAs(s, successor) && r.serviceOf(successor) == nil {
				return fmt.Errorf("the Service %s keeps the address of ProviderLeasedIP %s until that has moved", c.service, successor.Name)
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
