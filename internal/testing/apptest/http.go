package apptest

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/internal/testing/process"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// Address returns a loopback host and port for an application to listen on.
func Address(tb testing.TB) string { return Addresses(tb, 1)[0] }

// Addresses is [Address] for n that differ.
func Addresses(tb testing.TB, n int) (addresses []string) {
	tb.Helper()
	ports, err := process.FreePorts(n)
	must(tb, err)
	for _, port := range ports {
		addresses = append(addresses, fmt.Sprint("127.0.0.1:", port))
	}
	return addresses
}

// An Answer is an application's reply. Its Status is 0 if there was none.
type Answer struct {
	Status int
	Header http.Header
	Body   string
}

var noRedirects = &http.Client{Timeout: testenv.Timeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// Call makes one request to a host, port and path. It follows no redirect.
func Call(tb testing.TB, method, target string) Answer {
	tb.Helper()
	request, err := http.NewRequestWithContext(tb.Context(), method, "http://"+target, nil)
	must(tb, err)
	response, err := noRedirects.Do(request)
	if err != nil {
		return Answer{}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(tb, err)
	return Answer{response.StatusCode, response.Header, string(body)}
}

// Get is [Call] with GET.
func Get(tb testing.TB, target string) Answer {
	tb.Helper()
	return Call(tb, http.MethodGet, target)
}

// Serve serves handler on loopback until the test ends.
func Serve(tb testing.TB, handler http.Handler) *httptest.Server {
	server := httptest.NewServer(handler)
	tb.Cleanup(server.Close)
	return server
}

// An Interceptor stands between an application and a server, which is next.
type Interceptor func(w http.ResponseWriter, r *http.Request, next http.Handler)

// Proxy serves the API server in plain HTTP, as the given account, through intercept.
func Proxy(tb testing.TB, account *rest.Config, intercept Interceptor) *httptest.Server {
	tb.Helper()
	target, err := url.Parse(account.Host)
	must(tb, err)
	transport, err := rest.TransportFor(account)
	must(tb, err)
	next := &httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) { p.SetURL(target) }, Transport: transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
	}
	return Serve(tb, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { intercept(w, r, next) }))
}
