package hetzner_test

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/hetzner"
	"github.com/keelson/keelson/internal/testing/fakehcloud"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// A project is a fake cloud with the servers a and b, on simulated time.
type project struct {
	*fakehcloud.Cloud
	t        *testing.T
	quirks   fakehcloud.Quirks
	a, b     string
	provider *hetzner.Provider
	ips      *fipalloc.Allocator
}

// inEachVariant runs a test with each of the fake's switches in each position.
func inEachVariant(t *testing.T, test func(*testing.T, *project)) {
	for name, quirks := range fakehcloud.Variants {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := &project{Cloud: fakehcloud.New(quirks), t: t, quirks: quirks}
				p.a, p.b = text(p.AddServer("a", "fsn1")), text(p.AddServer("b", "nbg1"))
				p.restart(hetzner.Config{})
				test(t, p)
			})
		})
	}
}

// through returns cfg with a transport that opens no socket.
func through(transport http.RoundTripper, cfg hetzner.Config) hetzner.Config {
	if cfg.Token == "" {
		cfg.Token = fakehcloud.Token + "\n"
	}
	cfg.Endpoint = "http://127.0.0.1/v1/"
	cfg.WrapTransport = func(http.RoundTripper) http.RoundTripper { return transport }
	return cfg
}

func (p *project) restart(cfg hetzner.Config) {
	var err error
	if p.provider, err = hetzner.New(through(p.Cloud, cfg)); err != nil {
		p.t.Fatal(err)
	}
	if p.ips, err = fipalloc.New(p.provider, fipalloc.Config{Owner: "owner", Logger: testenv.Quiet}); err != nil {
		p.t.Fatal(err)
	}
}

func (p *project) ensure(key, target string) int64 {
	p.t.Helper()
	ip, err := p.ips.Ensure(p.t.Context(), key, fipalloc.Spec{Pool: " FSN1 ", Target: target})
	p.expect(err, nil)
	return number(ip.ID)
}

func (p *project) expect(got, want error, words ...string) {
	p.t.Helper()
	if !errors.Is(got, want) {
		p.t.Fatalf("got %v, want %v", got, want)
	}
	for _, word := range words {
		if !strings.Contains(got.Error(), word) {
			p.t.Fatalf("%q is not in: %v", word, got)
		}
	}
}

// injectFault gives a fault to the next n requests whose method and path contain line.
func (p *project) injectFault(line string, n int32, fault fakehcloud.Fault) {
	var seen atomic.Int32
	p.Intercept(func(r *http.Request) fakehcloud.Fault {
		if strings.Contains(r.Method+" "+r.URL.Path, line) && seen.Add(1) <= n {
			return fault
		}
		return fakehcloud.Fault{}
	})
}

func text(id int64) string { return strconv.FormatInt(id, 10) }

func number(id string) int64 {
	n, _ := strconv.ParseInt(id, 10, 64)
	return n
}
