package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/keelson/keelson/examples/internal/akash"
)

const (
	labelTarget   = "akash.network/service-target"
	targetMetalLB = "metal-lb"
	labelWorkload = "akash.network/manifest-service"

	// MetalLB's older prefix is the one that all its versions, and Akash's operator, read.
	annotationKey  = "metallb.universe.tf/allow-shared-ip"
	annotationPool = "metallb.universe.tf/address-pool"
	annotationPin  = "metallb.universe.tf/loadBalancerIPs"
)

// applyTo writes into s the fields that the claim decides, and leaves all others.
func (c *claim) applyTo(s *corev1.Service) {
	s.Namespace, s.Name = c.service.Parts()
	metav1.SetMetaDataLabel(&s.ObjectMeta, labelTarget, targetMetalLB)
	maps.Copy(s.Labels, c.lease.Labels())
	metav1.SetMetaDataAnnotation(&s.ObjectMeta, annotationKey, c.key)

	delete(s.Annotations, annotationAllowDeletion) // It is wanted, so that must not count later.

	s.Spec.Type = corev1.ServiceTypeLoadBalancer
	s.Spec.Selector = map[string]string{akash.LabelManaged: "true", labelWorkload: c.workload}
	var port corev1.ServicePort // An existing one keeps its node port.
	if i := slices.IndexFunc(s.Spec.Ports, func(p corev1.ServicePort) bool { return p.Name == s.Name }); i >= 0 {
		port = s.Spec.Ports[i]
	}
	port.Name, port.Protocol, port.Port, port.TargetPort = s.Name, c.protocol, c.externalPort, intstr.FromInt32(c.port)
	s.Spec.Ports = []corev1.ServicePort{port}
}

// managed reports whether an IP operator, of any provider, made s.
func managed(s *corev1.Service) bool {
	return s.Labels[akash.LabelManaged] == "true" && s.Labels[labelTarget] == targetMetalLB
}

// ownedBy reports whether s is provably a leased address of this provider.
func ownedBy(provider string, s *corev1.Service) bool {
	lease, err := akash.LeaseFromLabels(s.Labels)
	return err == nil && managed(s) && strings.EqualFold(lease.Provider, provider) && lease.Namespace() == s.Namespace
}

// versionOf returns "" for a Service that does not exist.
func versionOf(s *corev1.Service) string {
	if s == nil {
		return ""
	}
	return s.ResourceVersion
}

func sharingKey(s *corev1.Service) string { return s.Annotations[annotationKey] }

// listensAs reports whether s has the port and protocol that c asks for.
func listensAs(s *corev1.Service, c *claim) bool {
	return slices.ContainsFunc(s.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == c.externalPort && p.Protocol == c.protocol })
}

// claimName returns the name that a provider gives the claim for s.
func claimName(s *corev1.Service) string {
	var port corev1.ServicePort
	if len(s.Spec.Ports) > 0 {
		port = s.Spec.Ports[0]
	}
	return strings.ToLower(fmt.Sprintf("%s-%s-%d", sharingKey(s), port.Protocol, port.Port))
}

// addresses returns what s has been assigned.
func addresses(s *corev1.Service) (ips []string) {
	for _, ingress := range s.Status.LoadBalancer.Ingress {
		if ingress.IP != "" && s.Spec.Type == corev1.ServiceTypeLoadBalancer {
			ips = append(ips, ingress.IP)
		}
	}
	return ips
}

// address returns the first address of s, or "" while it is pending.
func address(s *corev1.Service) string {
	if ips := addresses(s); len(ips) > 0 {
		return ips[0]
	}
	return ""
}

// socket names one port of an address.
func socket(ip string, port int32, protocol corev1.Protocol) string {
	return fmt.Sprintf("%s/%d/%s", ip, port, protocol)
}

// sockets returns those that s occupies.
func sockets(s *corev1.Service) (all []string) {
	for _, ip := range addresses(s) {
		for _, p := range s.Spec.Ports {
			all = append(all, socket(ip, p.Port, p.Protocol))
		}
	}
	return all
}

// trimService is an informer's transform. Of a Service that can never be
// written, it keeps only the name and the addresses.
func trimService(s *corev1.Service) *corev1.Service {
	if managed(s) || sharingKey(s) != "" {
		s.ManagedFields = nil // An update without them leaves the server's in place.
		return s
	}
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: s.Name, ResourceVersion: s.ResourceVersion},
		Spec:       corev1.ServiceSpec{Type: s.Spec.Type},
		Status:     corev1.ServiceStatus{LoadBalancer: s.Status.LoadBalancer},
	}
}
