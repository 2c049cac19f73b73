package metrics_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/lbwait"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/shard"
	"github.com/keelson/keelson/metrics"
	"github.com/keelson/keelson/requeue"
)

func TestEveryHookIsJoined(t *testing.T) {
	testJoin[barrier.Hooks](t)
	testJoin[fipalloc.Hooks](t)
	testJoin[lbwait.Hooks](t)
	testJoin[leader.Hooks](t)
	testJoin[shard.Hooks](t)
	testJoin[requeue.Hooks[string]](t)
}

func testJoin[H interface{ Join(H) H }](t *testing.T) {
	t.Helper()
	var none H
	if !reflect.ValueOf(none.Join(none)).IsZero() {
		t.Errorf("%T: two hooks that are not set make one that is", none)
	}
	for i := range reflect.TypeFor[H]().NumField() {
		field, calls := reflect.TypeFor[H]().Field(i), ""
		only := func(mark string) (hooks H) {
			reflect.ValueOf(&hooks).Elem().Field(i).Set(reflect.MakeFunc(field.Type, func([]reflect.Value) []reflect.Value {
				calls += mark
				return nil
			}))
			return hooks
		}
		joined := none.Join(only("a")).Join(none).Join(only("b"))
		if reflect.ValueOf(joined).Field(i).Call([]reflect.Value{reflect.Zero(field.Type.In(0))}); calls != "ab" {
			t.Errorf("%T.%s made the calls %q", none, field.Name, calls)
		}
	}
}

func TestPendingIsNeitherAFailureNorARetry(t *testing.T) {
	registry := prometheus.NewRegistry()
	m, err := metrics.New(registry)
	if err != nil {
		t.Fatal(err)
	}
	metrics.Queue[string](m, "q").Reconciled(requeue.Reconciliation[string]{Err: requeue.Pending(nil, 1), RetryAfter: 1, Pending: true})
	if err := testutil.GatherAndCompare(registry, strings.NewReader(`
# HELP keelson_workqueue_reconciles_total Reconciles, by result.
# TYPE keelson_workqueue_reconciles_total counter
keelson_workqueue_reconciles_total{name="q",result="error"} 0
keelson_workqueue_reconciles_total{name="q",result="pending"} 1
keelson_workqueue_reconciles_total{name="q",result="success"} 0
# HELP keelson_workqueue_retries_total Failed reconciles that will be retried.
# TYPE keelson_workqueue_retries_total counter
keelson_workqueue_retries_total{name="q"} 0
`), "keelson_workqueue_reconciles_total", "keelson_workqueue_retries_total"); err != nil {
		t.Error(err)
	}
}
