package main

import (
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson/keelson/examples/internal/balancer"
)

// FuzzSourceRanges checks that an annotation which restricts a Service never opens it to everyone.
func FuzzSourceRanges(f *testing.F) {
	for _, text := range []string{"", " 10.0.0.1/8 ,192.0.2.0/24", "2001:db8::/32", ",", "::ffff:10.0.0.0/104", "10.0.0.0/33"} {
		f.Add(text, false)
		f.Add(text, true)
	}
	f.Fuzz(func(t *testing.T, text string, ipv6 bool) {
		c, s := &controller{options: &options{backend: &balancer.Flags{}}}, &corev1.Service{}
		c.ipv6, s.Annotations = ipv6, map[string]string{corev1.AnnotationLoadBalancerSourceRangesKey: text}
		spec, err := c.specOf(s)
		if err != nil {
			return
		}
		if (len(spec.CIDRs) == 0) != (strings.TrimSpace(text) == "") {
			t.Errorf("%q allows %q", text, spec.CIDRs)
		}
		for _, cidr := range spec.CIDRs {
			if prefix, err := netip.ParsePrefix(cidr); err != nil || prefix.Addr().Is6() != ipv6 {
				t.Errorf("%q gives %q", text, cidr)
			}
		}
	})
}
