package metrics

import (
	"maps"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/keelson/keelson/requeue"
)

// The names are workqueue's, with a prefix: controller-runtime has those with other labels.
type queueMetrics struct {
	gauges                             *queueGauges
	waited, worked                     *prometheus.HistogramVec
	reconciles, retries, resyncs, lost *prometheus.CounterVec
}

func newQueueMetrics(r *registrar) queueMetrics {
	return queueMetrics{
		gauges:     register(r, &queueGauges{statuses: map[string]func() requeue.Status{}}),
		waited:     r.seconds("keelson_workqueue_queue_duration_seconds", "Time that a key was ready before a worker took it."),
		worked:     r.seconds("keelson_workqueue_work_duration_seconds", "Time taken by reconciles."),
		reconciles: r.counter("keelson_workqueue_reconciles_total", "Reconciles, by result.", "result"),
		retries:    r.counter("keelson_workqueue_retries_total", "Failed reconciles that will be retried."),
		resyncs:    r.counter("keelson_workqueue_resyncs_total", "Calls of Resync and ExtraResync, by result.", "result"),
		lost:       r.counter("keelson_workqueue_dropped_keys_total", "Keys that were waiting when a term ended."),
	}
}

// Queue returns the hooks for a queue. It is a function because a method cannot
// have a type parameter.
func Queue[K comparable](m *Metrics, name string) requeue.Hooks[K] {
	if m == nil {
		return requeue.Hooks[K]{}
	}
	q, name := m.queue, label(name)
	waited, worked := q.waited.WithLabelValues(name), q.worked.WithLabelValues(name)
	succeeded, failed := q.reconciles.WithLabelValues(name, "success"), q.reconciles.WithLabelValues(name, "error")
	pending := q.reconciles.WithLabelValues(name, "pending")
	retries, lost := q.retries.WithLabelValues(name), q.lost.WithLabelValues(name)
	startAtZero(q.resyncs, name, "success", "error")
	q.gauges.watch(name, func() requeue.Status { return requeue.Status{} })
	return requeue.Hooks[K]{
		Started: func(s requeue.Start) { q.gauges.watch(name, s.Status) },
		Reconciled: func(r requeue.Reconciliation[K]) {
			waited.Observe(r.Waited.Seconds())
			worked.Observe(r.Duration.Seconds())
			switch {
			case r.Err == nil:
				succeeded.Inc()
			case r.Pending:
				pending.Inc()
			default:
				if failed.Inc(); r.RetryAfter > 0 {
					retries.Inc()
				}
			}
		},
		Resynced: func(r requeue.Resync) { q.resyncs.WithLabelValues(name, result(r.Err)).Inc() },
		Stopped:  func(s requeue.Stop) { lost.Add(float64(s.Dropped)) },
	}
}

// queueGauges reads each queue when it is scraped, so the depth is right even
// while every worker is blocked.
type queueGauges struct {
	mu       sync.Mutex
	statuses map[string]func() requeue.Status
}

var (
	depthDesc   = prometheus.NewDesc("keelson_workqueue_depth", "Keys in the queue, by state.", []string{"name", "state"}, nil)
	waitingDesc = prometheus.NewDesc("keelson_workqueue_waiting", "1 while a running queue waits for its first Resync, or for a cache.", []string{"name"}, nil)
	failingDesc = prometheus.NewDesc("keelson_workqueue_failing_keys", "Keys whose last reconcile failed.", []string{"name"}, nil)
)

func (g *queueGauges) watch(name string, status func() requeue.Status) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.statuses[name] = status
}

func (*queueGauges) Describe(out chan<- *prometheus.Desc) {
	out <- depthDesc
	out <- failingDesc
	out <- waitingDesc
}

func (g *queueGauges) Collect(out chan<- prometheus.Metric) {
	g.mu.Lock()
	statuses := maps.Clone(g.statuses)
	g.mu.Unlock()
	for name, status := range statuses {
		s := status()
		for state, n := range map[string]int{"ready": s.Ready, "delayed": s.Delayed, "active": s.Active} {
			out <- prometheus.MustNewConstMetric(depthDesc, prometheus.GaugeValue, float64(n), name, state)
		}
		out <- prometheus.MustNewConstMetric(failingDesc, prometheus.GaugeValue, float64(s.Failing), name)
		waiting := 0.0
		if s.Waiting != nil {
			waiting = 1
		}
		out <- prometheus.MustNewConstMetric(waitingDesc, prometheus.GaugeValue, waiting, name)
	}
}
