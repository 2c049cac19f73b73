package main

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud/schema"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"

	"github.com/keelson/keelson/examples/internal/cli"
	"github.com/keelson/keelson/examples/internal/operator"
	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/internal/testing/fakehcloud"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/requeue"
)

// The floater's queue and cloud run on simulated time, over caches that the test fills.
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
			interval, timeout := time.Minute, 10*time.Second
			o := &options{syncInterval: &interval, timeout: &timeout, token: fakehcloud.Token, endpoint: "http://127.0.0.1/v1", requestsPerHour: test.perHour}
			o.floating.text = test.selector
			c, err := newCloudThrough(o, func(http.RoundTripper) http.RoundTripper { return lastCheck{project} }, fipalloc.Hooks{}, testenv.Quiet, func(err error) { t.Error(err) })
			if err != nil {
				t.Fatal(err)
			}
			f := &floater{
				app:  &app{options: o, cloud: c, cmd: &cli.Command{Log: testenv.Quiet}, events: &operator.Recorder{EventRecorder: &record.FakeRecorder{}}},
				view: viewOf(objects...), states: map[netip.Prefix]addressState{},
			}
			if f.queue, err = requeue.New(requeue.Config[netip.Prefix]{
				Reconcile: f.reconcile, Resync: f.resync, ResyncPeriod: interval, Workers: workers, MinBackoff: minBackoff, MaxBackoff: maxBackoff, Logger: testenv.Quiet,
			}); err != nil {
				t.Fatal(err)
			}
			testenv.Go(t, f.queue.Run)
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
