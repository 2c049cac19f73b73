package main

import (
	"cmp"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/examples/internal/caches"
)

const (
	byOwner   = "owner" // a Service's floating IPs, a claim's Service, or a pod's role
	speaker   = "speaker"
	apiServer = "api-server"
)

// A view is the cluster as the caches show it. One that is not readable is nil.
type view struct {
	services, pods, nodes, slices, statuses cache.Indexer

	legacy           bool
	metalLBNamespace string
	passedOver       sets.Set[string] // nodes
}

// without returns the view, in which some nodes can have no address.
func (v *view) without(nodes sets.Set[string]) *view {
	narrower := *v
	narrower.passedOver = nodes
	return &narrower
}

func (v *view) indexers() cache.Indexers {
	return cache.Indexers{
		byShape:     caches.Index(func(s *service) []string { return []string{string(s.shape())} }),
		bySelection: caches.Index((*service).selection),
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
				if o.apiServer {
					owners = append(owners, apiServer)
				}
			}
			return owners, nil
		},
	}
}

func (v *view) isSpeaker(p *pod) bool {
	return p.speaker && cmp.Or(v.metalLBNamespace, p.Namespace) == p.Namespace
}

func (v *view) node(name string) *node { return caches.Get[*node](v.nodes, name) }

// holders returns the Services on a floating IP, in order of precedence.
// One under the Local policy comes first, as only it needs certain
// nodes. Then the oldest does, so that a newcomer moves nothing.
func (v *view) holders(key netip.Prefix) []*service {
	rank := map[bool]int{true: 0, false: 1}
	return slices.SortedFunc(slices.Values(caches.By[*service](v.services, byOwner, key.String())), func(a, b *service) int {
		return cmp.Or(rank[a.local]-rank[b.local], a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.id(), b.id()))
	})
}

// keys returns those of all Services.
func (v *view) keys() (keys []netip.Prefix) {
	for _, s := range caches.All[*service](v.services) {
		keys = append(keys, s.keys...)
	}
	return keys
}

func (*view) serviceKeys(s *service) []netip.Prefix { return s.keys }

func (*view) nodeKeys(*node) []netip.Prefix { return []netip.Prefix{allKeys} }

func (v *view) podKeys(p *pod) (keys []netip.Prefix) {
	if v.isSpeaker(p) || p.apiServer {
		return []netip.Prefix{allKeys}
	}
	for _, s := range v.selecting(p) {
		keys = append(keys, s.keys...)
	}
	return keys
}

func (v *view) claimKeys(c *claim) []netip.Prefix {
	if s := caches.Get[*service](v.services, c.service); s != nil {
		return s.keys
	}
	return nil
}
