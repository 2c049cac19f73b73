package requeuetest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/requeue/requeuetest"
)

// A store is a server of texts by path. A POST makes a new path below its own.
type store struct {
	mu    sync.Mutex
	texts map[string]string
	made  int
	http  http.Client
}

func newStore(wrap requeuetest.Wrapper) *store {
	s := &store{texts: map[string]string{}}
	s.http.Transport = wrap(s)
	return s
}

func (s *store) RoundTrip(req *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(req.Body)
	if err := errors.Join(err, req.Context().Err()); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	w, path := httptest.NewRecorder(), req.URL.Path
	switch _, exists := s.texts[path]; req.Method {
	case http.MethodPost:
		s.made++
		s.texts[fmt.Sprint(path, "/", s.made)] = string(body)
	case http.MethodPut, http.MethodPatch:
		s.texts[path] = string(body)
	case http.MethodDelete:
		if delete(s.texts, path); !exists {
			w.WriteHeader(http.StatusNotFound)
		}
	}
	fmt.Fprint(w, s.texts[path])
	return w.Result(), nil
}

func (s *store) all() map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.texts)
}

type statusError int

func (e statusError) Error() string { return http.StatusText(int(e)) }

func (s *store) do(ctx context.Context, method, path, text string, header ...string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://store.invalid"+path, strings.NewReader(text))
	if err != nil {
		return "", err
	}
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := s.http.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return "", statusError(resp.StatusCode)
	}
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

// ensure gives each path the text "set", and writes only where that is missing.
func (s *store) ensure(ctx context.Context, paths ...string) error {
	for _, path := range paths {
		text, err := s.do(ctx, http.MethodGet, path, "")
		if err == nil && text != "set" {
			_, err = s.do(ctx, http.MethodPut, path, "set")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// has returns a check that the store has so many texts.
func (s *store) has(n int) func(context.Context) error {
	return func(context.Context) error {
		if texts := s.all(); len(texts) != n {
			return fmt.Errorf("the store has %d texts, want %d", len(texts), n)
		}
		return nil
	}
}

// on is the Config of a reconciler that should leave n texts.
func on(n int, reconcile func(context.Context, *store) error) requeuetest.Config {
	return requeuetest.Config{Setup: func(_ testing.TB, wrap requeuetest.Wrapper) requeuetest.World {
		s := newStore(wrap)
		return requeuetest.World{Reconcile: func(ctx context.Context) error { return reconcile(ctx, s) }, Check: s.has(n)}
	}}
}

// sweep returns what a sweep printed, if it failed.
func sweep(t *testing.T, cfg requeuetest.Config) string {
	return testenv.Capture(t, func(t testing.TB) { requeuetest.Sweep(t, cfg) })
}

func says(t *testing.T, output string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(output, text) {
			t.Errorf("the output lacks %q:\n%s", text, output)
		}
	}
}

func numbered(n int) (paths []string) {
	for i := range n {
		paths = append(paths, fmt.Sprint("/", i))
	}
	return paths
}
