package octavia

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/keylock"
	"github.com/keelson/keelson/internal/openstackutil"
	"github.com/keelson/keelson/internal/termcheck"
	"github.com/keelson/keelson/lbwait"
)

// OwnerConfig configures an [Owner]. Name and Project are required.
type OwnerConfig struct {
	// Name is this installation's, as in [fipalloc.Config]. Nothing else in the project may
	// use it: an owner deletes whatever bears its name.
	Name string

	// Project is the id of the project. The owner sees only that one, even as an admin.
	Project string

	// CallTimeout limits each list and each create. The default is 30s.
	CallTimeout time.Duration
}

// lateCreate is how long a create that got no answer may still take effect, as far as an Owner
// waits for that. One that comes later is a duplicate.
const lateCreate = 10 * time.Second

// An Owner keeps exactly one load balancer for each of its keys, even after a lost reply or a
// crash. It stores nothing but a [fipalloc.Mark], as the load balancer's description.
//
// Its methods never wait for a load balancer. They are safe for concurrent use.
type Owner struct {
	provider *Provider
	waiter   *lbwait.Waiter
	cfg      OwnerConfig
	locks    keylock.Set

	mu         sync.Mutex
	unanswered map[string]time.Time // by key, when a create ended without an answer
	unlisted   sync.Map             // by key, the id of one that was created and has not been listed
}

// NewOwner checks cfg and returns an owner, whose deletions take their turns in waiter. It makes
// no request.
func NewOwner(provider *Provider, waiter *lbwait.Waiter, cfg OwnerConfig) (*Owner, error) {
	cfg.Project, cfg.CallTimeout = strings.TrimSpace(cfg.Project), cmp.Or(cfg.CallTimeout, 30*time.Second)
	switch _, err := (fipalloc.Mark{Owner: cfg.Name, Key: "k"}).Encode(); {
	case provider == nil || waiter == nil:
		return nil, errors.New("octavia: an owner needs a provider and a waiter")
	case err != nil:
		return nil, fmt.Errorf("octavia: OwnerConfig.Name: %w", err)
	case cfg.Project == "":
		return nil, errors.New("octavia: OwnerConfig.Project is required")
	case cfg.CallTimeout < time.Millisecond:
		return nil, fmt.Errorf("octavia: OwnerConfig.CallTimeout (%v) must be at least 1ms", cfg.CallTimeout)
	}
	return &Owner{provider: provider, waiter: waiter, cfg: cfg, unanswered: map[string]time.Time{}}, nil
}

type loadBalancer = loadbalancers.LoadBalancer

func deleting(lb loadBalancer) bool { return stateOf(lb.ProvisioningStatus) == lbwait.StateDeleting }

// List returns the key's load balancers. The one to keep is first: the oldest that is not being
// deleted. The others are duplicates.
func (o *Owner) List(ctx context.Context, key string) ([]loadbalancers.LoadBalancer, error) {
	mark, err := fipalloc.Mark{Owner: o.cfg.Name, Key: key}.Encode()
	if err != nil {
		return nil, err
	}
	lbs, err := o.list(ctx, mark)
	if len(lbs) > 0 {
		o.unlisted.Delete(key)
	} else if err == nil {
		return o.readUnlisted(ctx, key)
	}
	rank := map[bool]int{true: 1}
	slices.SortFunc(lbs, func(x, y loadBalancer) int {
		return cmp.Or(rank[deleting(x)]-rank[deleting(y)], x.CreatedAt.Compare(y.CreatedAt), cmp.Compare(x.ID, y.ID))
	})
	return lbs, err
}

// readUnlisted keeps a list that is behind, or hides a load balancer, from causing another create.
func (o *Owner) readUnlisted(ctx context.Context, key string) ([]loadBalancer, error) {
	stored, _ := o.unlisted.Load(key)
	id, ok := stored.(string)
	if !ok {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, o.cfg.CallTimeout)
	defer cancel()
	switch lb, err := loadbalancers.Get(ctx, o.provider.client, id).Extract(); {
	case gone(err), lb != nil && stateOf(lb.ProvisioningStatus) == lbwait.StateGone:
		o.unlisted.Delete(key)
		return nil, nil
	case err != nil || lb == nil:
		return nil, fmt.Errorf("the load balancer %s was created, is not listed, and cannot be read: %w", id, cmp.Or(o.provider.explain(err), errors.New("the reply is empty")))
	default:
		return []loadBalancer{*lb}, nil
	}
}

// Keys returns the keys that have a load balancer, sorted. Give them to a queue's ExtraResync:
// that is how the load balancer of a deleted object gets released.
func (o *Owner) Keys(ctx context.Context) (keys []string, err error) {
	lbs, err := o.list(ctx, "")
	for _, lb := range lbs {
		if mark, ok := fipalloc.ParseMark(lb.Description); ok && mark.Owner == o.cfg.Name {
			keys = append(keys, mark.Key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys), err
}

// list filters again itself: Octavia's filters ignore letter case, and it drops them from the
// link to the next page.
func (o *Owner) list(ctx context.Context, mark string) ([]loadBalancer, error) {
	ctx, cancel := context.WithTimeout(ctx, o.cfg.CallTimeout)
	defer cancel()
	pager := loadbalancers.List(o.provider.client, loadbalancers.ListOpts{Description: mark, ProjectID: o.cfg.Project})
	lbs, err := openstackutil.List[loadBalancer](ctx, pager, "loadbalancers")
	if err != nil {
		return nil, fmt.Errorf("list load balancers: %w", o.provider.explain(err))
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(lbs, func(lb loadBalancer) (drop bool) {
		drop = seen[lb.ID] || lb.ProjectID != o.cfg.Project || mark != "" && lb.Description != mark || stateOf(lb.ProvisioningStatus) == lbwait.StateGone
		seen[lb.ID] = true
		return drop
	}), nil
}

// Ensure returns the key's load balancer, in whatever state it is. If there is none, it creates
// one from opts, with the mark as its Description and the owner's project.
//
// It also returns any duplicates. One may be carrying traffic, so give them to [Owner.Delete] once
// the first serves. The error matches [lbwait.ErrPending] while the key's last load balancer is
// being deleted, and for 10s after a create that may yet take effect.
func (o *Owner) Ensure(ctx context.Context, key string, opts loadbalancers.CreateOpts) (lb loadbalancers.LoadBalancer, duplicates []loadbalancers.LoadBalancer, err error) {
	unlock, err := o.locks.Lock(ctx, key)
	if err != nil {
		return lb, nil, err
	}
	defer unlock()
	lbs, err := o.List(ctx, key)
	//mutant:true A retry adopts the key's load balancer, and creates no other.
	if len(lbs) == 0 {
		if err == nil {
			lbs, err = o.create(ctx, key, opts)
		}
	}
	switch {
	case err != nil:
		return lb, nil, err
	case deleting(lbs[0]): // It may hold the address that a new one needs.
		return lb, nil, pendingf(time.Second, "the load balancer %s is being deleted", lbs[0].ID)
	}
	return lbs[0], lbs[1:], nil
}

func pendingf(after time.Duration, format string, args ...any) error {
	return errclass.Retry(fmt.Errorf("%w: %s", lbwait.ErrPending, fmt.Sprintf(format, args...)), after)
}

func (o *Owner) create(ctx context.Context, key string, opts loadbalancers.CreateOpts) ([]loadBalancer, error) {
	if err := cmp.Or(termcheck.Err(ctx), o.checkAnswered(key)); err != nil {
		return nil, err
	}
	opts.ProjectID = o.cfg.Project
	opts.Description, _ = fipalloc.Mark{Owner: o.cfg.Name, Key: key}.Encode() // List has checked it.
	limited, cancel := context.WithTimeout(ctx, o.cfg.CallTimeout)
	created, createErr := loadbalancers.Create(limited, openstackutil.Once(o.provider.client), opts).Extract()
	if cancel(); createErr == nil && created != nil {
		if id, err := openstackutil.ID(created.ID); err == nil {
			o.unlisted.Store(key, id)
		}
	}

	lbs, err := o.List(ctx, key) // Even a create that failed may have happened.
	if len(lbs) > 0 {
		return lbs, nil
	}
	if code, _ := openstackutil.Reply(createErr); code == 0 || code >= http.StatusInternalServerError && code != http.StatusNotImplemented {
		o.mu.Lock()
		o.unanswered[key] = time.Now()
		o.mu.Unlock()
	}
	return nil, fmt.Errorf("create the load balancer: %w", cmp.Or(o.provider.explain(createErr), err, errors.New("it is not listed")))
}

// checkAnswered fails while an earlier create for the key may still take effect.
func (o *Owner) checkAnswered(key string) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.unanswered, func(_ string, at time.Time) bool { return time.Since(at) >= lateCreate })
	if at, ok := o.unanswered[key]; ok {
		return pendingf(lateCreate-time.Since(at), "a create that got no answer may yet take effect")
	}
	return nil
}

// Delete takes a step towards deleting load balancers with all their children, as
// [lbwait.Waiter.TryDelete] does. It returns nil once all are gone. It refuses one that does not
// bear the owner's mark.
func (o *Owner) Delete(ctx context.Context, lbs ...loadbalancers.LoadBalancer) error {
	var pending, failures []error
	for _, lb := range lbs {
		if mark, _ := fipalloc.ParseMark(lb.Description); mark.Owner != o.cfg.Name {
			failures = append(failures, errclass.Terminal(fmt.Errorf("the load balancer %.100q is not this owner's", lb.ID)))
			continue
		}
		err := o.waiter.TryDelete(ctx, lb.ID, func(ctx context.Context) error {
			return o.provider.explain(loadbalancers.Delete(ctx, o.provider.client, lb.ID, loadbalancers.DeleteOpts{Cascade: true}).ExtractErr())
		})
		if errors.Is(err, lbwait.ErrPending) {
			pending = append(pending, err)
		} else {
			failures = append(failures, err)
		}
	}
	return cmp.Or(errors.Join(failures...), errors.Join(pending...)) // A failure must not pass for pending.
}

// Release is [Owner.Delete] for all of the key's load balancers. It returns nil once a list shows
// none, and until then an error that matches [lbwait.ErrPending], unless something has failed.
func (o *Owner) Release(ctx context.Context, key string) error {
	unlock, err := o.locks.Lock(ctx, key)
	if err != nil {
		return err
	}
	defer unlock()
	lbs, err := o.List(ctx, key)
	if err != nil || len(lbs) == 0 {
		return cmp.Or(err, o.checkAnswered(key))
	}
	return cmp.Or(o.Delete(ctx, lbs...), pendingf(time.Second, "a list has yet to show that none is left"))
}
