package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/diffset"
	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/fipalloc/fipalloctest"
	"github.com/keelson/keelson/internal/testing/testenv"
	"github.com/keelson/keelson/lbwait"
	"github.com/keelson/keelson/lbwait/lbwaittest"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/leadertest"
	"github.com/keelson/keelson/leader/shard"
	"github.com/keelson/keelson/metrics"
	"github.com/keelson/keelson/requeue"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func scrape(reg prometheus.Gatherer) string {
	var text strings.Builder
	for _, family := range must(reg.Gather()) {
		must(expfmt.MetricFamilyToText(&text, family))
	}
	return text.String()
}

func Example() {
	registry := prometheus.NewRegistry()
	m, err := metrics.New(registry)
	if err != nil {
		log.Fatal(err)
	}
	deps, err := barrier.New(barrier.Config{Hooks: m.Barrier("deps"), Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	deps.Open()
	fmt.Println(regexp.MustCompile(`keelson_barrier_open\{.*`).FindString(scrape(registry)))
	// Output: keelson_barrier_open{name="deps"} 1
}

func TestMetricsFollowThePrimitivesAndAreAllDocumented(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg, errDown := prometheus.NewPedanticRegistry(), errors.New("down")
		must(metrics.New(reg))
		m := must(metrics.New(reg))
		expect := func(lines ...string) {
			t.Helper()
			synctest.Wait()
			for _, line := range lines {
				if text := scrape(reg); !strings.Contains(text, line+"\n") || strings.Contains(text, "secret") {
					name, _, _ := strings.Cut(line, "{")
					t.Errorf("want %s, got %q", line, regexp.MustCompile(`(?m)^`+name+`.*`).FindAllString(text, -1))
				}
			}
		}

		api := leadertest.NewServer().Client()
		deps := must(barrier.New(barrier.Config{Hooks: m.Barrier("b"), Logger: testenv.Quiet,
			Checks: map[string]func(context.Context) error{"dns": func(context.Context) error { return nil }}}))
		elector := must(leader.New(leader.Config{Client: api, Namespace: "ns", Name: "l", SkipCreateHold: true, Hooks: m.Elector("l"), Logger: testenv.Quiet}))
		queue := must(requeue.New(requeue.Config[string]{
			Workers: 1, MinBackoff: time.Hour, Hooks: metrics.Queue[string](m, "q"), Logger: testenv.Quiet,
			Resync: func(context.Context) ([]string, error) {
				return []string{"secret-1", "secret-2", "secret-3", "secret-4"}, nil
			},
			Reconcile: func(ctx context.Context, key string) (requeue.Result, error) {
				if key != "secret-1" {
					<-ctx.Done()
				}
				return requeue.Result{}, errDown
			},
		}))
		testenv.Go(t, deps.Run)
		testenv.Go(t, deps.Guard(elector.Guard(queue.Run)))
		time.Sleep(3 * time.Second)
		expect(`leader_election_master_status{name="l"} 1`, `keelson_leader_renewal_duration_seconds_count{name="l",result="success"} 1`,
			`keelson_barrier_open{name="b"} 1`, `keelson_barrier_check_passing{check="dns",name="b"} 1`,
			`keelson_workqueue_depth{name="q",state="ready"} 2`, `keelson_workqueue_depth{name="q",state="delayed"} 1`,
			`keelson_workqueue_failing_keys{name="q"} 1`, `keelson_workqueue_retries_total{name="q"} 1`)
		deps.Reset(errDown)
		expect(`leader_election_master_status{name="l"} 0`, `keelson_leader_term_ends_total{cause="barrier",name="l"} 1`,
			`keelson_barrier_open{name="b"} 0`, `keelson_barrier_closings_total{name="b"} 1`,
			`keelson_workqueue_depth{name="q",state="ready"} 0`, `keelson_workqueue_dropped_keys_total{name="q"} 3`)
		time.Sleep(5 * time.Second)
		api.BlackHole()
		time.Sleep(time.Minute)
		expect(`keelson_leader_terms_total{name="l"} 2`, `keelson_leader_term_ends_total{cause="expired",name="l"} 1`)

		group := must(shard.New(shard.Config{
			Client: leadertest.NewServer().Client(), Namespace: "ns", Name: "g", SkipCreateHold: true, Hooks: m.Group("g"), Logger: testenv.Quiet,
		}))
		member := testenv.Go(t, group.Guard(func(ctx context.Context) error { <-ctx.Done(); return nil }))
		expect(`keelson_shard_slots{name="g"} 256`, `leader_election_master_status{name="g"} 1`, `keelson_leader_terms_total{name="g"} 1`)
		must(0, member.Stop())
		expect(`keelson_shard_slots{name="g"} 0`, `leader_election_master_status{name="g"} 0`,
			`keelson_shard_slot_moves_total{direction="gained",name="g"} 256`, `keelson_shard_slot_moves_total{direction="lost",name="g"} 256`)

		lbs, ips := &lbwaittest.Provider{}, fipalloctest.New(fipalloctest.Config{})
		waiter := must(lbwait.New(lbs, lbwait.Config{MinInterval: time.Second, Hooks: m.Waiter("c"), Logger: testenv.Quiet}))
		allocator := must(fipalloc.New(ips, fipalloc.Config{Owner: "o", Hooks: m.Allocator("c"), Logger: testenv.Quiet}))
		for range 2 {
			must(ips.Create(t.Context(), fipalloc.CreateRequest{Owner: "o", Key: "secret-1"}))
		}
		must(allocator.Ensure(t.Context(), "secret-1", fipalloc.Spec{}))
		must(allocator.Ensure(t.Context(), "secret-2", fipalloc.Spec{}))
		must(0, waiter.Wait(t.Context(), lbs.Create(2*time.Second)))
		lbs.Fail(errDown)
		_ = waiter.Wait(t.Context(), "secret")
		expect(`keelson_lbwait_duration_seconds_sum{name="c",result="success"} 2`,
			`keelson_fipalloc_addresses_found_total{name="c",origin="adopted"} 2`, `keelson_fipalloc_addresses_found_total{name="c",origin="created"} 1`,
			`keelson_fipalloc_addresses_deleted_total{name="c",reason="duplicate"} 1`,
			`keelson_breaker_open{name="c",package="lbwait"} 1`, `keelson_breaker_open{name="c",package="fipalloc"} 0`)

		if problems := must(testutil.GatherAndLint(reg)); len(problems) > 0 {
			t.Errorf("lint: %v", problems)
		}
		var names []string
		for _, family := range must(reg.Gather()) {
			names = append(names, family.GetName())
		}
		documented := regexp.MustCompile(`\b(keelson|leader_election)_\w+`).FindAllString(string(must(os.ReadFile("../docs/metrics.md"))), -1)
		if slices.Sort(documented); !slices.Equal(slices.Compact(documented), names) {
			t.Errorf("docs/metrics.md differs: %v", diffset.Diff(documented, names))
		}
	})
}

func TestWaitAndStepDownShow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg := prometheus.NewPedanticRegistry()
		m := must(metrics.New(reg))
		elector := must(leader.New(leader.Config{
			Client: leadertest.NewServer().Client(), Namespace: "ns", Name: "l", SkipCreateHold: true, Hooks: m.Elector("l"), Logger: testenv.Quiet,
		}))
		queue := must(requeue.New(requeue.Config[string]{
			Hooks: metrics.Queue[string](m, "q"), Logger: testenv.Quiet,
			Resync:    func(context.Context) ([]string, error) { return nil, barrier.ErrClosed },
			Reconcile: func(context.Context, string) (requeue.Result, error) { return requeue.Result{}, nil },
		}))
		testenv.Go(t, elector.Guard(queue.Run))
		for _, lines := range [][]string{
			{`keelson_workqueue_waiting{name="q"} 1`, `keelson_leader_term_ends_total{cause="stepped_down",name="l"} 0`},
			{`keelson_workqueue_waiting{name="q"} 0`, `keelson_leader_term_ends_total{cause="stepped_down",name="l"} 1`},
		} {
			time.Sleep(61 * time.Second)
			for _, line := range lines {
				if !strings.Contains(scrape(reg), line+"\n") {
					t.Errorf("want %s", line)
				}
			}
		}
	})
}

func TestControllerRuntimesRegistryIsShared(t *testing.T) {
	must(metrics.New(ctrlmetrics.Registry)).Elector("lease\xff").TermStarted(leader.TermStart{})
	if text := scrape(ctrlmetrics.Registry); !strings.Contains(text, `leader_election_master_status{name="lease?"} 1`) {
		t.Error(text)
	}
}

func TestAClashIsAnError(t *testing.T) {
	reg := prometheus.NewRegistry()
	reg.MustRegister(prometheus.NewGauge(prometheus.GaugeOpts{Name: "keelson_barrier_open"}))
	if _, err := metrics.New(reg); !strings.Contains(fmt.Sprint(err), "keelson_barrier_open") {
		t.Errorf("got %v", err)
	}
}
