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
	doubted       bool      // its label may be stale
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
		if next := v.announcement(s, last, speakers); next.node != "" {
			return placement{node: next.node, why: announced, followed: next}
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

// announcement returns the newest status that can be true. Before v0.16, MetalLB could leave
// old ones behind.
func (v *view) announcement(s *service, last announcement, speakers sets.Set[string]) announcement {
	next := announcement{service: s.id()}
	var newest time.Time
	var nodes []string
	for _, status := range caches.By[*claim](v.statuses, byOwner, s.id()) {
		if len(status.nodes) == 0 {
			continue
		}
		name := status.nodes[0]
		if status.relabeled != "" {
			var doubted bool
			name, doubted = v.resolveRelabeled(s, status, last, speakers)
			next.doubted = next.doubted || doubted
		}
		if !v.canAnnounce(s, name, speakers) {
			continue
		}
		if created := status.CreationTimestamp.Time; created.After(newest) {
			newest, nodes = created, []string{name}
		} else if created.Equal(newest) {
			nodes = append(nodes, name)
		}
	}
	next.node = lowest(nodes, s.first)
	return next
}

// resolveRelabeled chooses between a status's label and its status.node. The label is the later
// word, and a node that has died looks alive for a while. But in v0.14 a node that comes back
// takes the address without a write. Where that may have happened, MetalLB's hash decides.
func (v *view) resolveRelabeled(s *service, status *claim, last announcement, speakers sets.Set[string]) (node string, doubted bool) {
	first, version := status.nodes[0], unknownVersion
	for _, p := range caches.By[*pod](v.pods, byOwner, speaker) {
		if p.node == first || version == unknownVersion {
			version = p.relabeling
		}
	}
	if version == labelIsRight {
		return status.relabeled, false
	}
	followed := last.service == s.id()
	switch {
	case !v.canAnnounce(s, first, speakers):
		return status.relabeled, true
	case !v.canAnnounce(s, status.relabeled, speakers):
		return first, true
	case followed && last.doubted, !followed && version == labelCanBeStale:
		return lowest([]string{first, status.relabeled}, s.first), true
	}
	return status.relabeled, false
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
	names = slices.DeleteFunc(names, func(name string) bool { return !v.alive(name, speakers) })

	ignoring := v.nodesOf(speaker, func(p *pod) bool { return p.ignoresExclusion && !p.leaving })
	if v.nodes != nil {
		return slices.DeleteFunc(names, func(name string) bool { n := v.node(name); return n != nil && n.excluded && !ignoring.Has(name) })
	}
	// The control plane usually has the label that excludes it. If nothing else is left, it cannot have.
	excluded := v.nodesOf(apiServer, func(p *pod) bool { return !p.finished }).Difference(ignoring)
	if workers := slices.DeleteFunc(slices.Clone(names), excluded.Has); len(workers) > 0 {
		return workers
	}
	return names
}

// nodesOf returns the nodes that have a pod with the role, of which the condition holds.
func (v *view) nodesOf(role string, condition func(*pod) bool) sets.Set[string] {
	nodes := sets.New[string]()
	for _, p := range caches.By[*pod](v.pods, byOwner, role) {
		if condition(p) {
			nodes.Insert(p.node)
		}
	}
	return nodes
}

// allowed reports whether a node may be given an address at all.
func (v *view) allowed(name string) bool {
	n := v.node(name)
	return name != "" && !v.passedOver.Has(name) && (v.nodes == nil || n != nil && n.allowed)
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
