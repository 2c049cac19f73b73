package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/keelson/keelson/fipalloc"
	"github.com/keelson/keelson/lbwait"
)

type providerMetrics struct {
	waits                 *prometheus.HistogramVec
	polls, found, deleted *prometheus.CounterVec
	breaker               *prometheus.GaugeVec
}

func newProviderMetrics(r *registrar) providerMetrics {
	return providerMetrics{
		waits:   r.seconds("keelson_lbwait_duration_seconds", "Time taken by Wait, Mutate and Delete.", "result"),
		polls:   r.counter("keelson_lbwait_polls_total", "Polls of a load balancer, by result.", "result"),
		found:   r.counter("keelson_fipalloc_addresses_found_total", "Addresses that keys have come by, by origin.", "origin"),
		deleted: r.counter("keelson_fipalloc_addresses_deleted_total", "Addresses deleted, by reason.", "reason"),
		breaker: r.gauge("keelson_breaker_open", "1 while calls to the provider are held back.", "package"),
	}
}

// Waiter returns the hooks for a load balancer waiter.
func (m *Metrics) Waiter(name string) lbwait.Hooks {
	if m == nil {
		return lbwait.Hooks{}
	}
	p, name := m.providers, label(name)
	breaker := p.breaker.WithLabelValues(name, "lbwait")
	startAtZero(p.polls, name, "success", "error")
	return lbwait.Hooks{
		Polled:         func(poll lbwait.Poll) { p.polls.WithLabelValues(name, result(poll.Err)).Inc() },
		Waited:         func(w lbwait.Wait) { p.waits.WithLabelValues(name, result(w.Err)).Observe(w.Duration.Seconds()) },
		BreakerChanged: func(c lbwait.BreakerChange) { set(breaker, c.Err != nil) },
	}
}

// Allocator returns the hooks for a floating IP allocator.
func (m *Metrics) Allocator(name string) fipalloc.Hooks {
	if m == nil {
		return fipalloc.Hooks{}
	}
	p, name := m.providers, label(name)
	breaker := p.breaker.WithLabelValues(name, "fipalloc")
	duplicates, released := p.deleted.WithLabelValues(name, "duplicate"), p.deleted.WithLabelValues(name, "released")
	startAtZero(p.found, name, string(fipalloc.OriginCreated), string(fipalloc.OriginAdopted), string(fipalloc.OriginBorrowed))
	return fipalloc.Hooks{
		Found: func(f fipalloc.Finding) { p.found.WithLabelValues(name, string(f.Origin)).Inc() },
		Deleted: func(d fipalloc.Deletion) {
			if d.Duplicate {
				duplicates.Inc()
			} else {
				released.Inc()
			}
		},
		BreakerChanged: func(c fipalloc.BreakerChange) { set(breaker, c.Err != nil) },
	}
}
