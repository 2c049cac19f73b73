package requeuetest_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"testing"

	"github.com/keelson/keelson/requeue"
	"github.com/keelson/keelson/requeue/requeuetest"
)

const configMaps = "/api/v1/namespaces/a/configmaps"

func TestOnlyWritesThatAreMeantToBeUnconditionalAreQuiet(t *testing.T) {
	for _, c := range []struct {
		method, path, body string
		quiet              bool
	}{
		{http.MethodPut, configMaps + "/b/status", "set", true},
		{http.MethodPatch, configMaps + "/b", "{}", true},
		{http.MethodPatch, configMaps + "/b", `{"data":{}}`, false},
		{http.MethodPut, configMaps + "/b", "set", false},
		{http.MethodPut, "/cloud/status", "set", false},
	} {
		output := sweep(t, on(1, func(ctx context.Context, s *store) error {
			_, err := s.do(ctx, c.method, c.path, c.body)
			return err
		}))
		if !c.quiet {
			says(t, output, "never goes quiet", "compare before you write")
		} else if output != "" {
			t.Errorf("%s %s: %s", c.method, c.path, output)
		}
	}
}

func TestWritesThatChangeNothingDoNotUseUpTheLimit(t *testing.T) {
	paths := numbered(70)
	cfg := on(len(paths), func(ctx context.Context, s *store) error {
		for _, path := range paths {
			if _, err := s.do(ctx, http.MethodPatch, path, "set", "Content-Type", "application/apply-patch+yaml"); err != nil {
				return err
			}
		}
		return nil
	})
	setup, runs := cfg.Setup, 0
	cfg.Setup = func(t testing.TB, wrap requeuetest.Wrapper) requeuetest.World {
		if runs++; runs > 2 {
			t.Fatal("the clean runs have passed") // A whole sweep would be 1,260 runs.
		}
		return setup(t, wrap)
	}
	says(t, sweep(t, cfg), "the clean runs have passed")
}

func TestAnotherCreateIsNoRetryOfOneThatWasSwallowed(t *testing.T) {
	output := sweep(t, on(2, func(ctx context.Context, s *store) error {
		for _, name := range []string{"a", "b"} {
			exists := false
			for _, text := range s.all() {
				exists = exists || text == name
			}
			if !exists {
				_, _ = s.do(ctx, http.MethodPost, configMaps, name)
			}
		}
		return nil
	}))
	says(t, output, "reported success although write 1 had failed")
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestAMockMayLeaveOutTheBody(t *testing.T) {
	requeuetest.Sweep(t, requeuetest.Config{Setup: func(_ testing.TB, wrap requeuetest.Wrapper) requeuetest.World {
		s := newStore(func(next http.RoundTripper) http.RoundTripper {
			return wrap(roundTripper(func(req *http.Request) (*http.Response, error) {
				resp, err := next.RoundTrip(req)
				if err == nil && req.Method == http.MethodPut {
					resp.Body = nil
				}
				return resp, err
			}))
		})
		return requeuetest.World{Reconcile: func(ctx context.Context) error { return s.ensure(ctx, "/a") }, Check: s.has(1)}
	}})
}

// The first order relies on a reconcile of the parent after it has gone.
func TestANewTermDoesNotHearOfADeletedKey(t *testing.T) {
	for order, want := range map[[2]string]string{{"/parent", "/child"}: "write 1, term ends after: the check failed", {"/child", "/parent"}: ""} {
		output := sweep(t, requeuetest.Config{Setup: func(_ testing.TB, wrap requeuetest.Wrapper) requeuetest.World {
			s := newStore(wrap)
			s.texts["/parent"], s.texts["/child"] = "set", "set"
			reconcile := func(ctx context.Context, _ string) (requeue.Result, error) {
				for _, path := range order {
					if _, err := s.do(ctx, http.MethodDelete, path, ""); err != nil && !errors.Is(err, statusError(http.StatusNotFound)) {
						return requeue.Result{}, err
					}
				}
				return requeue.Result{}, nil
			}
			list := func(context.Context) ([]string, error) {
				return slices.DeleteFunc([]string{"/parent"}, func(key string) bool { return s.all()[key] == "" }), nil
			}
			return requeuetest.World{Reconcile: requeuetest.ForListed(reconcile, list), Check: s.has(0)}
		}})
		if says(t, output, want); want == "" && output != "" {
			t.Error(output)
		}
	}
}
