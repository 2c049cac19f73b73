package main

import (
	"cmp"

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
	annotationApart   = "keelson/joining-apart" // The pin is this port's own address, whatever its siblings have.
	annotationOurPool = "keelson/joining-pool"  // the pool that we named along with the pin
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

// requestAddress sets the annotations that ask MetalLB to give s the address to.
// Shared says that s is not its key's only Service.
func requestAddress(s *corev1.Service, to keyAddress, pool string, shared bool) {
	ours := s.Annotations[annotationPool] == s.Annotations[annotationOurPool] || s.Annotations[annotationPool] == pool && pool != defaultPool
	theirs := s.Annotations["metallb.io/address-pool"] // a pool that somebody else has chosen
	if !ours {
		theirs = cmp.Or(theirs, s.Annotations[annotationPool])
	}
	elsewhere := theirs != "" && theirs != cmp.Or(to.From, to.Pool, pool)
	stays := settled(s) || pinnedByOthers(s) || to.IP != "" && (address(s) == to.IP || elsewhere)
	joining := s.Annotations[annotationJoining] != ""
	unpin(s)
	if stays {
		return
	}
	ask := to.Pool
	if to.IP != "" {
		metav1.SetMetaDataAnnotation(&s.ObjectMeta, annotationJoining, to.IP)
		if s.Annotations[annotationPin] = to.IP; to.Apart {
			s.Annotations[annotationApart] = "true"
		}
	} else {
		if joining || shared && s.ResourceVersion == "" {
			metav1.SetMetaDataAnnotation(&s.ObjectMeta, annotationJoining, undecided)
		}
		if pool != defaultPool {
			ask = pool
		}
	}
	if theirs != "" {
		return
	}
	if delete(s.Annotations, annotationPool); ask != "" {
		metav1.SetMetaDataAnnotation(&s.ObjectMeta, annotationPool, ask)
		if to.IP != "" {
			s.Annotations[annotationOurPool] = ask
		}
	}
}

// unpin removes what this operator added, and nobody else's pin.
func unpin(s *corev1.Service) {
	if pin(s) != "" {
		delete(s.Annotations, annotationPin)
	}
	delete(s.Annotations, annotationJoining)
	delete(s.Annotations, annotationOurPool)
	delete(s.Annotations, annotationApart)
}
