// Package reapertest is a provider's cluster in memory, for tests and the tour.
package reapertest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	"github.com/keelson/keelson/examples/internal/akash"
	"github.com/keelson/keelson/examples/internal/reaper"
)

// Objects returns one object of each kind, as a provider creates them for a lease.
func Objects(id akash.LeaseID) []reaper.Object {
	name := id.Namespace()
	return []reaper.Object{
		{Kind: reaper.Manifest, Name: name, Labels: id.Labels(), Spec: id},
		{Kind: reaper.Host, Name: name[:8] + ".example.com", Labels: id.Labels(), Spec: id},
		{Kind: reaper.LeasedIP, Name: fmt.Sprintf("%s-ip-%s-tcp-80", id.Owner, name[:8]), Labels: id.Labels(), Spec: id},
		{Kind: reaper.Namespace, Name: name, Labels: id.Labels()},
	}
}

// A Cluster is a [reaper.Cluster] that honours preconditions. The zero value is empty.
type Cluster struct {
	// Intercept, if set, stands between each Delete and its effect, which is land.
	Intercept func(o reaper.Object, land func() error) error

	mu       sync.Mutex
	objects  map[string]reaper.Object
	revision int
}

// Put creates objects, or updates those of the same kind and name.
func (c *Cluster) Put(objects ...reaper.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.objects == nil {
		c.objects = map[string]reaper.Object{}
	}
	for _, o := range objects {
		c.revision++
		o.ResourceVersion, o.UID = strconv.Itoa(c.revision), "uid-"+strconv.Itoa(c.revision)
		if old, ok := c.objects[o.String()]; ok {
			o.UID = old.UID
		}
		c.objects[o.String()] = o
	}
}

// Get returns the object of that kind and name as it is now.
func (c *Cluster) Get(o reaper.Object) (reaper.Object, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	o, ok := c.objects[o.String()]
	return o, ok
}

// Drop deletes the object of that kind and name, as someone else might.
func (c *Cluster) Drop(o reaper.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.objects, o.String())
}

// All returns every object, in a fixed order.
func (c *Cluster) All() (all []reaper.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(c.objects)) {
		all = append(all, c.objects[key])
	}
	return all
}

// List implements [reaper.Cluster], for a reader who may not list pods.
func (c *Cluster) List(context.Context) (reaper.Inventory, error) {
	return reaper.Inventory{Objects: c.All()}, nil
}

// Delete implements [reaper.Cluster].
func (c *Cluster) Delete(_ context.Context, o reaper.Object) error {
	land := func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		switch current, ok := c.objects[o.String()]; {
		case !ok:
			return reaper.ErrGone
		case current.UID != o.UID || current.ResourceVersion != o.ResourceVersion:
			return reaper.ErrChanged
		}
		delete(c.objects, o.String())
		return nil
	}
	if c.Intercept != nil {
		return c.Intercept(o, land)
	}
	return land()
}

// Removed implements [reaper.Cluster].
func (c *Cluster) Removed(_ context.Context, o reaper.Object) (bool, error) {
	current, ok := c.Get(o)
	return !ok || current.UID != o.UID || !current.Deleting.IsZero(), nil
}
