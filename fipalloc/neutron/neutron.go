// Package neutron adapts OpenStack Neutron to package fipalloc.
//
// A pool is the id of an external network, and a target the id of a port. The
// mark is the floating IP's description, the only free text that Neutron stores
// in the request that creates it. Whoever edits that text disowns the address.
package neutron

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/quotas"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/openstackutil"
)

// A Provider implements [fipalloc.Provider]. It is safe for concurrent use.
type Provider struct {
	client  *gophercloud.ServiceClient
	project string
}

// New returns a provider that uses a client from openstack.NewNetworkV2. It
// sees only the addresses of the project with the given id, even as an admin.
func New(client *gophercloud.ServiceClient, project string) (*Provider, error) {
	if client == nil || client.ProviderClient == nil {
		return nil, errors.New("neutron: a client is required")
	}
	if project = strings.TrimSpace(project); project == "" {
		return nil, errors.New("neutron: a project id is required")
	}
	return &Provider{client: client, project: project}, nil
}

// Traits says that a port holds one address of each external network, for each of its fixed addresses.
func (*Provider) Traits() fipalloc.Traits { return fipalloc.Traits{OnePerTarget: true} }

// List follows pages, and filters again itself: Neutron's filters ignore case,
// accents and trailing spaces, and a cloud may ignore one altogether.
func (p *Provider) List(ctx context.Context, filter fipalloc.Filter) ([]fipalloc.IP, error) {
	opts := floatingips.ListOpts{ProjectID: p.project, PortID: normalizeID(filter.Target)}
	opts.Description, _ = fipalloc.Mark{Owner: filter.Owner, Key: filter.Key}.Encode() // Without one, list them all.
	if filter.Address.IsValid() {
		opts.FloatingIP = filter.Address.Unmap().String()
	}

	items, err := openstackutil.List[floatingips.FloatingIP](ctx, floatingips.List(p.client, opts), "floatingips")
	if err != nil {
		return nil, p.classify(err)
	}
	var ips []fipalloc.IP
	seen := map[string]bool{} // If a page's marker has been deleted, the list starts over.
	for _, item := range items {
		if seen[item.ID] || !p.owns(&item) {
			continue
		}
		seen[item.ID] = true
		if ip, err := convert(&item); err != nil {
			return nil, err
		} else if filter.Matches(ip) {
			ips = append(ips, ip)
		}
	}
	return ips, nil
}

// CheckList fails if the project's quota counts addresses, and a list shows none. That is how
// Neutron answers where its policy denies get_floatingip.
func (p *Provider) CheckList(ctx context.Context) (err error) {
	used := 0
	// Twice, since others may be creating and deleting addresses between the two requests.
	for range 2 {
		var page struct{ FloatingIPs []struct{ ID string } }
		query := url.Values{"project_id": {p.project}, "fields": {"id"}}
		if used, err = p.used(ctx); used == 0 && err == nil {
			return nil
		}
		if _, err := p.client.Get(ctx, p.client.ServiceURL("floatingips")+"?"+query.Encode(), &page, nil); err != nil { //nolint:bodyclose // gophercloud does.
			return p.classify(err)
		}
		if len(page.FloatingIPs) > 0 {
			return nil
		}
	}
	return cmp.Or(err, fmt.Errorf("%w: the project's quota counts %d floating IPs, but none is listed; Neutron's policy get_floatingip must let the project see them", fipalloc.ErrForbidden, used))
}

// used fails only for a reason that will pass. A cloud that never shows its quota must still be usable.
func (p *Provider) used(ctx context.Context) (int, error) {
	result := quotas.GetDetail(ctx, p.client, url.PathEscape(p.project))
	if code, _ := openstackutil.Reply(result.Err); code == http.StatusTooManyRequests || code >= http.StatusBadGateway || errors.As(result.Err, new(*url.Error)) {
		return 0, fmt.Errorf("read the quota: %w", p.classify(result.Err))
	}
	if quota, _ := result.Extract(); quota != nil {
		return quota.FloatingIP.Used, nil
	}
	return 0, nil
}

// Get implements [fipalloc.Provider].
func (p *Provider) Get(ctx context.Context, id string) (fipalloc.IP, error) {
	id, err := openstackutil.ID(id)
	if err != nil {
		return fipalloc.IP{}, err
	}
	item, err := floatingips.Get(ctx, p.client, id).Extract()
	if err != nil {
		return fipalloc.IP{}, p.classify(err)
	}
	ip, err := convert(item)
	if err == nil && !p.owns(item) {
		return fipalloc.IP{}, fmt.Errorf("%w: it belongs to another project", fipalloc.ErrNotFound)
	}
	return ip, err
}

// Create never resends its request, whatever RetryFunc the client has.
func (p *Provider) Create(ctx context.Context, req fipalloc.CreateRequest) (fipalloc.IP, error) {
	mark, err := fipalloc.Mark{Owner: req.Owner, Key: req.Key}.Encode()
	switch {
	case err != nil:
		return fipalloc.IP{}, err
	case req.IPv6:
		return fipalloc.IP{}, errclass.Terminal(errors.New("there are no IPv6 floating IPs in Neutron"))
	case normalizeID(req.Pool) == "":
		return fipalloc.IP{}, errclass.Terminal(errors.New("an external network's id is required as Spec.Pool"))
	}
	item, err := floatingips.Create(ctx, openstackutil.Once(p.client), floatingips.CreateOpts{
		Description: mark, FloatingNetworkID: normalizeID(req.Pool), PortID: normalizeID(req.Target), ProjectID: p.project,
		FixedIP: textOf(req.FixedAddress),
	}).Extract()
	if err != nil {
		return fipalloc.IP{}, p.classify(err)
	}
	return convert(item)
}

// Attach does not wait for the address's status, which only an L3 agent sets.
func (p *Provider) Attach(ctx context.Context, id, target string) error {
	return p.AttachFixed(ctx, id, target, netip.Addr{})
}

// AttachFixed is Attach for one of the port's fixed addresses.
func (p *Provider) AttachFixed(ctx context.Context, id, target string, fixed netip.Addr) error {
	id, idErr := openstackutil.ID(id)
	target, targetErr := openstackutil.ID(target) // An empty one would detach.
	if err := cmp.Or(idErr, targetErr); err != nil {
		return err
	}
	return p.classify(floatingips.Update(ctx, p.client, id, floatingips.UpdateOpts{PortID: &target, FixedIP: textOf(fixed)}).Err)
}

// Detach leaves an address allocated, and on no port.
func (p *Provider) Detach(ctx context.Context, id string) error {
	id, err := openstackutil.ID(id)
	if err != nil {
		return err
	}
	return p.classify(floatingips.Update(ctx, p.client, id, floatingips.UpdateOpts{PortID: new(string)}).Err)
}

func textOf(addr netip.Addr) string {
	if !addr.IsValid() {
		return ""
	}
	return addr.String()
}

// Delete implements [fipalloc.Provider].
func (p *Provider) Delete(ctx context.Context, ip fipalloc.IP) error {
	id, err := openstackutil.ID(ip.ID)
	if err != nil {
		return err
	}
	return p.classify(floatingips.Delete(ctx, p.client, id).ExtractErr())
}

func (p *Provider) owns(item *floatingips.FloatingIP) bool {
	return cmp.Or(item.ProjectID, item.TenantID) == p.project
}

func convert(item *floatingips.FloatingIP) (fipalloc.IP, error) {
	addr, err := netip.ParseAddr(item.FloatingIP)
	if err != nil || item.ID == "" {
		return fipalloc.IP{}, fmt.Errorf("the reply has a floating IP with the id %.100q and the address %.100q", item.ID, item.FloatingIP)
	}
	mark, _ := fipalloc.ParseMark(item.Description)
	fixed, _ := netip.ParseAddr(item.FixedIP) // One that is not attached has none.
	return fipalloc.IP{
		FixedAddress: fixed, ID: item.ID, Owner: mark.Owner, Key: mark.Key, Target: item.PortID,
		Prefix: netip.PrefixFrom(addr, addr.BitLen()), Pool: item.FloatingNetworkID, Created: item.CreatedAt,
	}, nil
}

func normalizeID(id string) string { return strings.ToLower(strings.TrimSpace(id)) }
