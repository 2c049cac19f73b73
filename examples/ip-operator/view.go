package main

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// A view is the cached claims, and all the cluster's Services. What it returns
// must not be changed.
type view struct{ claims, services cache.Indexer }

const (
	byKey       = "key"
	byService   = "service"
	byNamespace = "namespace"
	byAddress   = "address"
	byPin       = "pin"
	byDisplaced = "displaced"
)

var claimIndexes = cache.Indexers{
	byKey:     index(func(c *claim) []string { return []string{c.key} }),
	byService: index(func(c *claim) []string { return only(c.err == nil, c.service.String()) }),
}

var serviceIndexes = cache.Indexers{
	byKey:       index(func(s *corev1.Service) []string { return only(managed(s), sharingKey(s)) }),
	byNamespace: index(func(s *corev1.Service) []string { return only(managed(s), s.Namespace) }),
	byPin:       index(func(s *corev1.Service) []string { return only(pin(s) != "", pin(s)) }),
	byAddress:   index(addresses),
	byDisplaced: index(displacedKeys),
}

func index[T any](values func(T) []string) cache.IndexFunc {
	return func(obj any) ([]string, error) {
		if typed, ok := obj.(T); ok {
			return values(typed), nil
		}
		return nil, nil
	}
}

func only(condition bool, value string) []string {
	if condition {
		return []string{value}
	}
	return nil
}

// oldestFirst gives every replica the same order.
func oldestFirst[T metav1.Object](objects []any) []T {
	found := make([]T, 0, len(objects))
	for _, obj := range objects {
		if typed, ok := obj.(T); ok {
			found = append(found, typed)
		}
	}
	slices.SortFunc(found, func(a, b T) int {
		return cmp.Or(a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time),
			cmp.Compare(a.GetName(), b.GetName()), cmp.Compare(a.GetNamespace(), b.GetNamespace()))
	})
	return found
}

func (v view) allClaims() []*claim { return oldestFirst[*claim](v.claims.List()) }

func (v view) claimsBy(index, value string) []*claim {
	objects, _ := v.claims.ByIndex(index, value) // It fails only for an unknown index.
	return oldestFirst[*claim](objects)
}

func (v view) servicesBy(index, value string) []*corev1.Service {
	objects, _ := v.services.ByIndex(index, value)
	return oldestFirst[*corev1.Service](objects)
}

// claim returns nil if there is none, as does service.
func (v view) claim(name cache.ObjectName) *claim {
	obj, _, _ := v.claims.GetByKey(name.String())
	c, _ := obj.(*claim)
	return c
}

func (v view) service(name cache.ObjectName) *corev1.Service {
	obj, _, _ := v.services.GetByKey(name.String())
	s, _ := obj.(*corev1.Service)
	return s
}

// wanted reports whether any claim asks for s.
func (v view) wanted(s *corev1.Service) bool {
	return len(v.claimsBy(byService, cache.MetaObjectToName(s).String())) > 0
}

// keysOfClaim includes the keys of the Service that c asks for, and of its rivals for it.
func (v view) keysOfClaim(c *claim) []string {
	keys := append(v.keysWanting(c.service), c.key)
	keys = append(keys, v.keysRecording(c.key)...)
	if s := v.service(c.service); s != nil && managed(s) {
		keys = append(keys, sharingKey(s))
	}
	return keys
}

// keysOfService includes the keys that want the name or the address of s, and
// those on either side of a takeover.
func (v view) keysOfService(s *corev1.Service) []string {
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
