package main

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson/keelson/internal/testing/apptest"
)

// objectsRead counts what one reconcile of each key reads, where nothing needs a write.
func objectsRead(t *testing.T, keys, ports int, joining bool) (read int) {
	r := &reconciler{now: time.Now, provider: provider, pool: defaultPool, namespace: "lease", view: view{
		claims:   apptest.CountingIndexer{Indexer: cache.NewIndexer(cache.MetaNamespaceKeyFunc, claimIndexes), Read: &read},
		services: apptest.CountingIndexer{Indexer: cache.NewIndexer(cache.MetaNamespaceKeyFunc, serviceIndexes), Read: &read},
	}}
	var last []*corev1.Service
	for i := range keys {
		var s *corev1.Service
		for port := range int32(ports) {
			e, ip := web(leaseNumber(uint64(i+1)), fmt.Sprint("e", i), port+1), fmt.Sprintf("198.18.%d.%d", i/250, i%250)
			if s = e.original(); joining && port%2 == 1 {
				s.Annotations[annotationJoining], s.Annotations[annotationPin] = ip, ip
			} else {
				assign(s, ip)
			}
			must(t, r.claims.Add(parseClaim(e.object())))
			must(t, r.services.Add(s))
		}
		last = append(last, s)
	}
	for _, s := range last {
		result, err := r.reconcile(t.Context(), r.keysOfService(s)[0])
		if err != nil || result.After != 0 {
			t.Fatalf("%v, %v", result, err)
		}
	}
	return read
}

func TestReconcilesReadInProportionToTheirWork(t *testing.T) {
	for name, read := range map[string]func(n int) int{
		"addresses":                     func(n int) int { return objectsRead(t, n, 2, false) },
		"ports on an address":           func(n int) int { return objectsRead(t, 1, n, false) },
		"ports, half of them still due": func(n int) int { return objectsRead(t, 1, n, true) },
	} {
		if small, large := read(30), read(300); large > 10*small {
			t.Errorf("%s: it read %d objects for 30, and %d for 300", name, small, large)
		}
	}
}
