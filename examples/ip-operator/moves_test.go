package main

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/testing/testenv"
)

func (w *world) expect(e endpoint, ip string) {
	w.Helper()
	testenv.Eventually(w, e.name+" has settled on "+ip, func() bool {
		s := w.service(e)
		return s != nil && address(s) == ip && maps.Equal(s.Annotations, e.original().Annotations)
	})
}

func (m *machine) plant(e endpoint, ip string) {
	s := e.original()
	s.UID = types.UID(m.next())
	assign(s, ip)
	m.declare(e)
	m.store(cache.MetaObjectToName(s).String(), s)
}

// deliver brings both caches up to date.
func (m *machine) deliver() {
	for i := range m.lag {
		for _, event := range m.lag[i] {
			event()
		}
		m.lag[i] = nil
	}
}

func TestAWrongNamespaceThatExistsDeletesNothing(t *testing.T) {
	w := newWorld(t, stockAccount)
	e := web(w.lease(), "a", 80)
	w.declare(e)
	w.plant(e.original(), "192.0.2.7")
	r := w.open("--k8s-manifest-ns=akash-services")
	r.Says("--k8s-manifest-ns is akash-services, but")
	if w.service(e) == nil || r.writes.Load() != 0 {
		t.Errorf("it made %d writes", r.writes.Load())
	}
}

func TestAPinThatNobodyHoldsIsGivenUp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const gone = "198.51.100.7"
		m, a := newMachine(t), web(leaseNumber(1), "a", 80)
		m.plant(a, gone)
		m.plant(web(a.lease, "a", 443), gone)
		pass := func() (waits bool) {
			m.deliver()
			result, err := m.reconcile(t.Context(), a.key())
			if err != nil {
				t.Fatal(err)
			}
			return result.After > 0
		}
		expect := func(ip string) {
			for _, s := range m.stored {
				if s.Annotations[annotationPin] != ip {
					t.Fatalf("%s has %v, want the pin %q", s.Name, s.Annotations, ip)
				}
			}
		}
		for _, name := range rapid.Permutation(slices.Sorted(maps.Keys(m.stored))).Draw(t, "cleared") {
			s := m.stored[name].DeepCopy()
			assign(s, "")
			m.store(name, s)
			pass()
		}
		if m.time = m.time.Add(pinTimeout - 1); !pass() {
			t.Fatal("the key is not due to run again")
		}
		expect(gone)
		m.time = m.time.Add(1)
		pass()
		expect("")
		m.wander(12)
		if ip := m.settle()[a.key()]; ip == gone {
			t.Fatalf("the key is still at %s", ip)
		}
	})
}

func TestAnyChainOrSwapKeepsEveryAddress(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m, before := newMachine(t), map[string]string{}
		names := []string{"a", "b", "c"}
		for i, name := range names {
			e := web(leaseNumber(uint64(i+1)), name, 80)
			before[e.key()] = "192.0.2.1" + string(rune('1'+i))
			m.plant(e, before[e.key()])
		}
		m.settle()
		clear(m.told)
		leases := rapid.Permutation([]uint64{1, 2, 3, 4}).Draw(t, "leases")
		for i, name := range rapid.Permutation(append(names, "new")).Draw(t, "order") {
			m.declare(web(leaseNumber(leases[i]), name, 80))
			m.wander(12)
		}
		after := m.settle()
		if delete(after, tenant+"-ip-new"); !maps.Equal(before, after) {
			t.Fatalf("the addresses were %v, and are %v", before, after)
		}
	})
}

func TestEndpointsThatSwapLeasesKeepTheirAddresses(t *testing.T) {
	w := newWorld(t, stockAccount)
	a, b := web(w.lease(), "a", 80), web(w.lease(), "b", 80)
	w.plant(a.original(), "192.0.2.7")
	w.plant(b.original(), "192.0.2.9")
	a.lease, b.lease = b.lease, a.lease
	w.declare(a, b)
	w.open()
	w.expect(a, "192.0.2.7")
	w.expect(b, "192.0.2.9")
}

func TestAKeyOnTwoAddressesMigratesWithBoth(t *testing.T) {
	w := newWorld(t, stockAccount)
	from, to := w.lease(), w.lease()
	ips := map[int32]string{80: "192.0.2.7", 443: "192.0.2.9"}
	for port, ip := range ips {
		w.declare(web(from, "a", port))
		w.plant(web(from, "a", port).original(), ip)
	}
	w.open()
	for port, ip := range ips {
		w.declare(web(to, "a", port))
		w.expect(web(to, "a", port), ip)
	}
}

func TestAnotherProvidersLeaseIsRefusedAndBlocksNobody(t *testing.T) {
	w := newWorld(t, stockAccount)
	theirs, ours := web(w.lease(), "a", 80), web(w.lease(), "a", 80)
	theirs.lease.Provider = otherProvider
	w.namespace(theirs.lease.Namespace())
	w.declare(theirs)
	r := w.open()
	r.awaitText("/ignored-leases", "the lease is with the provider "+otherProvider)
	if r.awaitReconciles(1); w.service(theirs) != nil {
		t.Fatal("it has a Service")
	}
	r.Stop()
	w.plant(theirs.original(), "192.0.2.7")
	r = w.open()
	w.declare(ours)
	if ip := address(w.await(ours)); ip == "192.0.2.7" || w.service(theirs) == nil {
		t.Errorf("ours has %s, and theirs is %v", ip, w.service(theirs))
	}
	if r.Stop(); strings.Contains(r.Output(), `WARN msg="the barrier closed"`) {
		t.Errorf("a clean stop warns:\n%s", r.Output())
	}
}

func TestOnlyOurOwnPoolAnnotationIsChanged(t *testing.T) {
	for _, tc := range []struct {
		name, flag, set, wantPool, wantPin string
		keyAddresses                       []keyAddress
	}{
		{"theirs, elsewhere", "default", "admins", "admins", "", []keyAddress{{IP: "192.0.2.7"}}},
		{"theirs, not the flag's", "public", "admins", "admins", "", []keyAddress{{}}},
		{"theirs, with the address", "public", "admins", "admins", "192.0.2.7", []keyAddress{{IP: "192.0.2.7", From: "admins"}}},
		{"the flag's", "public", "", "", "192.0.2.7", []keyAddress{{}, {IP: "192.0.2.7"}}},
		{"a lost address's", "default", "", "", "", []keyAddress{{IP: "192.0.2.7", Pool: "old"}, {}}},
	} {
		s := &corev1.Service{}
		if s.Annotations = map[string]string{}; tc.set != "" {
			s.Annotations[annotationPool] = tc.set
		}
		for _, to := range tc.keyAddresses {
			requestAddress(s, to, tc.flag, true)
		}
		if s.Annotations[annotationPool] != tc.wantPool || s.Annotations[annotationPin] != tc.wantPin {
			t.Errorf("%s: %v", tc.name, s.Annotations)
		}
	}
}

func FuzzDisplaced(f *testing.F) {
	for _, seed := range []string{"", "null", "[", `{"a":{"ip":"192.0.2.7","pool":"p"}}`, `{"a":{}}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s := web(leaseNumber(1), "a", 80).original()
		s.Annotations[annotationDisplaced] = text
		if keyAddresses := displaced(s); keyAddresses == nil || slices.ContainsFunc(slices.Collect(maps.Values(keyAddresses)), func(h keyAddress) bool { return h.IP == "" }) {
			t.Errorf("%q gives %#v", text, keyAddresses)
		}
	})
}

// slowCreates lets something happen while a create is on its way.
type slowCreates struct {
	*machine
	meanwhile func()
}

func (c slowCreates) create(ctx context.Context, s *corev1.Service) (string, error) {
	c.meanwhile()
	return c.machine.create(ctx, s)
}

func TestAnAddressThatArrivesDuringAMigrationIsKept(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const ip = "192.0.2.7"
		m, from := newMachine(t), web(leaseNumber(1), "a", 80)
		m.plant(from, "")
		m.declare(web(leaseNumber(2), "a", 80))
		m.deliver()
		m.cluster = slowCreates{m, func() {
			name := cache.MetaObjectToName(from.original()).String()
			s := m.stored[name].DeepCopy()
			assign(s, ip)
			m.store(name, s)
			m.deliver()
		}}
		if _, err := m.reconcile(t.Context(), from.key()); err != nil {
			t.Fatal(err)
		}
		m.cluster = m
		m.wander(12)
		if got := m.settle()[from.key()]; got != ip {
			t.Fatalf("the key is at %s", got)
		}
	})
}

func TestAClaimThatMovesDuringAPassKeepsItsServiceUntilItIsMet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const ip = "192.0.2.7"
		m, from := newMachine(t), web(leaseNumber(1), "a", 80)
		m.plant(from, ip)
		m.declare(web(leaseNumber(1), "a", 81))
		m.deliver()
		m.cluster = slowCreates{m, func() {
			m.declare(web(leaseNumber(2), "a", 80))
			m.deliver()
		}}
		if _, err := m.reconcile(t.Context(), from.key()); err != nil {
			t.Fatal(err)
		}
		if m.stored[cache.MetaObjectToName(from.original()).String()] == nil {
			t.Fatal("the old Service went before its successor was created")
		}
		m.cluster = m
		m.wander(12)
		if got := m.settle()[from.key()]; got != ip {
			t.Fatalf("the key is at %s", got)
		}
	})
}
