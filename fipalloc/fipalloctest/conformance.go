package fipalloctest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/internal/wrapped"
)

// A Suite checks that a Provider behaves as package fipalloc needs, by comparing
// random sequences of calls with a model.
//
// It creates up to four real addresses at a time, under an owner of its own, and
// deletes them again. It changes no other.
type Suite struct {
	Provider fipalloc.Provider
	// Pool is where the addresses come from.
	Pool string
	// Targets are two that exist, and hold no address.
	Targets [2]string
	// MissingTarget is well formed, and does not exist.
	MissingTarget string
	// Sequences limits the number of sequences, for a provider that is slow or
	// costs money. The default is rapid's, which is 100.
	Sequences int
}

// Run runs the suite.
func (s Suite) Run(t *testing.T) {
	t.Helper()
	if s.Provider == nil || slices.Contains(s.Targets[:], "") || s.Targets[0] == s.Targets[1] || s.MissingTarget == "" {
		t.Fatal("fipalloctest: a Suite needs a Provider, two different Targets and a MissingTarget")
	}
	t.Run("every call and every refusal", func(t *testing.T) { s.begin(t).fixedSequence() })
	t.Run("random sequences", func(t *testing.T) {
		left := cmp.Or(s.Sequences, -1)
		rapid.Check(t, func(t *rapid.T) {
			if left == 0 {
				return
			}
			before := left
			left = -1 // If this sequence fails, rapid needs any number more to shrink it.
			c := s.begin(t)
			for range rapid.IntRange(4, 12).Draw(t, "steps") {
				c.step(t)
			}
			c.list(fipalloc.Filter{})
			left = before - 1
		})
	})
}

// Keys that a careless comparison or encoding would confuse.
var awkwardKeys = []string{"key", "KEY", "kéy", "key ", "ns/name", "a:b", "a%3Ab", "a,b=c&d", "\x00\xff🙂", strings.Repeat("k", 200)}

type tester interface {
	Cleanup(func())
	Fatalf(format string, args ...any)
}

// A conformance is one sequence, with the model of what the cloud should hold.
type conformance struct {
	Suite
	t      tester
	ctx    context.Context
	traits fipalloc.Traits
	owner  string
	model  []fipalloc.IP
}

func (s Suite) begin(t tester) *conformance {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	c := &conformance{Suite: s, t: t, ctx: ctx, owner: "conformance-" + rand.Text()[:10]}
	if p, ok := wrapped.Find[fipalloc.Provider, interface{ Traits() fipalloc.Traits }](s.Provider); ok {
		c.traits = p.Traits()
	}
	t.Cleanup(func() {
		defer cancel()
		left, err := s.Provider.List(ctx, fipalloc.Filter{Owner: c.owner})
		for _, ip := range left {
			if ip.Owner == c.owner { // Its List may be the very thing that is broken.
				err = errors.Join(err, s.Provider.Delete(ctx, ip))
			}
		}
		c.expect("cleaning up the addresses of "+c.owner, err, nil)
	})
	return c
}

func (c *conformance) fixedSequence() {
	c.create("key", c.Targets[0])
	c.create("KEY", "")
	c.create("key", "")
	c.create("key ", c.Targets[0])
	c.create("missing", c.MissingTarget)
	c.list(fipalloc.Filter{Key: "key"})
	c.list(fipalloc.Filter{Target: c.Targets[0]})
	c.list(fipalloc.Filter{Address: c.model[1].Prefix.Addr()})
	c.attach(1, c.Targets[0])
	c.attach(0, c.MissingTarget)
	c.attach(0, c.Targets[1])
	c.attach(0, c.Targets[1])
	c.delete(0)
	c.create(awkwardKeys[len(awkwardKeys)-1], "")
	c.list(fipalloc.Filter{})
	if _, err := c.Provider.Create(c.ctx, fipalloc.CreateRequest{Owner: c.owner, Key: strings.Repeat("k", 256), Pool: c.Pool}); err == nil {
		c.t.Fatalf("Create stored a key that is too long for a mark")
	}
}

func (c *conformance) step(t *rapid.T) {
	key := rapid.SampledFrom(awkwardKeys).Draw(t, "key")
	target := rapid.SampledFrom([]string{c.Targets[0], c.Targets[1], c.MissingTarget}).Draw(t, "target")
	actions := map[string]func(){
		"list by key":    func() { c.list(fipalloc.Filter{Key: key}) },
		"list by target": func() { c.list(fipalloc.Filter{Target: target}) },
	}
	if len(c.model) < 4 {
		actions["create"] = func() { c.create(key, "") }
		actions["create attached"] = func() { c.create(key, target) }
	}
	if len(c.model) > 0 {
		i := rapid.IntRange(0, len(c.model)-1).Draw(t, "address")
		actions["attach"] = func() { c.attach(i, target) }
		actions["delete"] = func() { c.delete(i) }
	}
	actions[rapid.SampledFrom(slices.Sorted(maps.Keys(actions))).Draw(t, "action")]()
}

func (c *conformance) expect(call string, got, want error) {
	if !errors.Is(got, want) {
		c.t.Fatalf("%s returned %v, want %v", call, got, want)
	}
}

// refusal returns why the address with this id cannot go to target, if it cannot.
func (c *conformance) refusal(id, target string) error {
	switch {
	case target == c.MissingTarget:
		return fipalloc.ErrTargetNotFound
	case target != "" && c.traits.OnePerTarget &&
		slices.ContainsFunc(c.model, func(ip fipalloc.IP) bool { return ip.Target == target && ip.ID != id }):
		return fipalloc.ErrTargetTaken
	}
	return nil
}

func (c *conformance) create(key, target string) {
	want := c.refusal("", target)
	if c.traits.UniqueKeys && slices.ContainsFunc(c.model, fipalloc.Filter{Key: key}.Matches) {
		want = fipalloc.ErrRefused
	}
	ip, err := c.Provider.Create(c.ctx, fipalloc.CreateRequest{Owner: c.owner, Key: key, Pool: c.Pool, Target: target})
	if c.expect("Create", err, want); err != nil {
		return
	}
	if ip.ID == "" || ip.Owner != c.owner || ip.Key != key || ip.Target != target || !ip.Prefix.Addr().Is4() || ip.Created.IsZero() ||
		slices.ContainsFunc(c.model, func(other fipalloc.IP) bool { return other.ID == ip.ID || other.Prefix == ip.Prefix }) {
		c.t.Fatalf("Create for the key %q and the target %q returned %+v, beside %+v", key, target, ip, c.model)
	}
	c.model = append(c.model, ip)
}

func (c *conformance) attach(i int, target string) {
	ip := &c.model[i]
	err := c.Provider.Attach(c.ctx, ip.ID, target)
	if c.expect("Attach", err, c.refusal(ip.ID, target)); err == nil {
		ip.Target = target
	}
	got, getErr := c.Provider.Get(c.ctx, ip.ID)
	if err == nil {
		ip.FixedAddress = got.FixedAddress // The cloud chooses it.
	}
	if c.expect("Get", getErr, nil); !same(got, *ip) {
		c.t.Fatalf("after Attach, Get returned %+v, want %+v", got, *ip)
	}
}

func (c *conformance) delete(i int) {
	ip := c.model[i]
	c.model = slices.Delete(c.model, i, i+1)
	c.expect("Delete", c.Provider.Delete(c.ctx, ip), nil)
	_, err := c.Provider.Get(c.ctx, ip.ID)
	c.expect("Get of a deleted address", err, fipalloc.ErrNotFound)
	c.expect("Delete of a deleted address", c.Provider.Delete(c.ctx, ip), fipalloc.ErrNotFound)
	c.expect("Attach of a deleted address", c.Provider.Attach(c.ctx, ip.ID, c.Targets[0]), fipalloc.ErrNotFound)
}

func (c *conformance) list(filter fipalloc.Filter) {
	if filter.Target == "" && !filter.Address.IsValid() {
		filter.Owner = c.owner
	}
	got, err := c.Provider.List(c.ctx, filter)
	c.expect("List", err, nil)
	want := slices.DeleteFunc(slices.Clone(c.model), func(ip fipalloc.IP) bool { return !filter.Matches(ip) })
	byID := func(a, b fipalloc.IP) int { return cmp.Compare(a.ID, b.ID) }
	if slices.SortFunc(got, byID); !slices.EqualFunc(got, slices.SortedFunc(slices.Values(want), byID), same) {
		c.t.Fatalf("List(%+v) returned %+v, want %+v", filter, got, want)
	}
}

func same(a, b fipalloc.IP) bool {
	sameTime := a.Created.Equal(b.Created)
	a.Created = b.Created
	return sameTime && a == b
}
