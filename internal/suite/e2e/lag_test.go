package e2e

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/internal/testing/testenv"
)

// A lag holds back the watches that were open when it began, as a slow or dead
// connection would, and leaves all other requests alone.
type lag struct {
	mu       sync.Mutex
	open     []*laggingBody
	released chan struct{}
	release  func()
}

func newLag(t *testing.T, cfg *rest.Config) (*rest.Config, *lag) {
	t.Helper()
	l := &lag{released: make(chan struct{})}
	l.release = sync.OnceFunc(func() { close(l.released) })
	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if err == nil && req.URL.Query().Has("watch") && strings.HasSuffix(req.URL.Path, "/configmaps") {
				body := &laggingBody{ReadCloser: resp.Body, lag: l, done: req.Context().Done()}
				l.mu.Lock()
				defer l.mu.Unlock()
				l.open, resp.Body = append(l.open, body), body
			}
			return resp, err
		})
	})
	return cfg, l
}

func (l *lag) begin(t *testing.T) {
	t.Helper()
	testenv.Eventually(t, "a watch is open", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.open = slices.DeleteFunc(l.open, func(body *laggingBody) bool { return body.closed.Load() })
		for _, body := range l.open {
			body.held.Store(true)
		}
		return len(l.open) > 0
	})
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

type laggingBody struct {
	io.ReadCloser
	lag          *lag
	done         <-chan struct{}
	held, closed atomic.Bool
}

func (b *laggingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.held.Load() {
		select {
		case <-b.lag.released:
		case <-b.done:
		}
	}
	return n, err
}

func (b *laggingBody) Close() error {
	b.closed.Store(true)
	return b.ReadCloser.Close()
}

// configMaps edits ConfigMaps that each hold one value.
type configMaps struct {
	tb testing.TB
	typedcorev1.ConfigMapInterface
}

func (e *election) configMaps() configMaps {
	return configMaps{e.tb, e.plane.Client.CoreV1().ConfigMaps(e.namespace)}
}

func labelled(name, value, label string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"watched": label}},
		Data:       map[string]string{"value": value},
	}
}

func (c configMaps) check(err error) {
	c.tb.Helper()
	if err != nil {
		c.tb.Fatal(err)
	}
}

func (c configMaps) create(name, value string) {
	c.tb.Helper()
	_, err := c.Create(c.tb.Context(), labelled(name, value, "yes"), metav1.CreateOptions{})
	c.check(err)
}

func (c configMaps) update(name, value, label string) {
	c.tb.Helper()
	_, err := c.Update(c.tb.Context(), labelled(name, value, label), metav1.UpdateOptions{})
	c.check(err)
}

func (c configMaps) delete(name string) {
	c.tb.Helper()
	c.check(c.Delete(c.tb.Context(), name, metav1.DeleteOptions{}))
}

// lastWrites are what a leader may do just before it hands over, starting from
// a=1 and b=1, and what its successor must then see.
var lastWrites = map[string]struct {
	write func(configMaps)
	want  string
}{
	"a creation":           {func(c configMaps) { c.create("c", "2") }, "a=1 b=1 c=2"},
	"an update":            {func(c configMaps) { c.update("b", "2", "yes") }, "a=1 b=2"},
	"a deletion":           {func(c configMaps) { c.delete("b") }, "a=1"},
	"leaving the filter":   {func(c configMaps) { c.update("b", "1", "no") }, "a=1"},
	"a deletion, and back": {func(c configMaps) { c.delete("b"); c.create("b", "2") }, "a=1 b=2"},
}

func summary(objects []*corev1.ConfigMap) string {
	var pairs []string
	for _, cm := range objects {
		pairs = append(pairs, cm.Name+"="+cm.Data["value"])
	}
	slices.Sort(pairs)
	return strings.Join(pairs, " ")
}
