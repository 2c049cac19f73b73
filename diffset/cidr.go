package diffset

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/keelson/keelson/internal/errclass"
)

// CanonicalCIDRs gives address ranges one spelling and one order: those in which
// OpenStack Octavia returns them. It trims space, expands a bare address, turns
// a mask into a length, masks host bits, drops duplicates, and sorts as text.
// Ranges that overlap are not merged. Apply it to both sides of a comparison.
//
// An invalid or blank entry is a terminal error that names it. Dropping it
// instead could leave an empty list, which to a firewall means "allow all".
func CanonicalCIDRs(cidrs []string) ([]string, error) {
	var canonical []string
	for i, cidr := range cidrs {
		prefix, err := parseCIDR(strings.TrimSpace(cidr))
		if err != nil {
			return nil, errclass.Terminal(fmt.Errorf("invalid CIDR %.100q at index %d: %w", cidr, i, err))
		}
		canonical = append(canonical, formatCIDR(prefix))
	}
	slices.Sort(canonical)
	return slices.Compact(canonical), nil
}

func parseCIDR(text string) (netip.Prefix, error) {
	address, length, hasLength := strings.Cut(text, "/")
	addr, err := netip.ParseAddr(address)
	switch {
	case text == "":
		return netip.Prefix{}, errors.New("it is blank")
	case err != nil:
		// Its message would repeat the input, at any length.
		return netip.Prefix{}, errors.New("the address is neither IPv6 nor four decimal numbers from 0 to 255 without leading zeros")
	case addr.Zone() != "":
		return netip.Prefix{}, errors.New("a range cannot have a zone")
	case !hasLength:
		return addr.Prefix(addr.BitLen())
	}
	if n, err := strconv.ParseUint(length, 10, 8); err == nil && int(n) <= addr.BitLen() {
		return addr.Prefix(int(n))
	}
	if mask, err := netip.ParseAddr(length); err == nil && mask.Zone() == "" {
		bytes := mask.AsSlice()
		for range 2 { // As a netmask, and then as its inverse, a host mask.
			if ones, size := net.IPMask(bytes).Size(); size == addr.BitLen() {
				return addr.Prefix(ones)
			}
			for i := range bytes {
				bytes[i] = ^bytes[i]
			}
		}
	}
	return netip.Prefix{}, fmt.Errorf("what follows the slash is neither a length from 0 to %d nor a mask", addr.BitLen())
}

func formatCIDR(p netip.Prefix) string {
	if !p.Addr().Is4In6() {
		return p.String()
	}
	b := p.Addr().As16() // Go would write the last four bytes in decimal.
	return fmt.Sprintf("::ffff:%x:%x/%d", uint16(b[12])<<8|uint16(b[13]), uint16(b[14])<<8|uint16(b[15]), p.Bits())
}
