package fipalloc

import (
	"context"
	"net/netip"
	"strings"
	"time"
)

// A Provider is one project's floating IPs in one cloud. It must be safe for
// concurrent use. This interface will never gain a method. Package fipalloctest
// has a conformance suite for it.
//
// An error should match one of this package's if the cloud answered and refused.
// Any other counts as an outage, unless it has a Terminal or RetryAfter method.
//
// It may have these methods too:
//
//	// Traits returns the cloud's guarantees.
//	Traits() Traits
//	// AttachFixed is Attach for one of the target's own addresses; see Spec.FixedAddress.
//	AttachFixed(ctx context.Context, id, target string, fixed netip.Addr) error
//	// Detach lets Ensure keep the key's address while another is tried in its place.
//	Detach(ctx context.Context, id string) error
//	// CheckList returns an error if the project has addresses that List does not show.
//	CheckList(context.Context) error
//
// A Provider that wraps another, as for metrics, loses those. It keeps the ones that it does not
// have itself with the method Unwrap() Provider.
type Provider interface {
	// List returns all of the project's addresses that [Filter.Matches].
	List(context.Context, Filter) ([]IP, error)
	// Get returns one address, or [ErrNotFound].
	Get(ctx context.Context, id string) (IP, error)
	// Create sends one request, once. It carries the mark and the target.
	Create(context.Context, CreateRequest) (IP, error)
	// Attach moves an address to a target, without detaching it first.
	Attach(ctx context.Context, id, target string) error
	// Delete removes an address, attached or not, or returns [ErrNotFound].
	Delete(context.Context, IP) error
}

// Traits are the guarantees that a cloud gives. A [Provider] declares them with
// the optional method Traits() Traits. Without it, none is assumed, and New logs that.
type Traits struct {
	// UniqueKeys means that a second create for one owner and key is refused.
	UniqueKeys bool
	// OnePerTarget means that a target holds at most one address of a pool for each
	// of its own fixed addresses, and that a create or an attach for a second returns [ErrTargetTaken].
	OnePerTarget bool
}

// An IP is one floating IP. Its ID, Pool and Target are the cloud's identifiers,
// and this package ignores their letter case.
type IP struct {
	ID string
	// Owner and Key are its mark. They are empty if it has none.
	Owner, Key string
	// Target is what it is attached to, such as a port or a server; empty for nothing.
	Target string
	// FixedAddress is the target's own address that it leads to, if the cloud says.
	FixedAddress netip.Addr
	// Prefix is a single address, or a whole range such as Hetzner's IPv6 /64.
	Prefix netip.Prefix
	// Pool is where it came from, such as an external network or a location.
	Pool string
	// Created is by the cloud's clock, and may have only whole seconds.
	Created time.Time
}

// Spec says which address a key should have.
type Spec struct {
	// Pool is where a new address comes from.
	Pool string
	// Target is what to attach it to. If empty, it is left where it is.
	Target string
	// FixedAddress chooses among the target's own addresses. Neutron needs it for a port
	// that has several.
	FixedAddress netip.Addr
	// IPv6 asks for an IPv6 address instead of an IPv4 one.
	IPv6 bool
	// Address, if valid, names an existing address to use instead of creating one.
	Address netip.Addr
}

// CreateRequest asks a [Provider] for a new address.
type CreateRequest struct {
	Owner, Key   string // the mark
	Pool, Target string // Target may be empty
	IPv6         bool
	FixedAddress netip.Addr // set only for a Provider that has AttachFixed
}

// A Filter selects addresses. Each field that is set must match.
type Filter struct {
	Owner, Key string
	Target     string
	Address    netip.Addr // within the address's Prefix
}

// Matches reports whether the filter selects ip. Owner and Key must be exactly
// equal, which a cloud's own filters do not always ensure.
func (f Filter) Matches(ip IP) bool {
	return (f.Owner == "" || f.Owner == ip.Owner) &&
		(f.Key == "" || f.Key == ip.Key) &&
		(f.Target == "" || sameID(f.Target, ip.Target)) &&
		(!f.Address.IsValid() || ip.Prefix.Contains(f.Address.Unmap()))
}

func sameID(a, b string) bool { return strings.EqualFold(strings.TrimSpace(a), b) }
