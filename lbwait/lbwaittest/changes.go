package lbwaittest

import (
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/keelson/keelson/lbwait"
)

// This file has an Octavia's rules for a write.

const (
	active        = "ACTIVE"
	deleted       = "DELETED"
	pendingCreate = "PENDING_CREATE"
	pendingUpdate = "PENDING_UPDATE"
	pendingDelete = "PENDING_DELETE"
)

func immutable(k kind, id string) error {
	return refuse(http.StatusConflict, "%s %s is immutable and cannot be updated.", k.title(), id)
}

// checkMutable refuses a change to x, or to its children.
func checkMutable(x *object, children bool) error {
	switch {
	case children && x.kind == pool && x.status != active:
		return immutable(pool, x.id)
	case x.root.status != active:
		return immutable(loadBalancerKind, x.root.id)
	}
	return nil
}

// begin makes objects pending, and their load balancer with them.
func (o *Octavia) begin(during string, objects ...*object) {
	after := map[bool]lbwait.State{false: lbwait.StateActive, true: lbwait.StateGone}[during == pendingDelete]
	if o.breaks > 0 {
		o.breaks, after = o.breaks-1, lbwait.StateError
	}
	for _, x := range objects {
		x.root.status, x.root.after, x.root.until = pendingUpdate, lbwait.StateActive, time.Now().Add(o.Takes)
		x.status, x.after, x.until = during, after, x.root.until
	}
}

func (o *Octavia) create(k kind, parent *object, sent fields) (*object, error) {
	x := &object{kind: k, fields: maps.Clone(sent), pool: parent}
	if sent == nil {
		return nil, refuse(http.StatusBadRequest, "Missing argument: %q", k)
	}
	var err error
	switch k {
	case loadBalancerKind:
		x.root = x
	case listener:
		if x.root, err = o.find(loadBalancerKind, sent.text("loadbalancer_id")); err != nil {
			return nil, immutable(loadBalancerKind, sent.text("loadbalancer_id"))
		}
	case pool:
		if id := sent.text("listener_id"); id == "" {
			x.root, err = o.find(loadBalancerKind, sent.text("loadbalancer_id"))
		} else if x.listener, err = o.find(listener, id); err == nil {
			x.root = x.listener.root
		}
	case monitor:
		x.pool, err = o.find(pool, sent.text("pool_id"))
	case member:
	}
	if err != nil {
		return nil, err
	}
	if x.pool != nil {
		x.root, err = x.pool.root, checkMutable(x.pool, true)
	} else if x.root != x {
		err = checkMutable(x.root, true)
	}
	if err == nil {
		err = o.checkUnique(x)
	}
	if err == nil {
		err = checkSupported(x, sent)
	}
	if err != nil {
		return nil, err
	}
	o.add(x)
	o.begin(pendingCreate, x)
	return x, nil
}

func (o *Octavia) add(x *object) {
	o.made++
	x.id = fmt.Sprintf("%08x-0000-4000-8000-%012x", uint32(o.made)*2654435761, o.made) // In no useful order.
	x.fields["created_at"] = time.Now().UTC().Format("2006-01-02T15:04:05")
	if x.kind == loadBalancerKind {
		defaults := fields{"provider": "amphora", "vip_port_id": "port-" + x.id, "vip_address": fmt.Sprintf("10.0.%d.%d", o.made>>8&0xff, o.made&0xff)}
		maps.Copy(defaults, x.fields)
		x.fields = defaults
	}
	o.objects = append(o.objects, x)
}

func (o *Octavia) checkUnique(x *object) error {
	for _, other := range o.objects {
		if other.kind != x.kind || other.root != x.root || other.pool != x.pool {
			continue
		}
		samePort := other.fields.text("protocol_port") == x.fields.text("protocol_port")
		switch {
		case x.kind == listener && samePort && transportOf(other) == transportOf(x):
			return refuse(http.StatusConflict, "Another Listener on this Load Balancer is already using protocol %s and protocol_port %s",
				x.fields.text("protocol"), x.fields.text("protocol_port"))
		case x.kind == pool && x.listener != nil && other.listener == x.listener:
			return refuse(http.StatusConflict, "This listener already has a default pool")
		case x.kind == member && samePort && other.fields.text("address") == x.fields.text("address"):
			return refuse(http.StatusConflict, "Another member on this pool is already using ip %s on protocol_port %s",
				x.fields.text("address"), x.fields.text("protocol_port"))
		case x.kind == monitor:
			return refuse(http.StatusConflict, "This pool already has a health monitor")
		}
	}
	return nil
}

func transportOf(listener *object) string {
	if protocol := listener.fields.text("protocol"); protocol == "UDP" || protocol == "SCTP" {
		return protocol
	}
	return "TCP"
}

// checkSupported refuses what the provider "ovn" does. It takes a load balancer's subnet to be
// the /24 around its address.
func checkSupported(x *object, sent fields) error {
	unsupported := func(what string) error {
		return refuse(http.StatusNotImplemented, "Provider 'ovn' does not support a requested option: %s", what)
	}
	vip, _ := netip.ParseAddr(x.root.fields.text("vip_address"))
	address, _ := netip.ParseAddr(sent.text("address"))
	ranges, _ := sent["allowed_cidrs"].([]any)
	switch protocol, algorithm := sent.text("protocol"), sent.text("lb_algorithm"); {
	case x.root.fields.text("provider") != "ovn":
	case protocol != "" && !slices.Contains([]string{"TCP", "UDP", "SCTP"}, protocol):
		return unsupported("OVN provider does not support " + protocol + " protocol")
	case algorithm != "" && algorithm != "SOURCE_IP_PORT":
		return unsupported("OVN provider does not support " + algorithm + " algorithm")
	case len(ranges) > 0:
		return unsupported("OVN provider does not support allowed_cidrs option")
	case address.IsValid() && sent.text("subnet_id") == "" && !netip.PrefixFrom(vip, 24).Contains(address):
		return unsupported("Subnet is required for a member outside the subnet of the load balancer")
	}
	return nil
}

func (o *Octavia) update(x *object, sent fields) error {
	if x.kind == loadBalancerKind && x.status != active {
		return invalidState(x)
	}
	if err := checkMutable(x, false); err != nil {
		return err
	}
	if err := checkSupported(x, sent); err != nil {
		return err
	}
	maps.Copy(x.fields, sent)
	o.begin(pendingUpdate, x)
	return nil
}

func invalidState(lb *object) error {
	return refuse(http.StatusConflict, "Invalid state %s of loadbalancer resource %s", lb.status, lb.id)
}

func (o *Octavia) delete(x *object, cascade bool) error {
	switch {
	case x.kind != loadBalancerKind:
		if err := checkMutable(x, false); err != nil {
			return err
		}
	case !cascade && slices.ContainsFunc(o.objects, func(child *object) bool { return child.root == x && child != x }):
		return refuse(http.StatusBadRequest, "Validation failure: Cannot delete Load Balancer %s - it has children", x.id)
	case x.status != active && x.status != string(lbwait.StateError):
		return invalidState(x)
	}
	o.begin(pendingDelete, x)
	return nil
}

// setMembers gives a pool exactly the members that were sent. Those that stay are updated.
func (o *Octavia) setMembers(parent *object, sent []fields) error {
	if err := checkMutable(parent, true); err != nil {
		return err
	}
	for _, m := range sent {
		if err := checkSupported(parent, m); err != nil {
			return err
		}
	}
	leaving, changed := o.children(member, parent), []*object{}
	for _, m := range sent {
		x := &object{kind: member, fields: fields{}, root: parent.root, pool: parent}
		if i := slices.IndexFunc(leaving, func(old *object) bool {
			return old.fields.text("address") == m.text("address") && old.fields.text("protocol_port") == m.text("protocol_port")
		}); i >= 0 {
			x = leaving[i]
			leaving = slices.Delete(leaving, i, i+1)
		} else {
			o.add(x)
		}
		maps.Copy(x.fields, m)
		changed = append(changed, x)
	}
	o.begin(pendingUpdate, changed...)
	if len(leaving) > 0 {
		o.begin(pendingDelete, leaving...)
	}
	return nil
}
