package operator_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/examples/internal/cli"
	"github.com/keelson/keelson/examples/internal/operator"
	"github.com/keelson/keelson/internal/testing/apptest"
	"github.com/keelson/keelson/internal/testing/controlplane"
	"github.com/keelson/keelson/internal/testing/testenv"
)

// execute runs an application whose API server answers every request with 503.
func execute(t *testing.T, run func(context.Context, *operator.Operator) error, args ...string) (status int, log string) {
	t.Helper()
	server := apptest.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }))
	var out strings.Builder
	cmd := cli.New("app", "OPERATOR_TEST", "", slog.LevelInfo)
	cmd.Stderr = &out
	flags := operator.DefineFlags(cmd)
	args = append(args, "--kubeconfig", controlplane.Kubeconfig(t, &rest.Config{Host: server.URL}))
	status = cmd.Execute(t.Context(), args, func(ctx context.Context, _ []string) error {
		op, err := flags.New()
		if err != nil {
			return err
		}
		return run(ctx, op)
	})
	return status, out.String()
}

func manualBarrier(t *testing.T) *barrier.Barrier {
	t.Helper()
	deps, err := barrier.New(barrier.Config{Logger: testenv.Quiet})
	if err != nil {
		t.Fatal(err)
	}
	return deps
}

func TestElectionAndMetricsAreOffByDefault(t *testing.T) {
	flags := operator.DefineFlags(cli.New("app", "OPERATOR_TEST", "", slog.LevelInfo))
	if flags.LeaderElect || flags.MetricsAddress != "" {
		t.Errorf("the defaults are %+v", flags)
	}
}

func TestAMissingPermissionIsLoggedOnceWithItsRule(t *testing.T) {
	_, log := execute(t, func(_ context.Context, op *operator.Operator) error {
		forbidden := apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no"))
		for _, resource := range []string{"pods", "nodes", "pods"} {
			rule := operator.Rule{Resource: resource, Verbs: "get, list"}
			if !op.Denied(forbidden, rule, "nothing works") || op.Denied(apierrors.NewTimeoutError("slow", 0), rule, "nothing works") {
				t.Error("it takes the wrong error for a refusal")
			}
		}
		return nil
	})
	for _, rule := range []string{"resources: [pods], verbs: [get, list]", "resources: [nodes], verbs: [get, list]"} {
		if strings.Count(log, rule) != 1 {
			t.Errorf("want %q once:\n%s", rule, log)
		}
	}
}

func TestStuckWorkExitsWithOneWhateverEndedFirst(t *testing.T) {
	status, log := execute(t, func(ctx context.Context, op *operator.Operator) error {
		return op.Run(ctx, manualBarrier(t), func(context.Context) error { return errors.New("the first") }, func(ctx context.Context) error {
			<-ctx.Done()
			return barrier.ErrStuck
		})
	})
	if status != 1 || !strings.Contains(log, "the first") || !strings.Contains(log, barrier.ErrStuck.Error()) {
		t.Errorf("exit status %d:\n%s", status, log)
	}
}

func TestWithAnElectionNothingWorksWithoutTheLease(t *testing.T) {
	for flag, want := range map[string]bool{"--leader-elect=false": true, "--leader-elect": false} {
		worked := false
		status, log := execute(t, func(ctx context.Context, op *operator.Operator) error {
			ctx, cancel := context.WithCancel(ctx)
			cancel()
			return op.Lead(func(context.Context) error { worked = true; return nil })(ctx)
		}, flag)
		if status != 0 || worked != want {
			t.Errorf("%s: it worked: %v; exit status %d:\n%s", flag, worked, status, log)
		}
	}
}

func TestAStandbyIsReadyWhileItIsHealthy(t *testing.T) {
	address, deps := apptest.Addresses(t, 1)[0], manualBarrier(t)
	status, log := execute(t, func(_ context.Context, op *operator.Operator) error {
		running := testenv.Go(t, func(ctx context.Context) error {
			return op.Run(ctx, deps, op.Lead(func(context.Context) error { return errors.New("it worked without the Lease") }))
		})
		testenv.Eventually(t, "it listens", func() bool { return apptest.Get(t, address+"/metrics").Status != 0 })
		answers := func(path string, want int) {
			t.Helper()
			if got := apptest.Get(t, address+path).Status; got != want {
				t.Errorf("%s answers %d, want %d", path, got, want)
			}
		}
		answers("/metrics", http.StatusOK)
		answers("/healthz", http.StatusOK)
		answers("/readyz", http.StatusServiceUnavailable)
		deps.Open()
		answers("/readyz", http.StatusOK)
		return running.Stop()
	}, "--leader-elect", "--metrics-address", address)
	if status != 0 {
		t.Errorf("exit status %d:\n%s", status, log)
	}
}
