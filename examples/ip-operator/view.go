package main

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/caches"
)

// A view is the cached claims, and all the cluster's Services. What it returns
// must not be changed.
type view struct{ claims, services cache.Indexer }

const (
	byKey       = "key"
	byService   = "service"
	byNamespace = "lease-namespace"
	byAddress   = "address"
	bySocket    = "socket"
	byPin       = "pin"
	byDisplaced = "displaced"
)

var claimIndexes = cache.Indexers{
	byKey:       caches.Index(func(c *claim) []string { return []string{c.key} }),
	byService:   caches.Index(func(c *claim) []string { return only(c.err == nil, c.service.String()) }),
	byNamespace: caches.Index(func(c *claim) []string { return only(c.lease != akash.LeaseID{}, c.lease.Namespace()) }),
}

var serviceIndexes = cache.Indexers{
	byKey:       caches.Index(func(s *corev1.Service) []string { return only(managed(s), sharingKey(s)) }),
	byNamespace: caches.Index(func(s *corev1.Service) []string { return only(managed(s), s.Namespace) }),
	byPin:       caches.Index(func(s *corev1.Service) []string { return only(pin(s) != "", pin(s)) }),
	byAddress:   caches.Index(addresses),
	bySocket:    caches.Index(sockets),
	byDisplaced: caches.Index(displacedKeys),
}

func only(condition bool, value string) []string {
	if condition {
		return []string{value}
	}
	return nil
}

// oldestFirst gives every replica the same order.
func oldestFirst[T metav1.Object](found []T) []T {
	slices.SortFunc(found, func(a, b T) int {
		return cmp.Or(a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time),
			cmp.Compare(a.GetName(), b.GetName()), cmp.Compare(a.GetNamespace(), b.GetNamespace()))
	})
	return found
}

func (v view) allClaims() []*claim { return oldestFirst(caches.All[*claim](v.claims)) }

func (v view) claimsBy(index, value string) []*claim {
	return oldestFirst(caches.By[*claim](v.claims, index, value))
}

func (v view) servicesBy(index, value string) []*corev1.Service {
	return oldestFirst(caches.By[*corev1.Service](v.services, index, value))
}

// claim returns nil if there is none, as does service.
func (v view) claim(name cache.ObjectName) *claim { return caches.Get[*claim](v.claims, name.String()) }

func (v view) service(name cache.ObjectName) *corev1.Service {
	return caches.Get[*corev1.Service](v.services, name.String())
}

// wanted reports whether any claim asks for s.
func (v view) wanted(s *corev1.Service) bool {
	return len(v.claimsBy(byService, cache.MetaObjectToName(s).String())) > 0
}

// keysOfClaim includes the keys of the Service that c asks for, and of the other
// claims that ask for it.
func (v *view) keysOfClaim(c *claim) []string {
	keys := append(v.keysWanting(c.service), c.key)
	keys = append(keys, v.keysRecording(c.key)...)
	if s := v.service(c.service); s != nil && managed(s) {
		keys = append(keys, sharingKey(s))
	}
	return keys
}

// keysOfService includes the keys that want the name or the address of s, and
// those on either side of a takeover.
func (v *view) keysOfService(s *corev1.Service) []string {
	keys := append(v.keysWanting(cache.MetaObjectToName(s)), only(managed(s), sharingKey(s))...)
	keys = slices.Concat(keys, displacedKeys(s), v.keysRecording(sharingKey(s)))
	for _, ip := range addresses(s) {
		for _, pinned := range v.servicesBy(byPin, ip) {
			keys = append(keys, sharingKey(pinned))
		}
	}
	return keys
}

func (v view) keysWanting(service cache.ObjectName) (keys []string) {
	for _, c := range v.claimsBy(byService, service.String()) {
		keys = append(keys, c.key)
	}
	return keys
}
