package requeuetest_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson/keelson/requeue"
	"github.com/keelson/keelson/requeue/requeuetest"
)

func TestEveryWayNotToConvergeHasAMessageAndNoHang(t *testing.T) {
	put := func(ctx context.Context, s *store, path string) error {
		_, err := s.do(ctx, http.MethodPut, path, "set")
		return err
	}
	for name, c := range map[string]struct {
		reconcile func(ctx context.Context, s *store, call int, unblock <-chan struct{}) error
		want      []string
	}{
		"writes each time": {
			func(ctx context.Context, s *store, _ int, _ <-chan struct{}) error { return put(ctx, s, "/a") },
			[]string{"with no fault: it never goes quiet: it is still writing after 200 writes", "reconciles 1 to 200, each like this"},
		},
		"writes in a loop": {
			func(ctx context.Context, s *store, _ int, _ <-chan struct{}) (err error) {
				for i := 0; err == nil; i++ {
					err = put(ctx, s, fmt.Sprint("/", i))
				}
				return err
			},
			[]string{"still writing after 200 writes", "\n  ...\n", "write 200: PUT /199"},
		},
		"writes every other time": {
			func(ctx context.Context, s *store, call int, _ <-chan struct{}) error {
				if call%2 == 0 {
					return nil
				}
				return put(ctx, s, "/a")
			},
			[]string{"one more reconcile made write 2"},
		},
		"fails for ever": {
			func(context.Context, *store, int, <-chan struct{}) error { return errors.New("no\x1b[2J") },
			[]string{"not done after 30s", `returned "no\x1b[2J"`},
		},
		"waits for ever": {
			func(ctx context.Context, _ *store, _ int, _ <-chan struct{}) error {
				return requeuetest.ForKeys(func(context.Context, int) (requeue.Result, error) { return requeue.Result{After: time.Hour}, nil }, 1)(ctx)
			},
			[]string{"not done after 30s", "the check failed: the store has 0 texts", "asked to run again"},
		},
		"blocks": {
			func(ctx context.Context, _ *store, _ int, _ <-chan struct{}) error { <-ctx.Done(); return nil },
			[]string{"not done after 30s"},
		},
		"ignores its context": {
			func(_ context.Context, _ *store, _ int, unblock <-chan struct{}) error { <-unblock; return nil },
			[]string{"Reconcile is still running", "misuse_test.go", "did not return"},
		},
		"panics after an error": {
			func(ctx context.Context, s *store, _ int, _ <-chan struct{}) error {
				if err := s.ensure(ctx, "/a"); err != nil {
					panic("no object")
				}
				return nil
			},
			[]string{"write 1, refused: panic: no object", "misuse_test.go"},
		},
		"writes nothing": {
			func(_ context.Context, s *store, _ int, _ <-chan struct{}) error { s.texts["/a"] = ""; return nil },
			[]string{"made no write", "wrap"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				calls, unblock := 0, make(chan struct{})
				defer close(unblock)
				output := sweep(t, on(1, func(ctx context.Context, s *store) error {
					calls++
					return c.reconcile(ctx, s, calls, unblock)
				}))
				if says(t, output, c.want...); strings.Count(output, "\n") > 150 {
					t.Errorf("the output is too long:\n%s", output)
				}
			})
		})
	}
}

func TestWritesThatDifferBetweenRunsAreReported(t *testing.T) {
	const maps, secrets = "/api/v1/namespaces/a/configmaps/b", "/api/v1/namespaces/a/secrets/b"
	for name, c := range map[string]struct {
		paths func(run int) []string
		want  string
	}{
		"their order":     {func(run int) []string { return []string{"/a", "/b", "/c", "/a"}[run%2:][:3] }, "from write 1 on"},
		"their number":    {func(run int) []string { return numbered(1 + run) }, "from write 3 on"},
		"their resource":  {func(run int) []string { return []string{maps, secrets}[run%2:][:1] }, "from write 1 on"},
		"in a later run":  {func(run int) []string { return []string{"/a", "/b", "/a"}[min(run/3, 1):][:2] }, "from write 1 on"},
		"generated names": {func(run int) []string { return []string{fmt.Sprint("/test-", run, "/a"), fmt.Sprint("/b/", run)} }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			runs := 0
			output := sweep(t, requeuetest.Config{Setup: func(_ testing.TB, wrap requeuetest.Wrapper) requeuetest.World {
				runs++
				s, paths := newStore(wrap), c.paths(runs)
				return requeuetest.World{Reconcile: func(ctx context.Context) error { return s.ensure(ctx, paths...) }, Check: s.has(len(paths))}
			}})
			if c.want != "" {
				says(t, output, "the writes differ from run to run", c.want, "one run:", "another:")
			} else if output != "" {
				t.Error(output)
			}
		})
	}
}

func TestMistakesInTheConfigAreNamed(t *testing.T) {
	setup := func(w requeuetest.World) func(testing.TB, requeuetest.Wrapper) requeuetest.World {
		return func(testing.TB, requeuetest.Wrapper) requeuetest.World { return w }
	}
	nothing, broken := func(context.Context) error { return nil }, func(context.Context) error { return errors.New("broken") }
	unlisted := requeuetest.ForListed(
		func(context.Context, int) (requeue.Result, error) { return requeue.Result{}, nil },
		func(context.Context) ([]int, error) { return nil, nil })
	for want, cfg := range map[string]requeuetest.Config{
		"no key was listed":           {Setup: setup(requeuetest.World{Reconcile: unlisted, Check: nothing})},
		"Config.Setup is required":    {},
		"Config.Timeout is -1s":       {Setup: setup(requeuetest.World{}), Timeout: -time.Second},
		"Synctest needs a *testing.T": {Setup: setup(requeuetest.World{}), Synctest: true},
		"with Reconcile and Check":    {Setup: setup(requeuetest.World{Reconcile: nothing})},
		"StartTerm failed: broken":    {Setup: setup(requeuetest.World{Reconcile: nothing, Check: nothing, StartTerm: broken})},
	} {
		says(t, sweep(t, cfg), want)
	}

	var panics []string
	for _, misuse := range []func(){
		func() { requeuetest.ForKeys(func(context.Context, int) (bool, error) { return false, nil }, 1) },
		func() {
			requeuetest.ForKeys(func(context.Context, int) (requeue.Result, error) { return requeue.Result{}, nil })
		},
	} {
		func() {
			defer func() { panics = append(panics, fmt.Sprint(recover())) }()
			misuse()
		}()
	}
	if !slices.EqualFunc(panics, []string{"the result bool", "needs a key"}, strings.Contains) {
		t.Error(panics)
	}
}
