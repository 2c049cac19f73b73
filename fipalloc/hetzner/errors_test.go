package hetzner_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/hetzner"
	"github.com/keelson/keelson/internal/errclass"
	"github.com/keelson/keelson/internal/testing/fakehcloud"
)

func TestAnEmptyBucketCostsSecondsNotAnHour(t *testing.T) {
	inEachVariant(t, func(t *testing.T, p *project) {
		p.DrainBucket()
		start := time.Now()
		id := p.ensure("k", p.a)
		p.expect(p.ips.Attach(t.Context(), text(id), p.b), nil)
		requests, gaps := p.Requests(""), map[time.Duration]bool{}
		for i, r := range requests[1:] {
			gaps[r.At.Sub(requests[i].At)] = true
		}
		if time.Since(start) > 15*time.Second || len(gaps) < 3 || p.Holder(id) != "b" {
			t.Errorf("in %v: %v", time.Since(start), requests)
		}
	})
}

func TestNoHourHasMoreThan3600Requests(t *testing.T) {
	inEachVariant(t, func(t *testing.T, p *project) {
		var callers sync.WaitGroup
		for range 20 {
			callers.Go(func() {
				for start := time.Now(); time.Since(start) < 70*time.Minute; {
					_, err := p.ips.List(t.Context(), fipalloc.Filter{})
					if delay, ok := errclass.RetryAfter(err); ok {
						time.Sleep(delay)
					} else if err != nil {
						t.Error(err)
						return
					}
				}
			})
		}
		callers.Wait()
		requests := p.Requests("")
		for i, r := range requests[3600:] { // It must also have used its budget, or this panics.
			if took := r.At.Sub(requests[i].At); took < time.Hour {
				t.Fatalf("3,601 requests in %v", took)
			}
		}
	})
}

func TestOtherWorkGivesWayToAReservation(t *testing.T) {
	inEachVariant(t, func(t *testing.T, p *project) {
		p.restart(hetzner.Config{RequestsPerHour: 300}) // A burst is 25, and a request comes back in 13 s.
		id := text(p.AddIP("203.0.113.1", nil))
		var err error
		for err == nil {
			_, err = p.provider.Get(t.Context(), id)
		}
		for waited := 0; ; waited++ {
			if _, release, err := p.provider.Reserve(t.Context(), 6); err == nil {
				release()
				return
			} else if waited > 90 {
				t.Fatal("reads have taken each request as it came back: ", err)
			}
			_, _ = p.provider.Get(t.Context(), id)
			time.Sleep(time.Second)
		}
	})
}

func TestErrorsHoldNoTextOfTheToken(t *testing.T) {
	inEachVariant(t, func(t *testing.T, p *project) {
		p.Intercept(func(*http.Request) fakehcloud.Fault { p.DrainBucket(); return fakehcloud.Fault{} })
		_, limited := p.ips.List(t.Context(), fipalloc.Filter{})
		if delay, ok := errclass.RetryAfter(limited); !ok || delay > 2*time.Second {
			t.Errorf("retry after %v: %v", delay, limited)
		}
		p.restart(hetzner.Config{Token: fakehcloud.Token + "x"})
		_, rejected := p.ips.List(t.Context(), fipalloc.Filter{})
		p.expect(rejected, fipalloc.ErrForbidden, "unauthorized")
		for _, err := range []error{limited, rejected} {
			var inner hcloud.Error
			ok := errors.As(err, &inner)
			if listAll := fmt.Sprintf("%v %#v", err, inner); !ok || inner.Response() != nil || strings.Contains(listAll, fakehcloud.Token[4:12]) {
				t.Error(listAll)
			}
		}
	})
}

type canned struct {
	status int
	body   string
}

func (c canned) RoundTrip(*http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(c.status)
	fmt.Fprint(w, c.body)
	return w.Result(), nil
}

func TestOnlyHetznersOwnAnswerIsARefusal(t *testing.T) {
	for _, reply := range []canned{
		{404, "<html>"}, {403, `{"error": {"code": "maintenance"}}`}, {500, `{"error": {"code": "server_error"}}`}, {200, "{}"}, {200, "null"},
		{304, "{}"}, {200, `{"floating_ips": [{"id": 1, "ip": "x"}], "meta": {"pagination": {}}}`},
		{200, `{"meta": {"pagination": {"next_page": 1}}}`}, {200, strings.Repeat(" ", 9<<20) + `{"meta": {"pagination": {}}}`},
	} {
		provider, err := hetzner.New(through(reply, hetzner.Config{}))
		if err != nil {
			t.Fatal(err)
		}
		_, listErr := provider.List(t.Context(), fipalloc.Filter{})
		_, getErr := provider.Get(t.Context(), "1")
		_, createErr := provider.Create(t.Context(), fipalloc.CreateRequest{Owner: "o", Key: "k", Pool: "fsn1"})
		for i, err := range []error{listErr, getErr, createErr, provider.Attach(t.Context(), "1", "2"), provider.Delete(t.Context(), fipalloc.IP{ID: "1"})} {
			if err == nil || errors.Is(err, fipalloc.ErrRefused) {
				t.Errorf("call %d, answered %d %.50q: %v", i, reply.status, reply.body, err)
			}
		}
	}
}

func TestBadInputIsNeverSent(t *testing.T) {
	inEachVariant(t, func(t *testing.T, p *project) {
		errs := []error{p.provider.Attach(t.Context(), "1", ""), p.provider.Attach(t.Context(), "01", p.a), p.provider.Delete(t.Context(), fipalloc.IP{ID: "1/actions"})}
		for _, req := range []fipalloc.CreateRequest{{}, {Pool: "1"}, {Target: "node-a"}} {
			req.Owner, req.Key = "o", "k"
			_, err := p.provider.Create(t.Context(), req)
			errs = append(errs, err)
		}
		for i, err := range errs {
			if !errclass.IsTerminal(err) || len(p.Requests("")) != 0 {
				t.Errorf("call %d: %v", i, err)
			}
		}
	})
}

func TestNewNamesTheBadField(t *testing.T) {
	for field, configs := range map[string][]hetzner.Config{
		"Token":           {{}, {Token: "two secrets"}},
		"Endpoint":        {{Token: "t", Endpoint: "127.0.0.1"}, {Token: "t", Endpoint: "http://user:secret@127.0.0.1"}},
		"RequestTimeout":  {{Token: "t", RequestTimeout: -1}},
		"ActionTimeout":   {{Token: "t", ActionTimeout: -1}},
		"RequestsPerHour": {{Token: "t", RequestsPerHour: 1}},
	} {
		for _, cfg := range configs {
			if _, err := hetzner.New(cfg); err == nil || !strings.Contains(err.Error(), field) || strings.Contains(err.Error(), "secret") {
				t.Errorf("%s: %v", field, err)
			}
		}
	}
}
