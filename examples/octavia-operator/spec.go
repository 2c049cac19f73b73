package main

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/diffset"
	"github.com/keelson/keelson/examples/internal/balancer"
	"github.com/keelson/keelson/examples/internal/caches"
)

// A member is what is kept of a Node.
type member struct {
	metav1.PartialObjectMetadata
	address netip.Addr // zero if it is to get no traffic
}

func (c *controller) toMember(n *corev1.Node) *member {
	_, excluded := n.Labels[corev1.LabelNodeExcludeBalancers]
	if excluded || n.DeletionTimestamp != nil || !slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}) {
		return &member{}
	}
	for _, a := range n.Status.Addresses {
		if addr, err := netip.ParseAddr(a.Address); err == nil && a.Type == corev1.NodeInternalIP && addr.Unmap().Is6() == c.ipv6 {
			return &member{address: addr.Unmap()}
		}
	}
	return &member{}
}

// specOf returns what the Service asks for, without the members.
func (c *controller) specOf(s *corev1.Service) (spec balancer.Spec, err error) {
	spec = balancer.Spec{Provider: c.options.backend.Provider, Algorithm: c.options.backend.Algorithm, MemberSubnet: c.memberSubnet, BatchMembers: true}
	if s.Spec.LoadBalancerIP != "" {
		return spec, errors.New("spec.loadBalancerIP is not supported")
	}
	for _, port := range s.Spec.Ports {
		switch {
		case port.Protocol != corev1.ProtocolTCP && port.Protocol != corev1.ProtocolUDP:
			return spec, fmt.Errorf("the port %d is %s, and only TCP and UDP are supported", port.Port, port.Protocol)
		case port.NodePort == 0:
			return spec, fmt.Errorf("the port %d has no node port; leave allocateLoadBalancerNodePorts on", port.Port)
		}
		spec.Ports = append(spec.Ports, balancer.Port{Protocol: string(port.Protocol), Number: int(port.Port)})
	}

	ranges := s.Spec.LoadBalancerSourceRanges
	if text := strings.TrimSpace(s.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey]); len(ranges) == 0 && text != "" {
		ranges = strings.Split(text, ",")
	}
	if spec.CIDRs, err = diffset.CanonicalCIDRs(ranges); err != nil {
		return spec, fmt.Errorf("spec.loadBalancerSourceRanges: %w", err)
	}
	// Octavia refuses the other family. With no range left, anyone could connect.
	if spec.CIDRs = slices.DeleteFunc(spec.CIDRs, func(cidr string) bool { return strings.Contains(cidr, ":") != c.ipv6 }); len(spec.CIDRs) == 0 && len(ranges) > 0 {
		return spec, errors.New("spec.loadBalancerSourceRanges has no range of the load balancer's IP version")
	}
	return spec, spec.Check()
}

// addMembers gives each port the ready Nodes. While none is, as when the control plane has lost
// sight of them all, the members stay: the health monitor knows better.
func (c *controller) addMembers(spec *balancer.Spec, s *corev1.Service, have balancer.Children) {
	var ready []netip.Addr
	for _, m := range caches.All[*member](c.nodes) {
		if m.address.IsValid() {
			ready = append(ready, m.address)
		}
	}
	if len(ready) == 0 {
		for _, pool := range have.Pools {
			ready = append(ready, addressesOf(pool.Members)...)
		}
	}
	slices.SortFunc(ready, netip.Addr.Compare)
	ready = slices.Compact(ready)
	for i := range spec.Ports {
		for _, addr := range ready {
			spec.Ports[i].Members = append(spec.Ports[i].Members, netip.AddrPortFrom(addr, uint16(s.Spec.Ports[i].NodePort)))
		}
	}
}

func addressesOf(members []pools.Member) (addresses []netip.Addr) {
	for _, m := range members {
		if addr, err := netip.ParseAddr(m.Address); err == nil {
			addresses = append(addresses, addr)
		}
	}
	return addresses
}
