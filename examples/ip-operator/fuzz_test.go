package main

import (
	"math"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"testing"
)

// FuzzAddressFlags checks that an address which passes at the start has a form that can be used later.
func FuzzAddressFlags(f *testing.F) {
	for _, seed := range []string{
		"HTTP://10.0.0.7:7472/", "[::1]:53", "[fe80::1%eth0]", "10.0.0.256", "Host.example", ":8080", "a:b@c:1",
		"0:0", "10.0.0.7:0", "10.0.0.7:74720", "::1%a]b",
	} {
		f.Add(seed)
	}
	dialable := func(address string) bool {
		_, port, err := net.SplitHostPort(address)
		n, _ := strconv.Atoi(port)
		return address == "" || err == nil && n >= 1 && n <= 65535
	}
	f.Fuzz(func(t *testing.T, text string) {
		for flag, usable := range map[string]func(*options) bool{
			"--metal-lb-endpoint": func(o *options) bool {
				u, err := url.Parse("http://" + o.endpoint + "/metrics")
				return err == nil && u.Host == o.endpoint && u.Path == "/metrics" && dialable(o.endpoint)
			},
			"--dns-server": func(o *options) bool { return dialable(o.dnsServer) },
			"--rest-address": func(o *options) bool {
				host, _, err := net.SplitHostPort(net.JoinHostPort(o.restAddress, "80"))
				return err == nil && host == o.restAddress
			},
			"--listen": func(o *options) bool {
				_, port, err := net.SplitHostPort(o.listen)
				return dialable(o.listen) || err == nil && port != "" && strings.Trim(port, "0") == ""
			},
		} {
			o, status, output := parse(t, "--provider", provider, flag+"="+text)
			if status == 0 && !usable(o) || status != 0 && (status != 2 || !strings.Contains(output, flag)) {
				t.Errorf("%s=%q: exit status %d: %s", flag, text, status, output)
			}
		}
	})
}

// FuzzPoolMembership compares a pool with its entries, taken one at a time.
func FuzzPoolMembership(f *testing.F) {
	f.Add("192.0.2.0/24,192.0.2.9 - 192.0.3.1", "192.0.3.1")
	f.Add("::/0,10.0.0.0/8,10.1.0.0/16", "10.2.0.0")
	f.Add("::ffff:192.0.2.1-192.0.2.2,2001:db8::/127", "::ffff:192.0.2.2")
	f.Fuzz(func(t *testing.T, list, text string) {
		entries := strings.Split(list, ",")
		p, err := parsePool(entries, false)
		ip, ipErr := netip.ParseAddr(text)
		if err != nil || ipErr != nil || ip.Zone() != "" {
			return
		}
		ip = ip.Unmap()
		want := false
		for _, entry := range entries {
			if from, to, isRange := strings.Cut(entry, "-"); isRange {
				end := func(text string) netip.Addr { return netip.MustParseAddr(strings.TrimSpace(text)).Unmap() }
				want = want || end(from).Compare(ip) <= 0 && ip.Compare(end(to)) <= 0
			} else {
				want = want || netip.MustParsePrefix(strings.TrimSpace(entry)).Contains(ip)
			}
		}
		if got := p.count([]string{text}) == 1; got != want {
			t.Errorf("%q holds %s: %v", list, text, got)
		}
	})
}

// FuzzGaugeValue checks that a count is MetalLB's own number, or an error.
func FuzzGaugeValue(f *testing.F) {
	for _, seed := range []float64{0, 254, 0.5, -1, 1 << 63, math.Inf(1), math.NaN()} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value float64) {
		c, err := parseGauges(strings.NewReader(gauges(strconv.FormatFloat(value, 'g', -1, 64), "3")+gaugeTotalIPv4+"{pool=\"p\"} 0\n"), "p")
		if (err == nil) != (value >= 0) || err == nil && (float64(c.Available) != min(math.Floor(value), 1<<63) || c.InUse != 3) {
			t.Errorf("%v gave %+v, %v", value, c, err)
		}
	})
}
