package main

import (
	"context"
	"fmt"
	"net/netip"
	"testing"

	"github.com/keelson/keelson/internal/testing/fakehcloud"
	"github.com/keelson/keelson/requeue/requeuetest"
)

// The addresses follow their pods to one node, and then to another. So an assign that arrives late undoes a later one.
func TestItConvergesWhereverItIsInterrupted(t *testing.T) {
	addresses := []string{"203.0.113.1", "203.0.113.2"}
	for variant, quirks := range fakehcloud.Variants {
		cfg := requeuetest.Config{Synctest: true, Setup: func(t testing.TB, wrap requeuetest.Wrapper) requeuetest.World {
			project, wanted := fakehcloud.New(quirks), nodeA
			project.AddServer(nodeA, "fsn1")
			project.AddServer(nodeB, "fsn1")
			ids := []int64{project.AddIP(addresses[0], nil), project.AddIP(addresses[1], nil)}
			keys := []netip.Prefix{keyOf(netip.MustParseAddr(addresses[0])), keyOf(netip.MustParseAddr(addresses[1]))}
			allOn := func(node string) bool { return project.Holder(ids[0]) == node && project.Holder(ids[1]) == node }
			var f *floater
			return requeuetest.World{
				StartTerm: func(context.Context) error {
					f = newFloater(t, wrap(project), 3600, "")
					return nil
				},
				Reconcile: func(ctx context.Context) error {
					if allOn(nodeA) {
						wanted = nodeB
					}
					f.view = viewOf(serviceOn("a", addresses[0], true), serviceOn("b", addresses[1], true), podOn("a", wanted, true), podOn("b", wanted, true))
					if _, err := f.resync(ctx); err != nil {
						return err
					}
					return requeuetest.ForKeys(f.reconcile, keys...)(ctx)
				},
				Check: func(context.Context) error {
					if !allOn(nodeB) {
						return fmt.Errorf("the addresses are on %q and %q", project.Holder(ids[0]), project.Holder(ids[1]))
					}
					return nil
				},
			}
		}}
		t.Run(variant, func(t *testing.T) {
			requeuetest.Sweep(t, cfg)
			requeuetest.Explore(t, cfg)
		})
	}
}
