package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/requeue"
)

// allKeys is the key that stands for all others, for changes to nodes and speakers.
var allKeys netip.Prefix

// A floater reconciles floating IPs, each under the key of its prefix.
type floater struct {
	*app
	view  *view
	queue *requeue.Queue[netip.Prefix]

	mu     sync.Mutex
	states map[netip.Prefix]addressState
}

// An addressState is what one reconcile of an address leaves for the next.
type addressState struct {
	followed  announcement
	server    string    // where our latest attach left it
	attached  time.Time // and when
	unsure    bool      // it may be elsewhere by now, or about to be
	failed    attachFailure
	lastEvent string // the latest Event, which is not repeated
}

func (f *floater) resync(ctx context.Context) ([]netip.Prefix, error) {
	if err := f.cloud.sync(ctx); err != nil {
		return nil, err
	}
	// Forget an address that no Service holds, once the list is newer than our last attach.
	age, _ := f.cloud.ips.age()
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.states, func(key netip.Prefix, n addressState) bool {
		return time.Since(n.attached) > age && len(f.view.holders(key)) == 0
	})
	return nil, nil
}

func (f *floater) reconcile(ctx context.Context, key netip.Prefix) (requeue.Result, error) {
	if key == allKeys {
		for _, key := range f.view.keys() {
			f.queue.Add(key)
		}
		return requeue.Result{}, nil
	}
	f.mu.Lock()
	r := &round{floater: f, key: key, addressState: f.states[key]}
	f.mu.Unlock()

	r.holders = f.view.holders(key)
	after, err := r.run(ctx)

	f.mu.Lock()
	defer f.mu.Unlock()
	f.states[key] = r.addressState
	return requeue.Result{After: after}, err
}

// A round is one reconcile of one address.
type round struct {
	*floater
	addressState
	key        netip.Prefix
	holders    []*service
	serverless sets.Set[string] // the nodes that this round has passed over
}

// run returns when to look again, if time alone can change the outcome.
func (r *round) run(ctx context.Context) (time.Duration, error) {
	if len(r.holders) == 0 {
		r.followed, r.lastEvent, r.unsure = announcement{}, "", true
		return 0, nil
	}
	ip, err := r.cloud.ips.find(ctx, r.key)
	if err != nil {
		return 0, err
	}
	if !ip.found {
		if r.emit(corev1.EventTypeWarning, "NoFloatingIP", "", "The Hetzner project has no floating IP %s, or --floating-label-selector leaves it out", r) {
			r.cmd.Log.WarnContext(ctx, "a Service's address is not a floating IP", "fip", r.String(), "service", r.holders[0].id())
		}
		return ip.retry, nil
	}

	p := r.place(ctx)
	if r.followed = p.followed; p.node == "" {
		r.unsure = true // Its server may be deleted, and come back under the same name.
		if r.emit(corev1.EventTypeWarning, "NoCandidate", "", "No node can serve %s, so it stays where it is", r) {
			r.cmd.Log.InfoContext(ctx, "no node can serve an address, so it stays", "fip", r.String(), "service", r.holders[0].id())
		}
		return 0, nil
	}
	if err := r.attach(ctx, ip, p); errors.Is(err, errSuperseded) {
		r.cmd.Log.InfoContext(ctx, "dropped a move that is no longer wanted", "fip", r.String(), "node", p.node)
		return minBackoff, nil
	} else if err != nil {
		if ctx.Err() == nil {
			r.emit(corev1.EventTypeWarning, "AttachFailed", p.node, "Could not attach %s to %s, and will retry: %v", r, p.node, err)
		}
		return 0, fmt.Errorf("node %s, for the Service %s: %w", p.node, r.holders[0].id(), err)
	}
	return p.expires, nil
}

// place passes over nodes that are no cloud server of the project, which Kubernetes does not
// always show. If that leaves none, it returns the first, whose attach then says what is wrong.
func (r *round) place(ctx context.Context) placement {
	first := r.view.place(r.holders, r.followed, time.Now())
	p, recheck := first, time.Duration(0)
	for p.node != "" {
		server, err := r.findServer(ctx, p.node)
		// If the list fails, the last one that worked decides. Without any, the attach meets the same error.
		if server.found || err != nil && server.listed.IsZero() {
			p.expires = min(cmp.Or(p.expires, recheck), cmp.Or(recheck, p.expires))
			return p
		}
		r.serverless, recheck = r.serverless.Clone().Insert(p.node), min(cmp.Or(recheck, server.retry), server.retry)
		p = r.view.without(r.serverless).place(r.holders, r.followed, time.Now())
		p.why += ", passing over " + strings.Join(sets.List(r.serverless), ", ") + ": the project has no server of that name"
	}
	r.serverless = nil
	return first
}

func (r *round) attach(ctx context.Context, ip finding[fipalloc.IP], p placement) error {
	server, err := r.serverOf(ctx, p.node)
	if err != nil {
		return err
	}
	id, current := ip.value.ID, ip.value.Target
	if r.attached.After(ip.listed) {
		current = r.server
	}
	r.unsure = r.unsure || r.cloud.busySince(id, r.attached)
	switch {
	case r.dryRun:
		if move := server + " " + p.node; current != server && r.lastEvent != move {
			r.lastEvent = move
			fmt.Fprintf(r.cmd.Stdout, "would attach %s to %s (server %s), %s\n", r, p.node, server, p.why)
		}
		return nil
	case current == server && !r.unsure:
		r.failed = attachFailure{}
		if r.lastEvent != "Attached "+p.node {
			r.lastEvent = "" // It has recovered, so the next failure gets an Event again.
		}
		return nil
	}

	if err = r.move(ctx, id, server, p.node); err == nil {
		r.lastEvent = ""
		r.emit(corev1.EventTypeNormal, "Attached", p.node, "Attached %s to %s, %s", r, p.node, p.why)
	}
	return err
}

// findServer goes by a node's providerID. That cannot be changed, so for a server that was
// created again it goes by the name.
func (r *round) findServer(ctx context.Context, nodeName string) (finding[string], error) {
	if n := r.view.node(nodeName); n != nil && n.server != "" {
		if _, gone := r.cloud.gone.Load(n.server); !gone {
			return finding[string]{value: n.server, found: true}, nil
		}
	}
	return r.cloud.servers.find(ctx, nodeName)
}

func (r *round) serverOf(ctx context.Context, nodeName string) (string, error) {
	server, err := r.findServer(ctx, nodeName)
	if err == nil && !server.found {
		err = errors.New("the Hetzner project has no server of that name")
	}
	return server.value, err
}

// emit puts an Event on each holder, unless the last had this reason and node. It
// reports whether the Event was new.
func (r *round) emit(kind, reason, nodeName, format string, args ...any) bool {
	lastEvent := reason + " " + nodeName
	if r.lastEvent == lastEvent {
		return false
	}
	if r.lastEvent = lastEvent; !r.dryRun {
		for _, s := range r.holders {
			ref := &corev1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: s.Namespace, Name: s.Name, UID: s.UID}
			r.events.Eventf(ref, kind, reason, "%.1000s", fmt.Sprintf(format, args...))
		}
	}
	return true
}

// String is the address as Hetzner writes it.
func (r *round) String() string {
	if r.key.IsSingleIP() {
		return r.key.Addr().String()
	}
	return r.key.String()
}
