package openstack

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/external"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	"github.com/gophercloud/gophercloud/v2/pagination"
	"k8s.io/utils/ptr"

	"github.com/keelson/keelson/examples/internal/cli"
)

// ExternalNetwork returns the id of the one that a flag names, by name or id.
func (c *Cloud) ExternalNetwork(ctx context.Context, flag, nameOrID string) (string, error) {
	r := parseRef(flag, nameOrID)
	pager := networks.List(c.Network, external.ListOptsExt{ListOptsBuilder: networks.ListOpts{ID: r.id, Name: r.name}, External: ptr.To(true)})
	found, err := one(ctx, r, "external network", pager, "networks", func(n networks.Network) (string, bool) { return r.matches(n.ID, n.Name) })
	return found.ID, err
}

// Subnet returns the one that a flag names, by name or id.
func (c *Cloud) Subnet(ctx context.Context, flag, nameOrID string) (subnets.Subnet, error) {
	r := parseRef(flag, nameOrID)
	return one(ctx, r, "subnet", subnets.List(c.Network, subnets.ListOpts{ID: r.id, Name: r.name}), "subnets",
		func(s subnets.Subnet) (string, bool) { return r.matches(s.ID, s.Name) })
}

// Port returns the one that a flag names, by name or id.
func (c *Cloud) Port(ctx context.Context, flag, nameOrID string) (ports.Port, error) {
	r := parseRef(flag, nameOrID)
	return one(ctx, r, "port", ports.List(c.Network, ports.ListOpts{ID: r.id, Name: r.name}), "ports",
		func(p ports.Port) (string, bool) { return r.matches(p.ID, p.Name) })
}

// A ref is a flag that holds either an id or a name.
type ref struct{ flag, id, name string }

var uuid = regexp.MustCompile(`^(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

func parseRef(flag, text string) ref {
	if uuid.MatchString(text) {
		return ref{flag: flag, id: strings.ToLower(text)}
	}
	return ref{flag: flag, name: text}
}

func (r ref) matches(id, name string) (string, bool) {
	return id, id == r.id || r.name != "" && name == r.name
}

func one[T any](ctx context.Context, r ref, kind string, pager pagination.Pager, key string, wanted func(T) (string, bool)) (none T, _ error) {
	switch found, err := List(ctx, pager, key, wanted); {
	case err != nil:
		return none, fmt.Errorf("look up %s: %w", r.flag, err)
	case len(found) == 0:
		return none, cli.Usagef("%s: there is no %s %q", r.flag, kind, r.id+r.name)
	case len(found) > 1:
		return none, cli.Usagef("%s: %d have the name %q, so give an id", r.flag, len(found), r.name)
	default:
		return found[0], nil
	}
}
