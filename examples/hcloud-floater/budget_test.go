package main

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud/schema"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson/keelson/internal/testing/fakehcloud"
)

func TestMovesComeFirstOnASpentBudget(t *testing.T) {
	for _, test := range []struct {
		perHour, addresses int
		selector           string
		within             time.Duration
	}{{300, 20, "", 30 * time.Minute}, {300, 20, "a!=b", 40 * time.Minute}, {3600, 1000, "", 80 * time.Minute}} {
		synctest.Test(t, func(t *testing.T) {
			project := fakehcloud.New(fakehcloud.Variants["lenient"])
			project.LiftLimits()
			var objects []metav1.Object
			for i := range test.addresses {
				address, node := fmt.Sprintf("203.0.%d.%d", i/250, i%250+1), fmt.Sprint("node-", i/10)
				if i%10 == 0 {
					project.AddServer(node, "fsn1")
				}
				project.AddIP(address, nil)
				objects = append(objects, serviceOn(address, address, false), podOn(address, node, true))
			}
			f := simulate(t, project, test.perHour, test.selector, objects...)
			c := f.cloud
			time.Sleep(time.Second)
			_ = c.servers.refresh(t.Context())
			for began := time.Now(); c.ips.refresh(t.Context()) == nil && time.Since(began) == 0; { //nolint:revive // The condition spends the budget.
			}

			f.queue.Add(allKeys)
			began, lastMove, moved := time.Now(), time.Now(), 0
			for moved < test.addresses {
				time.Sleep(10 * time.Second)
				if err := c.check(context.Background()); err != nil {
					t.Fatalf("the barrier would close: %v", err)
				}
				if now := len(slices.DeleteFunc(project.IPs(), func(ip schema.FloatingIP) bool { return ip.Server == nil })); now > moved {
					moved, lastMove = now, time.Now()
				}
				if time.Since(lastMove) >= 2*time.Minute || time.Since(began) > test.within {
					t.Fatalf("%+v: %d had moved after %v, and none for %v", test, moved, time.Since(began), time.Since(lastMove))
				}
			}
			t.Logf("%+v: %v, and %d requests", test, time.Since(began), len(project.Requests("")))
		})
	}
}

func TestAMoveGetsTheLongListThatItsSelectorNeeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		project := twoServers()
		project.LiftLimits()
		ip := project.AddIP(ip10, nil)
		for i := range 600 {
			project.AddIP(fmt.Sprintf("203.1.%d.%d", i/250, i%250+1), nil)
		}
		f := simulate(t, project, 300, "a!=b", serviceOn("web", ip10, false), podOn("web", nodeA, true), podOn("web", nodeB, true))
		f.within(t, time.Hour, func() bool { return project.Holder(ip) == nodeA })
		for began := time.Now(); f.cloud.servers.refresh(t.Context()) == nil && time.Since(began) == 0; { //nolint:revive // The condition spends the budget.
		}
		f.fail(nodeA)
		f.within(t, 5*time.Minute, func() bool { return project.Holder(ip) == nodeB })
	})
}
