package main

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// A pool is the addresses that MetalLB may give to a lease's Service.
type pool struct {
	spans      []span // in order, and apart
	avoidBuggy bool   // without the IPv4 addresses that end in .0 or .255
}

// A span includes both its ends, which are of one family.
type span struct{ first, last netip.Addr }

func poolFromSpec(object *unstructured.Unstructured) (*pool, error) {
	entries, _, errEntries := unstructured.NestedStringSlice(object.Object, "spec", "addresses")
	avoidBuggy, _, errBuggy := unstructured.NestedBool(object.Object, "spec", "avoidBuggyIPs")
	if err := errors.Join(errEntries, errBuggy); err != nil {
		return nil, err
	}
	return parsePool(entries, avoidBuggy)
}

func parsePool(entries []string, avoidBuggy bool) (*pool, error) {
	spans := make([]span, len(entries))
	for i, entry := range entries {
		var ok bool
		if spans[i], ok = parseSpan(entry); !ok {
			return nil, fmt.Errorf("spec.addresses: %.100q is neither a CIDR nor a range from first to last", entry)
		}
	}
	slices.SortFunc(spans, func(a, b span) int { return a.first.Compare(b.first) })
	// A Service takes one address, of the cluster's first family. So where there are both, only
	// IPv4 can be handed out.
	if len(spans) > 0 && spans[0].first.Is4() {
		spans = slices.DeleteFunc(spans, func(s span) bool { return !s.first.Is4() })
	}
	p := &pool{avoidBuggy: avoidBuggy}
	for _, s := range spans {
		if n := len(p.spans); n == 0 || p.spans[n-1].last.Less(s.first) {
			p.spans = append(p.spans, s)
		} else if p.spans[n-1].last.Less(s.last) {
			p.spans[n-1].last = s.last
		}
	}
	return p, nil
}

func parseSpan(entry string) (span, bool) {
	if from, to, isRange := strings.Cut(entry, "-"); isRange {
		first, errFirst := netip.ParseAddr(strings.TrimSpace(from))
		last, errLast := netip.ParseAddr(strings.TrimSpace(to))
		first, last = first.Unmap(), last.Unmap()
		ok := errFirst == nil && errLast == nil && first.Is4() == last.Is4() && first.Zone()+last.Zone() == "" && !last.Less(first)
		return span{first, last}, ok
	}
	prefix, err := netip.ParsePrefix(strings.TrimSpace(entry))
	if err != nil {
		return span{}, false
	}
	first := prefix.Masked().Addr()
	bytes := first.AsSlice()
	for bit := prefix.Bits(); bit < first.BitLen(); bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	last, ok := netip.AddrFromSlice(bytes)
	return span{first, last}, ok
}

// size includes network and broadcast addresses and stops at the largest int64, as MetalLB's does.
func (p *pool) size() uint64 {
	total := new(big.Int)
	for _, s := range p.spans {
		first, end := new(big.Int).SetBytes(s.first.AsSlice()), new(big.Int).SetBytes(s.last.AsSlice())
		end.Add(end, big.NewInt(1))
		total.Add(total, end).Sub(total, first)
		if p.avoidBuggy && s.first.Is4() {
			total.Sub(total, big.NewInt(buggyBelow(end.Int64())-buggyBelow(first.Int64())))
		}
	}
	if !total.IsInt64() {
		return math.MaxInt64
	}
	return total.Uint64()
}

// buggyBelow counts the addresses under n that end in .0 or .255.
func buggyBelow(n int64) int64 { return (n+255)/256 + n/256 }

// count returns how many of the distinct addresses are the pool's.
func (p *pool) count(ips []string) (n uint64) {
	for _, text := range ips {
		if ip, err := netip.ParseAddr(text); err == nil && p.contains(ip.Unmap()) {
			n++
		}
	}
	return n
}

func (p *pool) contains(ip netip.Addr) bool {
	if p.avoidBuggy && ip.Is4() && (ip.As4()[3] == 0 || ip.As4()[3] == 255) {
		return false
	}
	i, _ := slices.BinarySearchFunc(p.spans, ip, func(s span, ip netip.Addr) int { return s.last.Compare(ip) })
	return i < len(p.spans) && !ip.Less(p.spans[i].first)
}
