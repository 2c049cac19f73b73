package main

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/examples/internal/caches"
)

// annotationAllowDeletion, set to "true" by a person, lets a Service pass the brake.
const annotationAllowDeletion = "keelson/allow-deletion"

const (
	releaseCommand = "kubectl annotate service -A -l " + labelTarget + "=" + targetMetalLB + " " + annotationAllowDeletion + "=true"

	brakeWindow  = time.Minute
	brakeDelay   = 2 * time.Second // without a new orphan before a deletion, in case that is the first of many
	manyServices = 10              // for one lease
	brakeRecheck = 30 * time.Second
	censusTTL    = 100 * time.Millisecond
)

// A brake keeps the Services, and so the addresses, when the ProviderLeasedIPs of many leases
// vanish together. That is seldom meant: a provider that tears a lease down deletes its
// namespace first.
//
// An orphan is a Service of ours that nothing asks for or replaces, in a namespace that is not
// known to be terminating. Only orphans are braked. If too many leases have them at once, they
// are held until they are wanted again or released. Fewer are deleted at a limited rate.
type brake struct {
	provider  string
	namespace string // of the ProviderLeasedIPs
	limit     int
	log       *slog.Logger

	mu      sync.Mutex
	noticed map[types.UID]time.Time // when each orphan first came up for deletion
	latest  time.Time               // the last of those times
	ending  map[string]bool         // by namespace
	spent   map[string]time.Time    // the namespaces whose orphans were let pass, and when
	held    map[types.UID]bool      // they stay held when others are wanted again, as during a restore

	announced bool // that the brake has engaged
	lastHeld  time.Time
	counted   time.Time
	orphans   []*corev1.Service
}

func newBrake(provider, namespace string, limit int, log *slog.Logger) *brake {
	return &brake{
		provider: provider, namespace: namespace, limit: limit, log: log,
		noticed: map[types.UID]time.Time{}, ending: map[string]bool{}, spent: map[string]time.Time{}, held: map[types.UID]bool{},
	}
}

// A heldError is no failure: the deletion has to wait.
type heldError struct{ recheck time.Duration }

func (heldError) Error() string { return "the brake on mass deletion holds it" }

func (b *brake) isOrphan(v view, s *corev1.Service) bool {
	if named := v.claim(cache.NewObjectName(b.namespace, claimName(s))); named != nil && named.err != nil {
		return false // It is never deleted, so it must not count against those that should be.
	}
	return s.DeletionTimestamp == nil && s.Annotations[annotationAllowDeletion] != "true" && !v.wanted(s) && ownedBy(b.provider, s) &&
		!slices.ContainsFunc(v.claimsBy(byKey, sharingKey(s)), func(c *claim) bool { return listensAs(s, c) })
}

// admit returns nil if s, which nothing asks for, may be deleted now.
func (b *brake) admit(ctx context.Context, r *reconciler, s *corev1.Service) error {
	if b == nil || !b.isOrphan(r.view, s) {
		return nil
	}
	ending, now := r.cluster.ending(ctx, s.Namespace), r.now()
	b.mu.Lock()
	if _, known := b.noticed[s.UID]; !known {
		if b.noticed[s.UID] = now; !ending {
			b.latest = now
		}
	}
	if ending {
		b.ending[s.Namespace] = true
	}
	wait, engaged := b.wait(r.view, s, now)
	held := len(b.held)
	b.mu.Unlock()

	if engaged {
		b.log.ErrorContext(ctx, "the ProviderLeasedIPs of many leases have gone, so their Services are kept: restore those objects, or release the brake",
			"services", held, "release", releaseCommand)
	}
	if wait > 0 {
		return heldError{wait}
	}
	return nil
}

// wait is called with the lock held. It also reports whether the brake has just engaged.
func (b *brake) wait(v view, s *corev1.Service, now time.Time) (wait time.Duration, engaged bool) {
	if b.ending[s.Namespace] {
		return 0, false
	}
	if left := brakeDelay - now.Sub(b.noticed[s.UID]); left > 0 {
		return left, false
	}
	b.count(v, now)
	//mutant:false The brake holds the Services of many leases.
	if b.held[s.UID] {
		engaged, b.announced = !b.announced, true
		return brakeRecheck, engaged
	}
	if left := min(brakeDelay-now.Sub(b.latest), brakeRecheck-now.Sub(b.noticed[s.UID])); left > 0 {
		return left, false
	}
	maps.DeleteFunc(b.spent, func(_ string, at time.Time) bool { return now.Sub(at) >= brakeWindow })
	if _, begun := b.spent[s.Namespace]; !begun && len(b.spent) >= b.limit {
		return brakeWindow - now.Sub(slices.MinFunc(slices.Collect(maps.Values(b.spent)), time.Time.Compare)), false
	}
	b.spent[s.Namespace] = now
	return 0, false
}

// count finds the orphans, forgets what is known of other Services, and holds them if there
// are too many. Many keys ask at once, so it looks only now and then.
func (b *brake) count(v view, now time.Time) {
	if now.Sub(b.counted) < censusTTL {
		return
	}
	uids, namespaces, ours := map[types.UID]bool{}, map[string]bool{}, map[string]bool{}
	b.counted, b.orphans = now, nil
	for _, s := range caches.All[*corev1.Service](v.services) {
		if !managed(s) || !ownedBy(b.provider, s) {
			continue
		}
		if ours[s.Namespace] = true; b.isOrphan(v, s) {
			if uids[s.UID], namespaces[s.Namespace] = true, true; !b.ending[s.Namespace] {
				b.orphans = append(b.orphans, s)
			}
		}
	}
	maps.DeleteFunc(b.noticed, func(uid types.UID, _ time.Time) bool { return !uids[uid] })
	maps.DeleteFunc(b.held, func(uid types.UID, _ bool) bool { return !uids[uid] })
	maps.DeleteFunc(b.ending, func(namespace string, _ bool) bool { return !namespaces[namespace] })
	b.announced = b.announced && len(b.held) > 0
	if b.tooMany(len(ours)) || b.growing(now) {
		for _, s := range b.orphans {
			if !b.held[s.UID] {
				b.held[s.UID], b.lastHeld = true, now
			}
		}
	}
}

// growing reports whether new orphans are likely to be the rest of those that were just held.
func (b *brake) growing(now time.Time) bool {
	return len(b.held) > 0 && now.Sub(b.lastHeld) < brakeRecheck
}

// tooMany counts the leases whose orphans are not held yet, so that one lease which ends
// beside those still loses its Service. Fewer than the limit can be too many, if they are most
// of all leases.
func (b *brake) tooMany(all int) bool {
	leases, services := map[string]bool{}, 0
	for _, s := range b.orphans {
		if !b.held[s.UID] {
			leases[s.Namespace], services = true, services+1
		}
	}
	return len(leases) > b.limit || 2*len(leases) > all && (len(leases) > 1 || services > manyServices)
}

// holding names the orphans that are past their delay, and have not been let pass.
func (b *brake) holding(v view) (names []string) {
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.noticed) == 0 {
		return nil
	}
	now := time.Now()
	b.count(v, now)
	for _, s := range b.orphans {
		_, passed := b.spent[s.Namespace]
		if at, known := b.noticed[s.UID]; b.held[s.UID] || known && !passed && now.Sub(at) > 2*brakeDelay {
			names = append(names, cache.MetaObjectToName(s).String())
		}
	}
	slices.Sort(names)
	return names
}
