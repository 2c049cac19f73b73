package main

import (
	"cmp"
	"net/netip"
	"slices"

	"k8s.io/client-go/tools/cache"
)

const (
	byOwner = "owner" // a Service's floating IPs, a claim's Service, or "speaker" for such a pod
	speaker = "speaker"
)

// A view is the cluster as the caches show it. One that is not readable is nil.
type view struct {
	services, pods, nodes, slices, statuses cache.Indexer

	legacy           bool
	metalLBNamespace string
}

func (v *view) indexers() cache.Indexers {
	return cache.Indexers{
		cache.NamespaceIndex: cache.MetaNamespaceIndexFunc,
		byOwner: func(obj any) (owners []string, _ error) {
			switch o := obj.(type) {
			case *service:
				for _, key := range o.keys {
					owners = append(owners, key.String())
				}
			case *claim:
				owners = append(owners, o.service)
			case *pod:
				if v.isSpeaker(o) {
					owners = append(owners, speaker)
				}
			}
			return owners, nil
		},
	}
}

func (v *view) isSpeaker(p *pod) bool {
	return p.speaker && cmp.Or(v.metalLBNamespace, p.Namespace) == p.Namespace
}

func lookUp[T any](from cache.Indexer, index, value string) []T {
	if from == nil {
		return nil
	}
	objects, _ := from.ByIndex(index, value) // It fails only for an unknown index.
	return typed[T](objects)
}

func get[T any](from cache.Indexer, key string) (found T) {
	if from != nil {
		obj, _, _ := from.GetByKey(key) // An informer's store has no errors.
		found, _ = obj.(T)
	}
	return found
}

func typed[T any](objects []any) []T {
	all := make([]T, 0, len(objects))
	for _, obj := range objects {
		if t, ok := obj.(T); ok {
			all = append(all, t)
		}
	}
	return all
}

func (v *view) node(name string) *node { return get[*node](v.nodes, name) }

// holders returns the Services on a floating IP, in the order in which they get
// their way. One under the Local policy comes first, as only it needs certain
// nodes. Then the oldest does, so that a newcomer moves nothing.
func (v *view) holders(key netip.Prefix) []*service {
	rank := map[bool]int{true: 0, false: 1}
	return slices.SortedFunc(slices.Values(lookUp[*service](v.services, byOwner, key.String())), func(a, b *service) int {
		return cmp.Or(rank[a.local]-rank[b.local], a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.id(), b.id()))
	})
}

// keys returns those of all Services.
func (v *view) keys() (keys []netip.Prefix) {
	for _, s := range typed[*service](v.services.List()) {
		keys = append(keys, s.keys...)
	}
	return keys
}

func (*view) serviceKeys(s *service) []netip.Prefix { return s.keys }

func (*view) nodeKeys(*node) []netip.Prefix { return []netip.Prefix{everything} }

func (v *view) podKeys(p *pod) (keys []netip.Prefix) {
	if v.isSpeaker(p) {
		return []netip.Prefix{everything}
	}
	objects, _ := v.services.ByIndex(cache.NamespaceIndex, p.Namespace)
	for _, obj := range objects {
		if s, ok := obj.(*service); ok && s.selects(p) {
			keys = append(keys, s.keys...)
		}
	}
	return keys
}

func (v *view) claimKeys(c *claim) []netip.Prefix {
	if s := get[*service](v.services, c.service); s != nil {
		return s.keys
	}
	return nil
}
