package hetzner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/internal/errclass"
)

// Create needs a pool, a target or both. If the address comes to exist but cannot
// be assigned, it returns the error and leaves the address for Ensure to find.
func (p *Provider) Create(ctx context.Context, req fipalloc.CreateRequest) (fipalloc.IP, error) {
	opts, err := createOpts(req)
	if err != nil {
		return fipalloc.IP{}, err
	}
	created, err := sendOnce(ctx, p, func(ctx context.Context) (hcloud.FloatingIPCreateResult, *hcloud.Response, error) {
		return p.client.FloatingIP.Create(ctx, opts)
	})
	switch {
	case hcloud.IsError(err, hcloud.ErrorCodeUniquenessError):
		return fipalloc.IP{}, fmt.Errorf("another floating IP is named %s: %w", *opts.Name, err)
	case ambiguous(err) && opts.Server != nil:
		return fipalloc.IP{}, p.explainByServer(ctx, opts.Server.ID, nil, err)
	case unanswered(err) && opts.Server != nil:
		_ = p.awaitRunning(ctx, hcloud.ActionResourceTypeServer, opts.Server.ID) // A failure may be another address's.
		return fipalloc.IP{}, err
	case err != nil:
		return fipalloc.IP{}, err
	}
	if created.Action != nil {
		if err := p.await(ctx, created.Action); err != nil {
			return fipalloc.IP{}, err
		}
		created.FloatingIP.Server = cmp.Or(opts.Server, created.FloatingIP.Server)
	}
	return convert(created.FloatingIP)
}

func createOpts(req fipalloc.CreateRequest) (opts hcloud.FloatingIPCreateOpts, err error) {
	name, labels, err := encodeMark(fipalloc.Mark{Owner: req.Owner, Key: req.Key})
	if err != nil {
		return opts, err
	}
	opts = hcloud.FloatingIPCreateOpts{Type: hcloud.FloatingIPTypeIPv4, Name: &name, Labels: labels}
	if req.IPv6 {
		opts.Type = hcloud.FloatingIPTypeIPv6
	}
	if pool := strings.ToLower(strings.TrimSpace(req.Pool)); pool != "" {
		// Hetzner would take an id, but Ensure would not recognise the result as from that pool.
		if strings.Trim(pool, "0123456789") == "" {
			return opts, invalidf("Spec.Pool (%.100q) must be the name of a location, such as fsn1, and not its id", pool)
		}
		opts.HomeLocation = &hcloud.Location{Name: pool}
	}
	if strings.TrimSpace(req.Target) != "" {
		opts.Server = &hcloud.Server{}
		opts.Server.ID, err = parseID("server", req.Target)
	} else if opts.HomeLocation == nil {
		err = invalidf("Hetzner needs Spec.Pool, the name of a location, or Spec.Target, the id of a server")
	}
	return opts, err
}

// Attach moves an address in one request, so it is never without a server. It
// waits about three seconds for another action's lock.
func (p *Provider) Attach(ctx context.Context, id, target string) error {
	ipID, idErr := parseID("floating IP", id)
	serverID, targetErr := parseID("server", target)
	if err := cmp.Or(idErr, targetErr); err != nil {
		return err
	}
	action, err := send(ctx, p, func(ctx context.Context) (*hcloud.Action, *hcloud.Response, error) {
		return p.client.FloatingIP.Assign(ctx, &hcloud.FloatingIP{ID: ipID}, &hcloud.Server{ID: serverID})
	})
	if err == nil {
		return p.await(ctx, action)
	}
	//mutant:false An assign whose reply was lost is awaited too.
	if unanswered(err) {
		return cmp.Or(p.awaitRunning(ctx, hcloud.ActionResourceTypeFloatingIP, ipID), err)
	}
	if !ambiguous(err) {
		return err
	}
	item, readErr := p.read(ctx, ipID)
	switch {
	case errors.Is(readErr, fipalloc.ErrNotFound):
		return readErr
	case readErr != nil:
		return err
	case item.Server != nil && item.Server.ID == serverID:
		return nil
	default:
		return p.explainByServer(ctx, serverID, item.HomeLocation, err)
	}
}

// CheckWrite returns an error that matches [fipalloc.ErrForbidden] if the token may only read.
// Hetzner has no call that tells, so this sends an assign for the address 0, which cannot
// exist. Any other refusal is taken to mean that the token may write.
func (p *Provider) CheckWrite(ctx context.Context) error {
	_, err := sendOnce(ctx, p, func(ctx context.Context) (struct{}, *hcloud.Response, error) {
		req, err := p.client.NewRequest(ctx, http.MethodPost, "/floating_ips/0/actions/assign", strings.NewReader(`{"server":0}`))
		if err != nil {
			return struct{}{}, nil, err
		}
		resp, err := p.client.Do(req, nil)
		return struct{}{}, resp, err
	})
	if errors.Is(err, fipalloc.ErrRefused) && !errors.Is(err, fipalloc.ErrForbidden) {
		return nil
	}
	return err
}

// unanswered reports whether the request that failed with err may have begun an action.
func unanswered(err error) bool {
	_, heldBack := errclass.RetryAfter(err)
	return err != nil && !heldBack && !errors.Is(err, fipalloc.ErrRefused)
}

// awaitRunning waits for a resource's actions, if they can be listed. The allocator judges an
// unanswered change by a read, and an address may name its server before the action has succeeded.
func (p *Provider) awaitRunning(ctx context.Context, kind hcloud.ActionResourceType, id int64) error {
	ctx, cancel := context.WithTimeout(ctx, p.cfg.ActionTimeout)
	defer cancel()
	actions, _ := p.runningActions(ctx)
	var failures []error
	for _, action := range actions {
		if slices.ContainsFunc(action.Resources, func(r *hcloud.ActionResource) bool { return r.Type == kind && r.ID == id }) {
			failures = append(failures, p.await(ctx, action))
		}
	}
	return errors.Join(failures...)
}

// ambiguous reports whether err is a refusal whose cause only a read can tell.
func ambiguous(err error) bool {
	return errors.Is(err, fipalloc.ErrRefused) && hcloud.IsError(err,
		hcloud.ErrorCodeNotFound, hcloud.ErrorCodeInvalidInput, hcloud.ErrorCodeServiceError, codeAlreadyAssigned)
}

// explainByServer makes a refusal more exact, if the server is the cause.
func (p *Provider) explainByServer(ctx context.Context, id int64, home *hcloud.Location, refusal error) error {
	server, err := send(ctx, p, func(ctx context.Context) (*hcloud.Server, *hcloud.Response, error) {
		return p.client.Server.GetByID(ctx, id)
	})
	switch {
	case err != nil:
	case server == nil:
		return fmt.Errorf("%w: the project has no server with the id %d", fipalloc.ErrTargetNotFound, id)
	case home != nil && server.Location != nil && home.NetworkZone != server.Location.NetworkZone:
		return fmt.Errorf("%w: the address is in the zone %.50q and the server in %.50q: %w",
			fipalloc.ErrNoRoute, home.NetworkZone, server.Location.NetworkZone, refusal)
	}
	return refusal
}

// Delete unassigns the address first, as Hetzner demands. A protected address is
// refused before that, and so stays in service. So is one whose mark has changed.
func (p *Provider) Delete(ctx context.Context, ip fipalloc.IP) error {
	id, err := parseID("floating IP", ip.ID)
	if err != nil {
		return err
	}
	item, err := p.read(ctx, id)
	switch {
	case err != nil:
		return err
	case item.Protection.Delete:
		return refusef(fipalloc.ErrRefused, "floating IP %d is protected against deletion, and was left as it is", id)
	case ip.Owner != "" && decodeMark(item.Labels) != fipalloc.Mark{Owner: ip.Owner, Key: ip.Key}:
		return refusef(fipalloc.ErrRefused, "floating IP %d no longer bears the mark, and was left as it is", id)
	case item.Server != nil:
		if err := p.unassign(ctx, item); err != nil {
			return fmt.Errorf("unassign: %w", err)
		}
	}
	_, err = send(ctx, p, func(ctx context.Context) (struct{}, *hcloud.Response, error) {
		resp, err := p.client.FloatingIP.Delete(ctx, item)
		return struct{}{}, resp, err
	})
	if hcloud.IsError(err, hcloud.ErrorCodeNotFound) {
		return fipalloc.ErrNotFound
	}
	return err
}

func (p *Provider) unassign(ctx context.Context, item *hcloud.FloatingIP) error {
	action, err := send(ctx, p, func(ctx context.Context) (*hcloud.Action, *hcloud.Response, error) {
		return p.client.FloatingIP.Unassign(ctx, item)
	})
	if err == nil {
		return p.await(ctx, action)
	}
	if ambiguous(err) { // As when someone else has just unassigned it, or deleted it.
		if now, readErr := p.read(ctx, item.ID); readErr != nil || now.Server == nil {
			return readErr
		}
	}
	return err
}
