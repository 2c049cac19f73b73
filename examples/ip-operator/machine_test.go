package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"pgregory.net/rapid"
)

// A machine is a cluster whose two caches lag, whose writes fail or land unseen,
// and whose MetalLB takes Services in any order. Keys run only when an event or
// a retry queues them: there is no resync to hide a missed one.
type machine struct {
	t *rapid.T
	*reconciler
	endpoints map[string]endpoint
	live      map[string]*claim
	stored    map[string]*corev1.Service
	clock     int
	lag       [2][]func() // the events that each cache has yet to see
	queued    map[string]bool
	faulty    bool
	time      time.Time
	told      map[string]string // the addresses that the provider could have seen
}

func newMachine(t *rapid.T) *machine {
	m := &machine{
		t: t, endpoints: map[string]endpoint{}, live: map[string]*claim{}, stored: map[string]*corev1.Service{},
		queued: map[string]bool{}, told: map[string]string{},
	}
	m.reconciler = &reconciler{now: func() time.Time { return m.time }, cluster: m, provider: provider, pool: defaultPool, namespace: "lease", view: view{
		claims: cache.NewIndexer(cache.MetaNamespaceKeyFunc, claimIndexes), services: cache.NewIndexer(cache.MetaNamespaceKeyFunc, serviceIndexes),
	}}
	return m
}

func (m *machine) next() string { m.clock++; return fmt.Sprint(m.clock) }

// change stores after, or deletes if it is nil, and returns the event.
func change[T any](m *machine, truth map[string]*T, name string, after *T, indexer cache.Indexer, keys func(*T) []string) func() {
	before := truth[name]
	if truth[name] = after; after == nil {
		delete(truth, name)
	}
	return func() {
		if after == nil {
			_ = indexer.Delete(before)
		} else {
			_ = indexer.Update(after)
		}
		for _, version := range []*T{before, after} {
			if version != nil {
				for _, key := range keys(version) {
					m.queued[key] = true
				}
			}
		}
	}
}

func (m *machine) declare(e endpoint) {
	c := parseClaim(e.object())
	c.ResourceVersion, m.endpoints[c.Name] = m.next(), e
	m.lag[0] = append(m.lag[0], change(m, m.live, c.Name, c, m.claims, m.keysOfClaim))
}

func (m *machine) store(name string, s *corev1.Service) {
	if s != nil {
		s.ResourceVersion = m.next()
	}
	m.lag[1] = append(m.lag[1], change(m, m.stored, name, s, m.services, m.keysOfService))
}

// write takes time. It may fail, and may then have landed all the same.
func (m *machine) write(s, after *corev1.Service) (string, error) {
	name, fault := cache.MetaObjectToName(s).String(), 0
	if m.faulty {
		fault = rapid.SampledFrom([]int{0, 0, 0, 1, 2}).Draw(m.t, "fault")
		m.take(3, m.background)
	}
	if old := m.stored[name]; old == nil && s.ResourceVersion != "" || old != nil && old.ResourceVersion != s.ResourceVersion {
		return "", errStale
	}
	if fault != 1 {
		m.store(name, after)
	}
	if fault != 0 {
		return "", errors.New("timeout")
	}
	return versionOf(after), nil
}

func (m *machine) create(_ context.Context, s *corev1.Service) (string, error) {
	created := s.DeepCopy()
	created.UID = types.UID(m.next())
	return m.write(s, created)
}

func (m *machine) update(_ context.Context, s *corev1.Service) (string, error) {
	return m.write(s, s.DeepCopy())
}

func (m *machine) version(_ context.Context, name cache.ObjectName) (string, error) {
	return versionOf(m.stored[name.String()]), nil
}

func (m *machine) remove(_ context.Context, s *corev1.Service, cached *claim) error {
	if live := m.live[claimName(s)]; live != nil && live != cached {
		return errStale
	} else if live != nil && live.service == cache.MetaObjectToName(s) {
		m.t.Fatalf("it deletes %s, which is wanted", s.Name)
	}
	_, err := m.write(s, nil)
	return err
}

func (*machine) record(context.Context, *claim, string, string, string) {}

// background returns what the caches and MetalLB could do next.
func (m *machine) background() (steps []func()) {
	for i := range m.lag {
		if len(m.lag[i]) > 0 {
			steps = append(steps, func() { m.lag[i][0](); m.lag[i] = m.lag[i][1:] })
		}
	}
	all := slices.Collect(maps.Values(m.stored))
	for _, name := range slices.Sorted(maps.Keys(m.stored)) {
		if ip := allocate(m.stored[name], all, wholePool); ip != address(m.stored[name]) {
			steps = append(steps, func() {
				s := m.stored[name].DeepCopy()
				assign(s, ip)
				m.store(name, s)
			})
		}
	}
	return steps
}

// steps returns all that could happen next.
func (m *machine) steps() []func() {
	steps := m.background()
	for _, key := range slices.Sorted(maps.Keys(m.queued)) {
		steps = append(steps, func() {
			delete(m.queued, key)
			if result, err := m.reconcile(context.Background(), key); err != nil || result.After > 0 {
				m.queued[key] = true
			}
		})
	}
	return steps
}

func (m *machine) wander(n int) {
	m.faulty = true
	m.take(n, m.steps)
}

// take takes up to n of the steps that are possible.
func (m *machine) take(n int, possible func() []func()) {
	for range rapid.IntRange(0, n).Draw(m.t, "steps") {
		if steps := possible(); len(steps) > 0 {
			steps[rapid.IntRange(0, len(steps)-1).Draw(m.t, "step")]()
			m.checkPromises()
		}
	}
}

func (m *machine) checkPromises() {
	for _, s := range m.stored {
		id := string(s.UID) + sharingKey(s)
		if told := m.told[id]; told != "" && told != address(s) {
			m.t.Fatalf("%s was reported at %s, and now has %q", s.Name, told, address(s))
		} else if settled(s) {
			m.told[id] = address(s)
		}
	}
}

// settle returns each key's address, once nothing more happens.
func (m *machine) settle() map[string]string {
	m.faulty = false
	for n := 0; len(m.steps()) > 0; n++ {
		if n > 5000 {
			m.t.Fatalf("it never settles: %v are queued", m.queued)
		}
		m.steps()[0]()
		m.checkPromises()
	}
	if len(m.stored) != len(m.live) {
		m.t.Fatalf("%d Services for %d claims", len(m.stored), len(m.live))
	}
	keyAddresses := map[string]string{}
	for name, c := range m.live {
		s, want := m.stored[c.service.String()], m.endpoints[name].original()
		if s == nil || !equality.Semantic.DeepEqual(s.Spec, want.Spec) || !maps.Equal(s.Annotations, want.Annotations) || !maps.Equal(s.Labels, want.Labels) {
			m.t.Fatalf("%s has the Service %v", name, s)
		}
		if keyAddress := keyAddresses[c.key]; address(s) == "" || keyAddress != "" && keyAddress != address(s) {
			m.t.Fatalf("%s has %q, and its key has %q", name, address(s), keyAddress)
		}
		keyAddresses[c.key] = address(s)
	}
	return keyAddresses
}

var anyEndpoint = rapid.Custom(func(t *rapid.T) endpoint {
	name := rapid.SampledFrom([]string{"a", "b"}).Draw(t, "name")
	return endpoint{
		leaseNumber(rapid.Uint64Range(1, 3).Draw(t, "lease")), name, name,
		rapid.Int32Range(80, 81).Draw(t, "port"), rapid.SampledFrom([]string{"TCP", "UDP"}).Draw(t, "protocol"),
	}
})

func TestAnyHistoryEndsWithOneAddressPerKey(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newMachine(t)
		pick := func(t *rapid.T, names []string) string {
			if len(names) == 0 {
				return ""
			}
			return rapid.SampledFrom(names).Draw(t, "name")
		}
		t.Repeat(map[string]func(*rapid.T){
			"declare": func(t *rapid.T) { m.declare(anyEndpoint.Draw(t, "endpoint")) },
			"withdraw": func(t *rapid.T) {
				if name := pick(t, slices.Sorted(maps.Keys(m.live))); name != "" {
					m.lag[0] = append(m.lag[0], change(m, m.live, name, nil, m.claims, m.keysOfClaim))
				}
			},
			"delete a Service": func(t *rapid.T) {
				if name := pick(t, slices.Sorted(maps.Keys(m.stored))); name != "" {
					m.store(name, nil)
				}
			},
			"": func(*rapid.T) { m.wander(8) },
		})
		m.settle()
	})
}

func TestAnyMigrationKeepsEveryAddress(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newMachine(t)
		endpoints := rapid.SliceOfN(anyEndpoint, 1, 6).Draw(t, "endpoints")
		for _, e := range endpoints {
			m.declare(e)
		}
		m.settle()
		// Away from the lowest addresses, where a Service would land by chance.
		for _, name := range slices.Sorted(maps.Keys(m.stored)) {
			s := m.stored[name].DeepCopy()
			assign(s, "192.0.2.1"+address(s)[len("192.0.2."):])
			m.store(name, s)
		}
		clear(m.told)
		before := m.settle()

		for _, e := range rapid.SliceOfN(rapid.SampledFrom(endpoints), 1, 8).Draw(t, "moved") {
			e.lease = leaseNumber(rapid.Uint64Range(1, 3).Draw(t, "to"))
			m.declare(e)
			m.wander(12)
		}
		if after := m.settle(); !maps.Equal(before, after) {
			t.Fatalf("the addresses were %v, and are %v", before, after)
		}
	})
}

func (*machine) ending(context.Context, string) bool { return false }
