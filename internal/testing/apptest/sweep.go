package apptest

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/fipalloctest"
	"github.com/keelson/keelson/requeue/requeuetest"
)

// ForBubbles returns a config through which code in a synctest bubble reaches a real API server.
// Each request has a connection of its own, since one that stayed open would stop the bubble's
// clock. And there is no TLS, since by that clock no certificate is valid yet.
func ForBubbles(tb testing.TB, account *rest.Config) *rest.Config {
	tb.Helper()
	proxy := Proxy(tb, account, func(w http.ResponseWriter, r *http.Request, server http.Handler) { server.ServeHTTP(w, r) })
	return &rest.Config{Host: proxy.URL, QPS: -1, Transport: &http.Transport{DisableKeepAlives: true}}
}

// SweptAddresses returns a cloud whose changes get a sweep's faults, although it speaks no HTTP.
func SweptAddresses(p *fipalloctest.Provider, wrap requeuetest.Wrapper) fipalloc.Provider {
	return sweptAddresses{p, wrap}
}

type sweptAddresses struct {
	*fipalloctest.Provider
	wrap requeuetest.Wrapper
}

// A call is a transport that makes one change, whenever its request arrives.
type call func(context.Context) error

func (c call) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := c(req.Context()); err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func (s sweptAddresses) send(ctx context.Context, method, path string, change call) error {
	req, err := http.NewRequestWithContext(ctx, method, "http://neutron.invalid/floatingips"+path, nil)
	if err != nil {
		return err
	}
	resp, err := s.wrap(change).RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return errors.New(resp.Status)
	}
	return nil
}

func (s sweptAddresses) Create(ctx context.Context, req fipalloc.CreateRequest) (fipalloc.IP, error) {
	var ip fipalloc.IP
	if err := s.send(ctx, http.MethodPost, "", func(ctx context.Context) (err error) {
		ip, err = s.Provider.Create(ctx, req)
		return err
	}); err != nil {
		return fipalloc.IP{}, err
	}
	return ip, nil
}

func (s sweptAddresses) Attach(ctx context.Context, id, target string) error {
	return s.AttachFixed(ctx, id, target, netip.Addr{})
}

func (s sweptAddresses) AttachFixed(ctx context.Context, id, target string, fixed netip.Addr) error {
	return s.send(ctx, http.MethodPut, "/"+id, func(ctx context.Context) error { return s.Provider.AttachFixed(ctx, id, target, fixed) })
}

func (s sweptAddresses) Detach(ctx context.Context, id string) error {
	return s.send(ctx, http.MethodPut, "/"+id, func(ctx context.Context) error { return s.Provider.Detach(ctx, id) })
}

func (s sweptAddresses) Delete(ctx context.Context, ip fipalloc.IP) error {
	return s.send(ctx, http.MethodDelete, "/"+ip.ID, func(ctx context.Context) error { return s.Provider.Delete(ctx, ip) })
}
