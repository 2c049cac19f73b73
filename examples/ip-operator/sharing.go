package main

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// MetalLB lets the Services of one key share an address, but does not make them.
// So a Service that has to join others, or replace one, is pinned to their
// address until it holds it. One that is created before any has an address is
// undecided, and may still be moved. No other Service's address is ever changed.
//
// Both states are kept in one annotation, so they survive a restart. It goes,
// with the pin, once the Service has settled.
const (
	annotationJoining = "keelson/joining" // the address of our pin, or undecided
	undecided         = "undecided"
)

// pin returns the address that this operator has asked for, if any.
func pin(s *corev1.Service) string {
	if ip := s.Annotations[annotationPin]; ip == s.Annotations[annotationJoining] {
		return ip
	}
	return ""
}

// pinnedByOthers reports whether somebody else has chosen the address of s.
func pinnedByOthers(s *corev1.Service) bool {
	return s.Spec.LoadBalancerIP != "" || s.Annotations["metallb.io/loadBalancerIPs"] != "" || s.Annotations[annotationPin] != pin(s)
}

// settled reports whether s has an address that it will keep.
func settled(s *corev1.Service) bool {
	return address(s) != "" && (s.Annotations[annotationJoining] == "" || pin(s) == address(s))
}

// A home is the address of one sharing key. It is zero while there is none.
type home struct {
	ip   string
	pool string // as its holder asked for it: MetalLB refuses a pin outside the pool named
}

// homeOf prefers the address of a Service that stays, then of one that is being
// replaced, then an address that is being moved to, then any.
func (v view) homeOf(key string) home {
	services := v.servicesBy(byKey, key)
	for _, staying := range []bool{true, false} {
		for _, s := range services {
			if settled(s) && v.wanted(s) == staying {
				return home{address(s), s.Annotations[annotationPool]}
			}
		}
	}
	for _, s := range services {
		lost := slices.ContainsFunc(v.servicesBy(byAddress, pin(s)), func(holder *corev1.Service) bool { return sharingKey(holder) != key })
		if pin(s) != "" && !lost {
			return home{pin(s), s.Annotations[annotationPool]}
		}
	}
	for _, s := range services {
		if address(s) != "" {
			return home{address(s), s.Annotations[annotationPool]}
		}
	}
	return home{}
}

// steer sets the annotations that lead s home. A new Service is shared if it is not
// its key's only one.
func steer(s *corev1.Service, to home, pool string, shared bool) {
	stays := settled(s) || pinnedByOthers(s) || to.ip != "" && address(s) == to.ip
	joining := s.Annotations[annotationJoining] != ""
	unpin(s)
	switch {
	case stays:
	case to.ip != "":
		metav1.SetMetaDataAnnotation(&s.ObjectMeta, annotationJoining, to.ip)
		s.Annotations[annotationPin] = to.ip
		if delete(s.Annotations, annotationPool); to.pool != "" {
			s.Annotations[annotationPool] = to.pool
		}
	default:
		if joining || shared && s.ResourceVersion == "" {
			metav1.SetMetaDataAnnotation(&s.ObjectMeta, annotationJoining, undecided)
		}
		if pool != defaultPool {
			metav1.SetMetaDataAnnotation(&s.ObjectMeta, annotationPool, pool)
		}
	}
}

// unpin removes what this operator added, and nobody else's pin.
func unpin(s *corev1.Service) {
	if pin(s) != "" {
		delete(s.Annotations, annotationPin)
	}
	delete(s.Annotations, annotationJoining)
}
