package main

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/keelson/keelson/examples/internal/caches"
)

// statusGap is how long an address waits for MetalLB's next status. MetalLB deletes
// one before it creates another, and our own hash might send it to a third node.
const statusGap = 10 * time.Second

// A placement says where an address belongs.
type placement struct {
	node     string // empty to leave it where it is
	why      string
	followed announcement
	expires  time.Duration // if positive, it holds only for this long
}

// An announcement is a status that has been followed.
type announcement struct {
	service, node string
	withdrawn     time.Time // when it was first missed
}

// place chooses a node for the floating IP of some Services, given the
// announcement that it last followed. It reads only the caches.
func (v *view) place(holders []*service, last announcement, now time.Time) placement {
	if v.legacy {
		for _, s := range holders {
			candidates := slices.DeleteFunc(v.podNodes(s, false).UnsortedList(), func(name string) bool { return !v.allowed(name) })
			if len(candidates) > 0 {
				return placement{node: lowest(candidates, s.id()), why: "by the legacy hash"}
			}
		}
		return placement{}
	}

	const announced = "where MetalLB announces it"
	speakers := v.speakers()
	for _, s := range holders {
		if name := v.announcer(s, speakers); name != "" {
			return placement{node: name, why: announced, followed: announcement{service: s.id(), node: name}}
		}
		if last.service == s.id() && v.canAnnounce(s, last.node, speakers) {
			last.withdrawn = cmp.Or(last.withdrawn, now)
			if left := statusGap - now.Sub(last.withdrawn); left > 0 {
				return placement{node: last.node, why: announced, followed: last, expires: left}
			}
		}
	}
	for _, s := range holders {
		if candidates := v.candidates(s, speakers); len(candidates) > 0 {
			return placement{node: lowest(candidates, s.first), why: "by MetalLB's hash"}
		}
	}
	return placement{}
}

// lowest returns the node with the lowest SHA-256 of "node#text".
func lowest(nodes []string, text string) string {
	var winner string
	var least [sha256.Size]byte
	for i, name := range nodes {
		if hash := sha256.Sum256([]byte(name + "#" + text)); i == 0 || bytes.Compare(hash[:], least[:]) < 0 {
			winner, least = name, hash
		}
	}
	return winner
}

// announcer returns the node of the newest status that can be true. Before v0.16,
// MetalLB could leave old ones behind.
func (v *view) announcer(s *service, speakers sets.Set[string]) string {
	var newest time.Time
	var nodes []string
	for _, status := range caches.By[*claim](v.statuses, byOwner, s.id()) {
		if len(status.nodes) == 0 || !v.canAnnounce(s, status.nodes[0], speakers) {
			continue
		}
		if created := status.CreationTimestamp.Time; created.After(newest) {
			newest, nodes = created, []string{status.nodes[0]}
		} else if created.Equal(newest) {
			nodes = append(nodes, status.nodes[0])
		}
	}
	if len(nodes) == 0 {
		return ""
	}
	return lowest(nodes, s.first)
}

func (v *view) canAnnounce(s *service, name string, speakers sets.Set[string]) bool {
	return v.alive(name, speakers) && (!s.local || v.endpoints(s).Has(name))
}

// candidates returns the nodes that MetalLB would elect from, as far as we can see.
func (v *view) candidates(s *service, speakers sets.Set[string]) []string {
	endpoints := v.endpoints(s)
	names := endpoints.UnsortedList()
	switch {
	case len(endpoints) == 0 || s.local:
	case speakers != nil:
		names = speakers.UnsortedList()
	case v.nodes != nil:
		names = v.nodes.ListKeys()
	}
	return slices.DeleteFunc(names, func(name string) bool {
		n := v.node(name)
		return !v.alive(name, speakers) || n != nil && n.excluded
	})
}

// allowed reports whether a node may be given an address at all.
func (v *view) allowed(name string) bool {
	n := v.node(name)
	return name != "" && (v.nodes == nil || n != nil && n.allowed)
}

func (v *view) alive(name string, speakers sets.Set[string]) bool {
	n := v.node(name)
	return v.allowed(name) && (n == nil || n.up) && (speakers == nil || speakers.Has(name))
}

// speakers returns the nodes with a live speaker, or nil if no speaker is in sight.
func (v *view) speakers() (nodes sets.Set[string]) {
	for _, p := range caches.By[*pod](v.pods, byOwner, speaker) {
		if nodes == nil {
			nodes = sets.New[string]()
		}
		if p.ready && !p.leaving {
			nodes.Insert(p.node)
		}
	}
	return nodes
}

// endpoints returns the nodes of a Service's usable endpoints.
func (v *view) endpoints(s *service) sets.Set[string] {
	claims := caches.By[*claim](v.slices, byOwner, s.id())
	if len(claims) == 0 {
		return v.podNodes(s, s.unready)
	}
	nodes := sets.New[string]()
	for _, c := range claims {
		nodes.Insert(c.nodes...)
	}
	return nodes
}

// podNodes counts a pod that is terminating for as long as it is ready, as MetalLB does.
func (v *view) podNodes(s *service, unready bool) sets.Set[string] {
	nodes := sets.New[string]()
	for _, p := range v.selected(s) {
		if (p.ready || unready) && !p.finished && p.node != "" {
			nodes.Insert(p.node)
		}
	}
	return nodes
}
