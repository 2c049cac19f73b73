package hetzner_test

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud/schema"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/fipalloctest"
	"github.com/keelson/keelson/fipalloc/hetzner"
	"github.com/keelson/keelson/internal/testing/fakehcloud"
)

// The suite has subtests, which synctest forbids, so this runs on real time.
func TestConformance(t *testing.T) {
	var running sync.WaitGroup
	defer running.Wait()
	for name, quirks := range fakehcloud.Variants {
		for range 4 { // They mostly sleep, so they need not wait for t.Parallel's turns.
			running.Go(func() {
				t.Run(name, func(t *testing.T) {
					cloud := fakehcloud.New(quirks)
					provider, err := hetzner.New(through(cloud, hetzner.Config{RequestsPerHour: 1e6, RequestTimeout: time.Minute, ActionTimeout: time.Minute}))
					if err != nil {
						t.Fatal(err)
					}
					fipalloctest.Suite{
						Provider: provider, Pool: "fsn1", MissingTarget: "7", Sequences: 4,
						Targets: [2]string{text(cloud.AddServer("a", "fsn1")), text(cloud.AddServer("b", "hel1"))},
					}.Run(t)
				})
			})
		}
	}
}

func TestKeysSpanPagesAndIgnoreTheSelector(t *testing.T) {
	inEachVariant(t, func(t *testing.T, p *project) {
		p.restart(hetzner.Config{LabelSelector: "team=web"})
		web := p.AddIP("2001:db8:1:2::/64", map[string]string{"team": "web"})
		var want []string
		for i := range 120 {
			want = append(want, fmt.Sprintf("ns/%03d:%s", i, strings.Repeat("x", i)))
			p.ensure(want[i], "")
		}
		if keys, err := p.ips.Keys(t.Context()); err != nil || !slices.Equal(keys, want) {
			t.Errorf("%d keys, %v", len(keys), err)
		}
		for _, filter := range []fipalloc.Filter{{}, {Address: netip.MustParseAddr("2001:db8:1:2::1")}} {
			if ips, err := p.ips.List(t.Context(), filter); err != nil || len(ips) != 1 || ips[0].ID != text(web) {
				t.Errorf("%+v listed %d addresses, %v", filter, len(ips), err)
			}
		}
	})
}

func TestIPv6IsAWholeRange(t *testing.T) {
	inEachVariant(t, func(t *testing.T, p *project) {
		ip, err := p.ips.Ensure(t.Context(), "k", fipalloc.Spec{Target: p.b, IPv6: true})
		if err != nil || ip.Prefix.Bits() != 64 || ip.Pool != "nbg1" || p.Holder(number(ip.ID)) != "b" {
			t.Errorf("%+v, %v", ip, err)
		}
	})
}

func TestACreateWhoseReplyIsLostIsAdopted(t *testing.T) {
	inEachVariant(t, func(t *testing.T, p *project) {
		for i, fault := range []fakehcloud.Fault{{Status: 504, Code: "timeout"}, {Status: 502}, {Stall: true}} {
			fault.Commit = true
			p.injectFault("POST", 1, fault)
			p.ensure(fmt.Sprint(i), "")
			if sent := len(p.Requests("POST")); len(p.IPs()) != i+1 || sent != i+1 {
				t.Fatalf("%+v: %d addresses after %d creates", fault, len(p.IPs()), sent)
			}
		}
	})
}

func TestAForeignAddressWithOurNameIsRefused(t *testing.T) {
	inEachVariant(t, func(t *testing.T, p *project) {
		id := p.ensure("k", p.a)
		listed, err := p.provider.Get(t.Context(), text(id))
		p.expect(err, nil)
		p.Edit(id, func(ip *schema.FloatingIP) { ip.Labels = map[string]string{"team": "other"} })

		_, err = p.ips.Ensure(t.Context(), "k", fipalloc.Spec{Target: p.b})
		p.expect(err, fipalloc.ErrRefused, "another floating IP is named keelson-")
		p.expect(p.ips.Release(t.Context(), "k"), nil)
		p.expect(p.provider.Delete(t.Context(), listed), fipalloc.ErrRefused, "no longer bears the mark")
		if len(p.IPs()) != 1 || p.Holder(id) != "a" {
			t.Errorf("left %+v", p.IPs())
		}
	})
}

func TestFailedAttachesLeakNothing(t *testing.T) {
	inEachVariant(t, func(t *testing.T, p *project) {
		p.FailNextAction(number(p.b) + 1) // The address to come.
		p.injectFault("assign", 20, fakehcloud.Fault{Status: 500, Code: "server_error"})
		for range 20 {
			p.restart(hetzner.Config{})
			if _, err := p.ips.Ensure(t.Context(), "k", fipalloc.Spec{Target: p.a}); err == nil {
				t.Fatal("Ensure succeeded")
			}
		}
		if id := p.ensure("k", p.a); len(p.IPs()) != 1 || p.Holder(id) != "a" {
			t.Errorf("left %+v", p.IPs())
		}
	})
}

func TestAFailedActionIsReported(t *testing.T) {
	inEachVariant(t, func(t *testing.T, p *project) {
		id := p.ensure("k", p.a)
		p.FailNextAction(id)
		p.injectFault("GET /v1/actions", 2, fakehcloud.Fault{Status: 503}) // The wait outlasts these.
		p.expect(p.ips.Attach(t.Context(), text(id), p.b), fipalloc.ErrRefused, "action_failed")
		if p.Holder(id) != "a" {
			t.Errorf("it is on %q", p.Holder(id))
		}
	})
}

func TestAnActionIsAwaitedThoughItsReplyIsLost(t *testing.T) {
	inEachVariant(t, func(t *testing.T, p *project) {
		lost := fakehcloud.Fault{Commit: true, Status: http.StatusBadGateway}
		p.injectFault("POST", 1, lost)
		_, _ = p.ips.Ensure(t.Context(), "key", fipalloc.Spec{Target: p.a}) // It may fail, and leave the address for the next.
		id := p.ensure("key", p.a)
		if holder := p.Holder(id); holder != "a" {
			t.Fatalf("after Ensure it is on %q", holder)
		}

		p.injectFault("POST", 1, lost)
		p.FailNextAction(id)
		if p.ips.Attach(t.Context(), text(id), p.b) == nil {
			t.Fatal("an action that failed was reported as a success")
		}
		p.injectFault("POST", 1, lost)
		p.expect(p.ips.Attach(t.Context(), text(id), p.b), nil)
		if holder := p.Holder(id); holder != "b" {
			t.Fatalf("after Attach it is on %q", holder)
		}
	})
}

func TestStuckActionsEndInTimeAndLeaveTheBreakerClosed(t *testing.T) {
	inEachVariant(t, func(t *testing.T, p *project) {
		var stuck []string
		var attaching sync.WaitGroup
		start := time.Now()
		for i := range 8 {
			id, server := p.AddIP(fmt.Sprint("203.0.113.", i), nil), p.AddServer(fmt.Sprint("s", i), "fsn1")
			p.Hold(id)
			stuck = append(stuck, text(id))
			attaching.Go(func() {
				if err := p.ips.Attach(t.Context(), text(id), text(server)); err == nil || !strings.Contains(err.Error(), "still running after 15s") {
					t.Errorf("got %v", err)
				}
			})
		}
		attaching.Wait()
		if took, sent := time.Since(start), len(p.Requests("")); took != 15*time.Second || sent > 8*12 || p.ips.Status().Err != nil {
			t.Errorf("%d requests in %v; breaker: %v", sent, took, p.ips.Status().Err)
		}
		p.ensure("other", p.a)
		if busy, err := p.provider.BusyIDs(t.Context()); err != nil || !slices.Equal(busy, stuck) {
			t.Errorf("busy: %v, %v", busy, err)
		}
	})
}

func TestLocksAreRetriedAndAMoveNeverUnassigns(t *testing.T) {
	inEachVariant(t, func(t *testing.T, p *project) {
		id := p.ensure("k", p.a)
		release := p.Hold(id)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		p.expect(p.provider.Attach(ctx, text(id), p.b), context.Canceled)
		p.expect(p.provider.Attach(t.Context(), text(id), p.b), fipalloc.ErrRefused, "locked")

		time.AfterFunc(time.Second, release)
		p.expect(p.provider.Attach(t.Context(), text(id), p.b), nil)
		p.expect(p.provider.Attach(t.Context(), text(id), p.a), nil)
		if p.Holder(id) != "a" || len(p.Requests("unassign")) != 0 {
			t.Errorf("it is on %q after %v", p.Holder(id), p.Requests("POST"))
		}
	})
}

func TestRelease(t *testing.T) {
	inEachVariant(t, func(t *testing.T, p *project) {
		id := p.ensure("k", p.a)
		p.Edit(id, func(ip *schema.FloatingIP) { ip.Protection.Delete = true })
		p.expect(p.ips.Release(t.Context(), "k"), fipalloc.ErrRefused, "protected")
		if p.Holder(id) != "a" {
			t.Fatal("a protected address was unassigned")
		}
		p.Edit(id, func(ip *schema.FloatingIP) { ip.Protection.Delete = false })
		p.expect(p.ips.Release(t.Context(), "k"), nil)
		p.expect(p.ips.Release(t.Context(), "k"), nil)
		if deletes := p.Requests("DELETE"); len(deletes) != 1 || len(p.IPs()) != 0 {
			t.Fatalf("%v left %v", deletes, p.IPs())
		}

		id = p.ensure("raced", p.a)
		p.Intercept(func(r *http.Request) fakehcloud.Fault {
			if strings.HasSuffix(r.URL.Path, "unassign") {
				p.Edit(id, func(ip *schema.FloatingIP) { ip.Server = nil })
			}
			return fakehcloud.Fault{}
		})
		p.expect(p.ips.Release(t.Context(), "raced"), nil)
		if unassigns := p.Requests("unassign"); unassigns[1].Status != http.StatusUnprocessableEntity || len(p.IPs()) != 0 {
			t.Errorf("%v left %v", unassigns, p.IPs())
		}
	})
}

func TestRefusalsNameTheirCause(t *testing.T) {
	inEachVariant(t, func(t *testing.T, p *project) {
		id := text(p.ensure("k", p.a))
		p.SetQuota(1)
		_, err := p.ips.Ensure(t.Context(), "second", fipalloc.Spec{Pool: "fsn1"})
		p.expect(err, fipalloc.ErrQuota)

		if err := p.ips.Attach(t.Context(), id, text(p.AddServer("far", "ash"))); p.quirks.AnyZone {
			p.expect(err, nil)
		} else {
			p.expect(err, fipalloc.ErrNoRoute, "us-east")
		}
		p.RemovePrimaryIPs(number(p.b))
		if err := p.ips.Attach(t.Context(), id, p.b); p.quirks.NeedsPrimaryIP {
			p.expect(err, fipalloc.ErrRefused, "primary IP")
		} else {
			p.expect(err, nil)
		}
		p.DeleteServer(number(p.b))
		p.expect(p.ips.Attach(t.Context(), id, p.b), fipalloc.ErrTargetNotFound)
		if servers, err := p.provider.ServerIDs(t.Context()); err != nil || len(servers) != 2 || servers["a"] != p.a {
			t.Errorf("%v, %v", servers, err)
		}
	})
}

func TestAStalledRequestEndsAtItsDeadline(t *testing.T) {
	inEachVariant(t, func(t *testing.T, p *project) {
		p.injectFault("", 1, fakehcloud.Fault{Stall: true})
		start := time.Now()
		_, err := p.provider.List(context.Background(), fipalloc.Filter{})
		p.expect(err, context.DeadlineExceeded)
		if synctest.Wait(); time.Since(start) != 10*time.Second || len(p.Requests("")) != 1 {
			t.Errorf("%v in %v", p.Requests(""), time.Since(start))
		}
	})
}
