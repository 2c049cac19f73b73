package lbwaittest

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/lbwait"
)

// This file has an Octavia's objects, and how it shows them.

type kind string

const (
	loadBalancerKind kind = "loadbalancer"
	listener         kind = "listener"
	pool             kind = "pool"
	member           kind = "member"
	monitor          kind = "healthmonitor"
)

// title is the kind as Octavia's messages have it, or empty for an unknown one.
func (k kind) title() string {
	return map[kind]string{loadBalancerKind: "Load Balancer", listener: "Listener", pool: "Pool", member: "Member", monitor: "Health Monitor"}[k]
}

// fields are a JSON object. What a client sends is kept as it is, so that any option reads back.
type fields map[string]any

func (f fields) text(key string) string {
	if f[key] == nil {
		return ""
	}
	return fmt.Sprint(f[key])
}

type object struct {
	kind   kind
	id     string
	fields fields

	root     *object // its load balancer, which may be itself
	listener *object // of a pool, if it has one
	pool     *object // of a member or a monitor

	status string
	after  lbwait.State // how the change in progress ends, or empty
	until  time.Time
}

func (o *Octavia) children(k kind, parent *object) (found []*object) {
	for _, x := range o.objects {
		if x.kind == k && (parent == nil || x.root == parent || x.listener == parent || x.pool == parent) {
			found = append(found, x)
		}
	}
	return found
}

// list ignores letter case in its filters, as Octavia's database does.
func (o *Octavia) list(k kind, parent *object, query url.Values) []fields {
	listed := []fields{}
	for _, x := range o.children(k, parent) {
		shown := o.show(x)
		if !slices.ContainsFunc(slices.Collect(maps.Keys(query)), func(key string) bool {
			return key != "limit" && !strings.EqualFold(shown.text(key), query.Get(key))
		}) {
			listed = append(listed, shown)
		}
	}
	return listed
}

func (o *Octavia) show(x *object) fields {
	if x == nil {
		return nil
	}
	ids := func(objects ...*object) []fields {
		all := []fields{}
		for _, x := range objects {
			all = append(all, fields{"id": x.id})
		}
		return all
	}
	shown := maps.Clone(x.fields)
	shown["id"], shown["provisioning_status"], shown["project_id"] = x.id, x.status, x.root.fields["project_id"]
	switch x.kind {
	case loadBalancerKind:
		shown["listeners"], shown["pools"] = ids(o.children(listener, x)...), ids(o.children(pool, x)...)
	case listener:
		for _, p := range o.children(pool, x) {
			shown["default_pool_id"] = p.id
		}
		if cidrs, _ := shown["allowed_cidrs"].([]any); len(cidrs) == 0 {
			shown["allowed_cidrs"] = nil
		} else {
			shown["allowed_cidrs"] = slices.SortedFunc(slices.Values(cidrs), func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
		}
	case pool:
		shown["members"] = ids(o.children(member, x)...)
		for _, m := range o.children(monitor, x) {
			shown["healthmonitor_id"] = m.id
		}
	case member, monitor:
		return shown
	}
	shown["loadbalancer_id"], shown["loadbalancers"] = x.root.id, ids(x.root)
	return shown
}

func (o *Octavia) statusTree(x *object) fields {
	tree := fields{"id": x.id, "provisioning_status": x.status}
	branch := func(k kind) (branches []fields) {
		for _, child := range o.children(k, x) {
			branches = append(branches, o.statusTree(child))
		}
		return branches
	}
	switch x.kind {
	case loadBalancerKind:
		tree["listeners"] = branch(listener)
	case listener:
		tree["pools"] = branch(pool)
	case pool:
		tree["members"] = branch(member)
		for _, m := range branch(monitor) {
			tree["health_monitor"] = m
		}
	case member, monitor:
	}
	return tree
}
