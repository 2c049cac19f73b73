package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/keelson/keelson/barrier"
)

type barrierMetrics struct {
	open, passing *prometheus.GaugeVec
	closings      *prometheus.CounterVec
	checks        *prometheus.HistogramVec
}

func newBarrierMetrics(r *registrar) barrierMetrics {
	return barrierMetrics{
		open:     r.gauge("keelson_barrier_open", "1 while the barrier is open."),
		passing:  r.gauge("keelson_barrier_check_passing", "1 if the check's latest call passed.", "check"),
		closings: r.counter("keelson_barrier_closings_total", "Times that the barrier has closed."),
		checks:   r.seconds("keelson_barrier_check_duration_seconds", "Time taken by calls of a check.", "check"),
	}
}

// Barrier returns the hooks for a barrier.
func (m *Metrics) Barrier(name string) barrier.Hooks {
	if m == nil {
		return barrier.Hooks{}
	}
	name = label(name)
	open, closings := m.barrier.open.WithLabelValues(name), m.barrier.closings.WithLabelValues(name)
	return barrier.Hooks{
		Changed: func(c barrier.Change) {
			if set(open, c.Open); !c.Open {
				closings.Inc()
			}
		},
		Checked: func(r barrier.CheckResult) {
			set(m.barrier.passing.WithLabelValues(name, r.Name), r.Err == nil)
			m.barrier.checks.WithLabelValues(name, r.Name).Observe(r.Duration.Seconds())
		},
	}
}
