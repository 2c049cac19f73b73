package main

import (
	"fmt"
	"math"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"
)

func TestPoolSize(t *testing.T) {
	for _, c := range []struct {
		entries    string
		avoidBuggy bool
		want       uint64
	}{
		{"", false, 0},
		{"192.0.2.7/32", false, 1},
		{" 192.0.2.7/24 ", false, 256},
		{"192.0.2.0/23", true, 508},
		{"192.0.2.250 - 192.0.3.5", true, 10},
		{"192.0.2.0/30,192.0.2.2-192.0.2.5,2001:db8::/120", true, 5},
		{"0.0.0.0/0", true, 254 << 24},
		{"2001:db8::/64,192.0.2.0/30", false, 4},
		{"2001:db8::/120", false, 256},
		{"2001:db8::/64", false, math.MaxInt64},
	} {
		p, err := parsePool(strings.FieldsFunc(c.entries, func(r rune) bool { return r == ',' }), c.avoidBuggy)
		if err != nil || p.size() != c.want {
			t.Errorf("%+v: got %v, %v", c, p, err)
		}
	}
	for _, entry := range []string{"192.0.2.1", "192.0.2.9-192.0.2.1", "192.0.2.1-2001:db8::1", "192.0.2.0/33", "-"} {
		if _, err := parsePool([]string{entry}, false); err == nil || !strings.Contains(err.Error(), entry) {
			t.Errorf("%q: got %v", entry, err)
		}
	}
}

func TestPoolAgreesWithCountingOneByOne(t *testing.T) {
	var all []string
	for i := range 1024 {
		all = append(all, fmt.Sprintf("10.0.%d.%d", i/256, i%256))
	}
	rapid.Check(t, func(t *rapid.T) {
		avoidBuggy, members := rapid.Bool().Draw(t, "avoidBuggy"), map[string]bool{}
		var entries []string
		for range rapid.IntRange(0, 4).Draw(t, "spans") {
			first := rapid.IntRange(0, len(all)-1).Draw(t, "first")
			last := rapid.IntRange(first, len(all)-1).Draw(t, "last")
			entries = append(entries, all[first]+"-"+all[last])
			for _, ip := range all[first : last+1] {
				if !avoidBuggy || !strings.HasSuffix(ip, ".0") && !strings.HasSuffix(ip, ".255") {
					members[ip] = true
				}
			}
		}
		p, err := parsePool(entries, avoidBuggy)
		if err != nil || p.size() != uint64(len(members)) || p.count(all) != p.size() {
			t.Fatalf("got %v, %v; want %d addresses", p, err, len(members))
		}
	})
}

func FuzzParsePool(f *testing.F) {
	f.Add("192.0.2.0/24", "192.0.2.9-192.0.3.1", true)
	f.Add("::/0", "::ffff:192.0.2.1-192.0.2.2", false)
	f.Add("fe80::1%a-fe80::2%a", "/", false)
	f.Fuzz(func(t *testing.T, a, b string, avoidBuggy bool) {
		p, err := parsePool([]string{a, b}, avoidBuggy)
		if err != nil {
			return
		}
		whole := pool{spans: p.spans}
		if p.size() > whole.size() || whole.size() == 0 || p.contains(netip.Addr{}) {
			t.Errorf("%v has %d of %d", p, p.size(), whole.size())
		}
		for _, s := range p.spans {
			if !whole.contains(s.first) || !whole.contains(s.last) {
				t.Errorf("%v lacks an end of %v", p, s)
			}
		}
	})
}

func gauges(total, inUse string) string {
	return fmt.Sprintf("# TYPE %[1]s gauge\n%[1]s{pool=\"p\"} %[2]s\n%[3]s{pool=\"p\"} %[4]s\n", gaugeTotal, total, gaugeInUse, inUse)
}

func TestOnlyIPv4IsCountedInAPoolOfBothFamilies(t *testing.T) {
	ipv4 := func(total, inUse int) string {
		return fmt.Sprintf("%s{pool=\"p\"} %d\n%s{pool=\"p\"} %d\n", gaugeTotalIPv4, total, gaugeInUseIPv4, inUse)
	}
	for text, want := range map[string]counts{
		gauges("9.223372036854776e+18", "3") + ipv4(4, 1): {Available: 4, InUse: 1},
		gauges("9.223372036854776e+18", "3") + ipv4(0, 0): {Available: math.MaxInt64, InUse: 3},
		gauges("16", "3"): {Available: 16, InUse: 3},
	} {
		if got, err := parseGauges(strings.NewReader(text), "p"); got != want || err != nil {
			t.Errorf("got %v, %v from:\n%s", got, err, text)
		}
	}
	p, err := parsePool([]string{"2001:db8::/64", "192.0.2.0/30"}, false)
	if err != nil || p.count([]string{"2001:db8::1", "192.0.2.1"}) != 1 {
		t.Errorf("an IPv6 address counts as in use: %v", err)
	}
}

func TestParseGauges(t *testing.T) {
	if got, err := parseGauges(strings.NewReader(gauges("9.223372036854776e+18", "3")), "p"); got != (counts{Available: 3, InUse: 3, mixed: true}) || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
	for text, want := range map[string]string{
		gauges("NaN", "1"):              "is NaN",
		gauges("4", "-1"):               "is -1",
		gaugeTotal + "{pool=\"p\"} 4\n": "there is no " + gaugeInUse,
		"<html>":                        "not Prometheus metrics",
		"#TYPE l gauge\n{l=\"p\"}":      "not Prometheus metrics",
		gauges("4", "1") + strings.Repeat("#", maxMetricsSize): "larger than 8 MiB",
	} {
		if _, err := parseGauges(strings.NewReader(text), "p"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzParseGauges(f *testing.F) {
	for _, seed := range []string{gauges("4", "1"), gauges("+Inf", "1e30"), "", "x{"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		c, err := parseGauges(strings.NewReader(text), "p")
		if err == nil && (max(c.Available, c.InUse) > math.MaxInt64 || !strings.Contains(text, "pool")) {
			t.Errorf("got %v", c)
		}
	})
}

func TestTheProtocolIsReadInAnyCaseAndIsTCPByDefault(t *testing.T) {
	for text, want := range map[string]string{"": "app-ip-80-tcp", "Tcp": "app-ip-80-tcp", "udp": "app-ip-80-udp"} {
		if c := parseClaim(endpoint{leaseNumber(1), "a", "App", 80, text}.object()); c.err != nil || c.service.Name != want {
			t.Errorf("%q: got %s, %v", text, c.service.Name, c.err)
		}
	}
}

func FuzzParseClaim(f *testing.F) {
	good, err := web(leaseNumber(1), "a", 80).object().MarshalJSON()
	must(f, err)
	for _, seed := range []string{string(good), strings.Replace(string(good), "8080", "4294975376", 1), `{"kind":"x","spec":{"port":"1","protocol":7}}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var object unstructured.Unstructured
		if object.UnmarshalJSON(text) != nil {
			return
		}
		c := parseClaim(&object)
		if c.err != nil {
			return
		}
		var s corev1.Service
		c.applyTo(&s)
		if !ownedBy(c.lease.Provider, &s) || sharingKey(&s) == "" || len(validation.IsDNS1123Label(s.Name)) > 0 || min(c.port, c.externalPort) < 1 {
			t.Errorf("%s gave %v", text, s)
		}
	})
}

func TestSomebodyElsesPinIsLeftAlone(t *testing.T) {
	for name, pinTo := range map[string]func(*corev1.Service){
		"old prefix": func(s *corev1.Service) { s.Annotations["metallb.universe.tf/loadBalancerIPs"] = "192.0.2.1" },
		"new prefix": func(s *corev1.Service) { s.Annotations["metallb.io/loadBalancerIPs"] = "192.0.2.1" },
		"field":      func(s *corev1.Service) { s.Spec.LoadBalancerIP = "192.0.2.1" },
	} {
		s := web(leaseNumber(1), "a", 80).original()
		pinTo(s)
		before := s.String()
		if requestAddress(s, keyAddress{IP: "192.0.2.2"}, "public", true); s.String() != before {
			t.Errorf("%s: got %v", name, s)
		}
	}
}
