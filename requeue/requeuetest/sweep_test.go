package requeuetest_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/requeue"
	"github.com/keelson/keelson/requeue/requeuetest"
)

// internal/suite/e2e has the well-known bugs, in controller-runtime's reconcilers on a real server.

func TestEachFaultDoesWhatItsNameSays(t *testing.T) {
	var seen []string
	cfg := requeuetest.Config{Synctest: true}
	cfg.Setup = func(t testing.TB, wrap requeuetest.Wrapper) requeuetest.World {
		s, first, terms := newStore(wrap), "", uint64(0)
		t.Cleanup(func() { seen = append(seen, fmt.Sprintf("%s; %d made in %d terms", first, s.made, terms)) })
		return requeuetest.World{
			StartTerm: func(context.Context) error { terms++; return nil },
			Reconcile: func(ctx context.Context) error {
				if token, _ := leader.Token(ctx); token != terms || leader.Check(ctx) != nil {
					t.Errorf("term %d has the token %d, and %v", terms, token, leader.Check(ctx))
				}
				if s.made > 0 {
					return nil
				}
				_, err := s.do(ctx, http.MethodPost, "/a", "")
				if first == "" {
					var failure net.Error
					first = fmt.Sprintf("%v, timeout %v, applied %v, over %v",
						err != nil, errors.As(err, &failure) && failure.Timeout(), s.made > 0, errors.Is(leader.Check(ctx), leader.ErrNotLeader))
					if status := statusError(0); errors.As(err, &status) {
						first = fmt.Sprint(int(status), " ", first)
					}
				}
				return err
			},
			Check: func(context.Context) error { return nil },
		}
	}
	requeuetest.Sweep(t, cfg)
	want := []string{
		"false, timeout false, applied true, over false; 1 made in 1 terms",
		"false, timeout false, applied true, over false; 1 made in 1 terms",
		"503 true, timeout false, applied false, over false; 1 made in 1 terms",
		"409 true, timeout false, applied false, over false; 1 made in 1 terms",
		"true, timeout false, applied true, over false; 1 made in 1 terms",
		"true, timeout true, applied false, over false; 2 made in 1 terms",
		"true, timeout false, applied false, over true; 1 made in 2 terms",
		"false, timeout false, applied true, over true; 1 made in 2 terms",
	}
	if !slices.Equal(seen, want) {
		t.Errorf("the runs saw\n%s", strings.Join(seen, "\n"))
	}
}

// The reconcilers differ in how they come back for more, and have one bug or none.
func TestSweepFailsExactlyTheReconcilersWithABug(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		n := rapid.IntRange(1, 5).Draw(rt, "writes")
		style := rapid.SampledFrom([]string{"all at once", "waits for its event", "pending", "asks"}).Draw(rt, "style")
		bug := rapid.SampledFrom([]string{"", "", "swallows", "gives up", "blind retry", "remembers"}).Draw(rt, "bug")
		at := rapid.IntRange(0, n-1).Draw(rt, "at")
		runs := 0
		cfg := requeuetest.Config{Setup: func(_ testing.TB, wrap requeuetest.Wrapper) requeuetest.World {
			runs++
			s, tried := newStore(wrap), false
			step := func(ctx context.Context, i int) error {
				path := fmt.Sprint("/", i)
				switch {
				case i != at, bug == "":
					return s.ensure(ctx, path)
				case bug == "swallows":
					_ = s.ensure(ctx, path)
					return nil
				case bug == "gives up":
					return requeue.Terminal(s.ensure(ctx, path))
				case tried:
					return nil
				case bug == "remembers":
					tried = true
					return s.ensure(ctx, path)
				}
				_, err := s.do(ctx, http.MethodPost, path, "")
				tried = err == nil
				return err
			}
			return requeuetest.World{Check: s.has(n), Reconcile: requeuetest.ForKeys(func(ctx context.Context, _ string) (requeue.Result, error) {
				before := len(s.all())
				for i := range n {
					err := step(ctx, i)
					switch wrote := len(s.all()) > before; {
					case err != nil, wrote && style == "waits for its event":
						return requeue.Result{}, err
					case wrote && style == "pending":
						return requeue.Result{}, requeue.Pending(nil, time.Minute)
					case wrote && style == "asks":
						return requeue.Result{After: time.Minute}, nil
					}
				}
				return requeue.Result{}, nil
			}, "key")}
		}}
		var failure string
		synctest.Test(t, func(t *testing.T) { failure = sweep(t, cfg) })

		// One that comes back by itself after the next write makes up for what it swallowed.
		harmless := bug == "" || bug == "swallows" && at < n-1 && (style == "pending" || style == "asks")
		switch {
		case harmless && (failure != "" || runs != 2+6*n):
			rt.Fatalf("%d runs: %s", runs, failure)
		case !harmless && !regexp.MustCompile(fmt.Sprintf(`(?m)^write %d, .*: the check failed`, at+1)).MatchString(failure):
			rt.Fatalf("the failure is %q", failure)
		}
	})
}

func createAndRecord(ctx context.Context, s *store) error {
	if s.all()["/status"] != "" {
		return nil
	}
	if _, err := s.do(ctx, http.MethodPost, "/addresses?token=secret", ""); err != nil {
		return err
	}
	return s.ensure(ctx, "/status")
}

func TestAFailureReadsAsAStory(t *testing.T) {
	const want = `write 1, reply lost: the check failed: the store has 3 texts, want 2
  reconcile 1
    write 1: POST /addresses: 200 OK  <- reply lost
    returned "Post \"http://store.invalid/addresses\": read tcp: read: connection reset by peer"
  reconcile 2
    write 2: POST /addresses: 200 OK
    write 3: PUT /status: 200 OK
    succeeded
  reconcile 3
    succeeded
to replay: go test -run '^TestAFailureReadsAsAStory$'
`
	output := strings.ReplaceAll(sweep(t, on(2, createAndRecord)), `?token=secret\"`, `\"`) // The error is the reconciler's own.
	says(t, output, want, "write 1 arrives: 200 OK", "a new term begins", "stopped after 3 failures")
}

func TestThePrintedCommandReplaysOneFailure(t *testing.T) {
	if os.Getenv("REQUEUETEST_CHILD") != "" {
		t.Run("a name (with 'signs')", func(t *testing.T) { requeuetest.Sweep(t, on(2, createAndRecord)) })
		return
	}
	run := func(pattern string) string {
		cmd := exec.CommandContext(t.Context(), "sh", "-c", `exec "$0" -test.run `+pattern, os.Args[0])
		cmd.Env = append(os.Environ(), "REQUEUETEST_CHILD=1")
		output, _ := cmd.CombinedOutput() // It is meant to fail.
		return string(output)
	}
	commands := regexp.MustCompile(`to replay: go test -run (.*)`).FindAllStringSubmatch(run(t.Name()), -1)
	if len(commands) != 3 {
		t.Fatalf("the commands are %q", commands)
	}
	if output := run(commands[1][1]); strings.Count(output, "to replay") != 1 || !strings.Contains(output, "write 1, applied late: the check failed") {
		t.Error(output)
	}
}

func TestExploreFindsAndShrinksWhatNeedsTwoFaults(t *testing.T) {
	for name, value := range map[string]string{"rapid.nofailfile": "true", "rapid.checks": "2000", "rapid.shrinktime": "1m"} {
		before := flag.Lookup(name).Value.String()
		defer func() { _ = flag.Set(name, before) }()
		if err := flag.Set(name, value); err != nil {
			t.Fatal(err)
		}
	}
	triesTwice := on(1, func(ctx context.Context, s *store) error {
		if s.ensure(ctx, "/a") != nil {
			return requeue.Terminal(s.ensure(ctx, "/a"))
		}
		return nil
	})
	requeuetest.Sweep(t, triesTwice)
	says(t, testenv.Capture(t, func(t testing.TB) { requeuetest.Explore(t, triesTwice) }),
		"write 1, refused; write 2, refused: the check failed", "the error was terminal", "-rapid.seed=")

	sound := on(3, func(ctx context.Context, s *store) error { return s.ensure(ctx, numbered(3)...) })
	sound.Synctest = true
	requeuetest.Explore(t, sound)
}

func TestNoWriteGetsThroughAfterTheTermHasEnded(t *testing.T) {
	requeuetest.Sweep(t, on(2, func(ctx context.Context, s *store) error {
		err := s.ensure(ctx, "/a")
		over := ctx.Err() != nil
		second := s.ensure(context.WithoutCancel(ctx), "/b")
		if over && (!errors.Is(second, leader.ErrNotLeader) || s.all()["/b"] != "") {
			t.Error("the second write gave ", second)
		}
		return errors.Join(err, second)
	}))
}

func TestWaitsAreSimulated(t *testing.T) {
	requeuetest.Sweep(t, requeuetest.Config{Synctest: true, Setup: func(_ testing.TB, wrap requeuetest.Wrapper) requeuetest.World {
		s, ready := newStore(wrap), time.Now().Add(20*time.Minute)
		return requeuetest.World{Check: s.has(2), Reconcile: requeuetest.ForKeys(func(ctx context.Context, path string) (requeue.Result, error) {
			if time.Now().Before(ready) {
				return requeue.Result{After: time.Until(ready)}, nil
			}
			return requeue.Result{After: time.Hour}, s.ensure(ctx, path)
		}, "/a", "/b")}
	}})
}

func TestRequestsThatChangeNothingAreQuiet(t *testing.T) {
	runs := 0
	requeuetest.Sweep(t, requeuetest.Config{
		Ignore: func(req *http.Request) bool { return req.URL.Path == "/query" },
		Setup: func(t testing.TB, wrap requeuetest.Wrapper) requeuetest.World {
			runs++
			s := newStore(wrap)
			if err := s.ensure(t.Context(), "/made-by-setup"); err != nil {
				t.Fatal(err)
			}
			return requeuetest.World{
				Reconcile: func(ctx context.Context) error {
					for _, path := range []string{
						"/query", "/api/v1/namespaces/a/events", "/apis/events.k8s.io/v1/namespaces/a/events/b", "/api/v1/namespaces/a/pods?dryRun=All",
						"/apis/authorization.k8s.io/v1/subjectaccessreviews", "/identity/v3/auth/tokens",
					} {
						if _, err := s.do(ctx, http.MethodPost, path, ""); err != nil {
							return err
						}
					}
					if _, err := s.do(ctx, http.MethodDelete, "/absent", ""); !errors.Is(err, statusError(http.StatusNotFound)) {
						return err
					}
					_, err := s.do(ctx, http.MethodPatch, "/api/v1/namespaces/events", "set", "Content-Type", "application/apply-patch+yaml")
					return err
				},
				Check: func(ctx context.Context) error { return s.ensure(ctx, "/made-by-check") },
			}
		},
	})
	if runs != 2+6*6 { // Two writes in each of three reconciles.
		t.Errorf("%d runs", runs)
	}
}

func TestEachRunIsCleanedUpBeforeTheNext(t *testing.T) {
	var events []string
	cfg := on(1, func(ctx context.Context, s *store) error { return s.ensure(ctx, "/a") })
	setup := cfg.Setup
	cfg.Setup = func(t testing.TB, wrap requeuetest.Wrapper) requeuetest.World {
		events = append(events, fmt.Sprint("setup ", t.Context().Err()))
		t.Cleanup(func() { t.Cleanup(func() { events = append(events, "last") }) })
		t.Cleanup(func() { events = append(events, fmt.Sprint("cleanup ", t.Context().Err())) })
		return setup(t, wrap)
	}
	requeuetest.Sweep(t, cfg)
	if want := slices.Repeat([]string{"setup <nil>", "cleanup context canceled", "last"}, 8); !slices.Equal(events, want) {
		t.Error(events)
	}
}

func BenchmarkSweep(b *testing.B) {
	paths := numbered(10)
	for b.Loop() {
		requeuetest.Sweep(b, on(len(paths), func(ctx context.Context, s *store) error { return s.ensure(ctx, paths...) }))
	}
}
