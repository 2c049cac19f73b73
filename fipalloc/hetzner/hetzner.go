// Package hetzner adapts Hetzner Cloud to package fipalloc.
//
// A pool is the name of a location, such as "fsn1", and a target the id of a
// server. An IPv6 floating IP is a whole /64. The mark is stored in labels, and
// also decides the address's name, which Hetzner keeps unique. Whoever edits those
// labels disowns the address.
//
// Every change waits for its action. One that fails, or is still running after
// Config.ActionTimeout, is an error that matches [fipalloc.ErrRefused]; the second
// kind may yet take effect, and [Provider.BusyIDs] tells when it has ended. An error
// that Hetzner sent also works with [hcloud.IsError]. None holds text of the token.
package hetzner

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"

	"github.com/keelson/keelson/fipalloc"
)

// A Provider implements [fipalloc.Provider] for one project. It is safe for
// concurrent use. Its calls share one budget of requests, so make only one.
type Provider struct {
	cfg       Config
	client    *hcloud.Client
	transport *http.Transport
	budget    *budget
	pages     sync.Map // how many the latest list of each type had
}

// New checks cfg and returns a provider. It makes no request.
func New(cfg Config) (*Provider, error) {
	if err := cfg.complete(); err != nil {
		return nil, fmt.Errorf("hetzner: %w", err)
	}
	p := &Provider{cfg: cfg, budget: newBudget(cfg.RequestsPerHour), transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute, TLSHandshakeTimeout: cfg.RequestTimeout,
		MaxIdleConnsPerHost: 8, Protocols: new(http.Protocols),
	}}
	p.transport.Protocols.SetHTTP1(true) // With HTTP/2, a request that times out leaves its dead connection in use.
	var transport http.RoundTripper = p.transport
	if cfg.WrapTransport != nil {
		transport = cfg.WrapTransport(transport)
	}
	p.client = hcloud.NewClient(
		hcloud.WithToken(cfg.Token), hcloud.WithEndpoint(cfg.Endpoint), hcloud.WithApplication("keelson", ""),
		hcloud.WithRetryOpts(hcloud.RetryOpts{MaxRetries: 0}), // It would resend writes that timed out.
		hcloud.WithHTTPClient(&http.Client{
			Transport:     boundedReplies{transport},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}),
	)
	return p, nil
}

// Traits says that a key's second address is refused, because it has the same name.
func (*Provider) Traits() fipalloc.Traits { return fipalloc.Traits{UniqueKeys: true} }

// List takes one request for each 50 addresses. Hetzner can select by owner and
// key, so only a filter without an Owner reads them all.
func (p *Provider) List(ctx context.Context, filter fipalloc.Filter) ([]fipalloc.IP, error) {
	selector := p.cfg.LabelSelector
	if filter.Owner != "" {
		selector = selectOwned(filter.Owner, filter.Key)
	}
	items, err := listAll(ctx, p, func(ctx context.Context, page hcloud.ListOpts) ([]*hcloud.FloatingIP, *hcloud.Response, error) {
		page.LabelSelector = selector
		return p.client.FloatingIP.List(ctx, hcloud.FloatingIPListOpts{ListOpts: page, Sort: []string{"id:asc"}})
	})
	if err != nil {
		return nil, err
	}
	var ips []fipalloc.IP
	seen := map[int64]bool{} // Pages are offsets, and can overlap.
	for _, item := range items {
		ip, err := convert(item)
		if err != nil {
			return nil, err
		}
		if filter.Matches(ip) && !seen[item.ID] {
			ips, seen[item.ID] = append(ips, ip), true
		}
	}
	return ips, nil
}

// Get implements [fipalloc.Provider].
func (p *Provider) Get(ctx context.Context, id string) (fipalloc.IP, error) {
	n, err := parseID("floating IP", id)
	if err != nil {
		return fipalloc.IP{}, err
	}
	item, err := p.read(ctx, n)
	if err != nil {
		return fipalloc.IP{}, err
	}
	return convert(item)
}

// ServerIDs returns the id of each of the project's servers, by its name.
func (p *Provider) ServerIDs(ctx context.Context) (map[string]string, error) {
	servers, err := listAll(ctx, p, func(ctx context.Context, page hcloud.ListOpts) ([]*hcloud.Server, *hcloud.Response, error) {
		return p.client.Server.List(ctx, hcloud.ServerListOpts{ListOpts: page, Sort: []string{"id:asc"}})
	})
	if err != nil {
		return nil, fmt.Errorf("list servers: %w", err)
	}
	ids := make(map[string]string, len(servers))
	for _, server := range servers {
		ids[server.Name] = formatID(server.ID)
	}
	return ids, nil
}

// BusyIDs returns the sorted ids of the addresses that have an action running,
// whoever started it. The Target of such an address may be about to change.
func (p *Provider) BusyIDs(ctx context.Context) ([]string, error) {
	actions, err := p.runningActions(ctx)
	if err != nil {
		return nil, fmt.Errorf("list running actions: %w", err)
	}
	var ids []string
	for _, action := range actions {
		for _, resource := range action.Resources {
			if resource.Type == hcloud.ActionResourceTypeFloatingIP {
				ids = append(ids, formatID(resource.ID))
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

func (p *Provider) runningActions(ctx context.Context) ([]*hcloud.Action, error) {
	return listAll(ctx, p, func(ctx context.Context, page hcloud.ListOpts) ([]*hcloud.Action, *hcloud.Response, error) {
		return p.client.FloatingIP.Action.List(ctx, hcloud.ActionListOpts{ListOpts: page, Status: []hcloud.ActionStatus{hcloud.ActionStatusRunning}})
	})
}

func (p *Provider) read(ctx context.Context, id int64) (*hcloud.FloatingIP, error) {
	item, err := send(ctx, p, func(ctx context.Context) (*hcloud.FloatingIP, *hcloud.Response, error) {
		return p.client.FloatingIP.GetByID(ctx, id)
	})
	switch {
	case err != nil:
		return nil, err
	case item == nil:
		return nil, fipalloc.ErrNotFound
	case item.ID != id:
		return nil, errors.New("the reply from Hetzner is not the floating IP that was asked for")
	}
	return item, nil
}

func convert(item *hcloud.FloatingIP) (fipalloc.IP, error) {
	addr, ok := netip.AddrFromSlice(item.IP)
	if !ok || item.ID <= 0 {
		return fipalloc.IP{}, fmt.Errorf("the reply from Hetzner has a floating IP with the id %d and the address %v", item.ID, item.IP)
	}
	addr = addr.Unmap()
	bits := addr.BitLen()
	if item.Network != nil {
		bits, _ = item.Network.Mask.Size()
	}
	mark := decodeMark(item.Labels)
	ip := fipalloc.IP{ID: formatID(item.ID), Owner: mark.Owner, Key: mark.Key, Prefix: netip.PrefixFrom(addr, bits).Masked(), Created: item.Created}
	if item.Server != nil {
		ip.Target = formatID(item.Server.ID)
	}
	if item.HomeLocation != nil {
		ip.Pool = item.HomeLocation.Name
	}
	return ip, nil
}

func formatID(id int64) string { return strconv.FormatInt(id, 10) }

// parseID takes only Hetzner's own spelling, since ids are compared as text.
func parseID(kind, text string) (int64, error) {
	text = strings.TrimSpace(text)
	id, err := strconv.ParseInt(text, 10, 64)
	if err != nil || id <= 0 || formatID(id) != text {
		return 0, invalidf("%.100q is not the id of a Hetzner %s, which is a positive number", text, kind)
	}
	return id, nil
}
