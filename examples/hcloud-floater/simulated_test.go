package main

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"

	"github.com/keelson/keelson/examples/internal/cli"
	"github.com/keelson/keelson/examples/internal/operator"
	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/internal/testing/fakehcloud"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/requeue"
)

// simulate runs the floater's queue and cloud in simulated time, over caches that the test fills.
func simulate(t *testing.T, project *fakehcloud.Cloud, perHour int, selector string, objects ...metav1.Object) *floater {
	t.Helper()
	f := newFloater(t, project, perHour, selector, objects...)
	testenv.Go(t, f.queue.Run)
	return f
}

func newFloater(t testing.TB, project http.RoundTripper, perHour int, selector string, objects ...metav1.Object) *floater {
	t.Helper()
	interval, timeout := time.Minute, 10*time.Second
	o := &options{syncInterval: &interval, timeout: &timeout, token: fakehcloud.Token, endpoint: "http://127.0.0.1/v1", requestsPerHour: perHour}
	o.floating.text = selector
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
	return f
}

// within reconciles every address, and fails unless the condition then comes to hold in time.
func (f *floater) within(t *testing.T, limit time.Duration, condition func() bool) {
	t.Helper()
	synctest.Wait()
	f.queue.Add(allKeys)
	if err := testenv.Poll(t.Context(), time.Second, limit, condition); err != nil {
		t.Fatalf("%v after %v", err, limit)
	}
}

func (f *floater) fail(node string) { _ = f.view.pods.Update(podOn("web", node, false)) }

func twoServers() *fakehcloud.Cloud {
	project := fakehcloud.New(fakehcloud.Variants["lenient"])
	project.AddServer(nodeA, "fsn1")
	project.AddServer(nodeB, "fsn1")
	return project
}

func TestAddressesOfARecreatedServerGoNowhereElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		project := fakehcloud.New(fakehcloud.Variants["lenient"])
		other, old := project.AddServer(nodeA, "fsn1"), project.AddServer(nodeC, "fsn1")
		objects := []metav1.Object{
			&node{header: named("", nodeA, 0), allowed: true, up: true, server: fmt.Sprint(other)},
			&node{header: named("", nodeC, 0), allowed: true, up: true, server: fmt.Sprint(old)},
		}
		var ips []int64
		for i := 1; len(ips) < 10; i++ {
			if address := fmt.Sprint("203.0.1.", i); lowest([]string{nodeA, nodeC}, address) == nodeC {
				ips = append(ips, project.AddIP(address, nil))
				objects = append(objects, serviceOn(address, address, false), podOn(address, nodeA, true), podOn(address, nodeC, true))
			}
		}
		project.DeleteServer(old)
		project.AddServer(nodeC, "fsn1")
		var assigns atomic.Int64
		project.Intercept(func(r *http.Request) fakehcloud.Fault {
			if r.Method == http.MethodPost { // Some refusals come only after the new id has been listed.
				time.Sleep(time.Duration(assigns.Add(1)%10) * 90 * time.Millisecond)
			}
			return fakehcloud.Fault{}
		})
		f := simulate(t, project, 3600, "", objects...)
		for _, ip := range ips {
			f.within(t, time.Minute, func() bool { return project.Holder(ip) == nodeC })
		}
		for _, r := range project.Requests("assign") {
			if strings.Contains(r.Body, fmt.Sprint(other)) {
				t.Errorf("it sent %+v", r)
			}
		}
	})
}

func TestDedicatedServerIsPassedOverWhileServersCannotBeListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		project := twoServers()
		ip := project.AddIP(ip10, nil)
		f := simulate(t, project, 3600, "", serviceOn("web", ip10, false), podOn("web", nodeA, true), podOn("web", nodeB, true), podOn("web", nodeC, true))
		f.within(t, time.Minute, func() bool { return project.Holder(ip) == nodeA })
		project.Intercept(func(r *http.Request) fakehcloud.Fault {
			if strings.HasSuffix(r.URL.Path, "/servers") {
				return fakehcloud.Fault{Status: http.StatusServiceUnavailable, Code: "unavailable"}
			}
			return fakehcloud.Fault{}
		})
		time.Sleep(time.Hour)
		f.fail(nodeA)
		f.within(t, time.Minute, func() bool { return project.Holder(ip) == nodeB })
	})
}

func TestOnlyTheProbeCondemnsAToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		project := twoServers()
		ip := project.AddIP(ip10, nil)
		var outage atomic.Bool
		project.Intercept(func(r *http.Request) fakehcloud.Fault {
			switch {
			case strings.Contains(r.URL.Path, fmt.Sprintf("/%d/actions/assign", ip)):
				return fakehcloud.Fault{Status: http.StatusForbidden, Code: "forbidden"}
			case r.Method == http.MethodPost && outage.Swap(false):
				return fakehcloud.Fault{Status: http.StatusServiceUnavailable, Code: "unavailable"}
			}
			return fakehcloud.Fault{}
		})
		f := simulate(t, project, 3600, "", serviceOn("web", ip10, false), podOn("web", nodeA, true))
		f.within(t, time.Minute, func() bool {
			if err := f.cloud.checkToken(t.Context()); err != nil {
				t.Fatal("one address is forbidden: ", err)
			}
			return len(project.Requests(fmt.Sprintf("/%d/actions/assign", ip))) > 2
		})

		project.SetReadOnly(true)
		outage.Store(true)
		f.within(t, 40*time.Second, func() bool { return f.cloud.checkToken(t.Context()) != nil })
	})
}
