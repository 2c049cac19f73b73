package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/internal/testing/apptest/faults"
	"github.com/keelson/keelson/internal/testing/process"
)

// A ledger compares the Services with the endpoints that are declared. No key may
// settle on a second address, and no Service that is wanted may be deleted.
type ledger struct {
	*world
	live [][]endpoint // the ports of each key
	keys int          // ever made

	mu        sync.Mutex
	wanted    map[cache.ObjectName]bool
	services  map[cache.ObjectName]*corev1.Service
	addresses map[string]string // by key
}

func (l *ledger) see(s *corev1.Service, deleted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	name, key := cache.MetaObjectToName(s), sharingKey(s)
	if l.services[name] = s; deleted {
		if delete(l.services, name); l.wanted[name] {
			l.Errorf("%s was deleted", name)
		}
	} else if settled(s) {
		if before := l.addresses[key]; before != "" && before != address(s) {
			l.Errorf("%s settled on %s, and its key had %s", name, address(s), before)
		}
		l.addresses[key] = address(s)
	}
}

func (l *ledger) want(e endpoint, wanted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	name := cache.NewObjectName(e.lease.Namespace(), e.serviceName())
	if l.wanted[name] = true; !wanted {
		delete(l.wanted, name)
	}
}

// change adds a port to a key, migrates the key, or replaces it. No name comes back.
func (l *ledger) change(random *rand.Rand) {
	ports := &l.live[random.IntN(len(l.live))]
	switch action := random.IntN(4); {
	case action == 0 || len(*ports) == 0:
		for _, e := range *ports {
			l.want(e, false)
			l.withdraw(e)
		}
		l.keys++
		*ports = []endpoint{web(l.lease(), fmt.Sprint("e", l.keys), 80)}
	case action == 1:
		e := (*ports)[len(*ports)-1]
		e.port++
		*ports = append(*ports, e)
	default:
		to := l.lease()
		for i, e := range *ports {
			l.want(e, false)
			(*ports)[i].lease = to
		}
	}
	for _, e := range *ports {
		l.want(e, true)
		l.declare(e)
	}
}

func (l *ledger) pending() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	for name := range l.wanted {
		if s := l.services[name]; s == nil || address(s) == "" || len(s.Annotations) != 1 {
			return fmt.Sprintf("%s has not settled: %v", name, s)
		}
	}
	for name := range l.services {
		if !l.wanted[name] {
			return fmt.Sprint(name, " is left over")
		}
	}
	return ""
}

func TestKillsAndOutagesChangeNoAddress(t *testing.T) {
	w := newIdleWorld(t, manifestAccount)
	// Were addresses used again, one that was lost could come back by chance.
	unused := 0
	w.metalLB.offer = func() []string { unused++; return []string{fmt.Sprintf("198.18.%d.%d", unused/250, unused%250)} }
	w.metalLB.run(t, w.Client)
	l := &ledger{
		world: w, live: make([][]endpoint, 4),
		wanted: map[cache.ObjectName]bool{}, services: map[cache.ObjectName]*corev1.Service{}, addresses: map[string]string{},
	}
	faults.Observe(t, w.Client.CoreV1().Services("").Watch, l.see)

	faults.Run(t, faults.Application{
		Account: w.account, Namespace: "akash-services", Lease: "ip-operator",
		Start: func(env []string, args ...string) *process.TestProcess {
			cmd := w.prepare().cmd
			cmd.Args = append(cmd.Args, "--max-deletions=0") // Leases end here in quick succession, and keep their namespaces.
			cmd.Args, cmd.Env = slices.Concat(cmd.Args, args, []string{"--retry-delay=200ms", "--listen=127.0.0.1:0", "--metrics-address="}), append(cmd.Env, env...)
			return process.StartForTest(t, cmd)
		},
		Outage: func(*rand.Rand) func() {
			w.metalLB.paused.Store(true)
			w.metalLB.dnsDown.Store(true)
			w.setPool()
			return func() {
				w.setPool(poolCIDR)
				w.metalLB.dnsDown.Store(false)
				w.metalLB.paused.Store(false)
			}
		},
		Change: l.change, Pending: l.pending,
	})
}
