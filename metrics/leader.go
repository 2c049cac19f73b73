package metrics

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/leader"
)

type leaderMetrics struct {
	leading       *prometheus.GaugeVec
	terms, ends   *prometheus.CounterVec
	renew, drains *prometheus.HistogramVec
}

func newLeaderMetrics(r *registrar) leaderMetrics {
	return leaderMetrics{
		// A registry shares a collector only if the help text is the same, so this is controller-runtime's.
		leading: r.gauge("leader_election_master_status", "Gauge of if the reporting system is master of the relevant lease, "+
			"0 indicates backup, 1 indicates master. 'name' is the string used to identify the lease. Please make sure to group by name."),
		terms:  r.counter("keelson_leader_terms_total", "Terms begun."),
		ends:   r.counter("keelson_leader_term_ends_total", "Terms ended, by cause.", "cause"),
		renew:  r.seconds("keelson_leader_renewal_duration_seconds", "Time taken by attempts to renew the Lease.", "result"),
		drains: r.seconds("keelson_leader_drain_duration_seconds", "Time from a term's end until its work had stopped."),
	}
}

// Elector returns the hooks for an elector. Name it after its Lease.
func (m *Metrics) Elector(name string) leader.Hooks {
	if m == nil {
		return leader.Hooks{}
	}
	name = label(name)
	leading, terms := m.leader.leading.WithLabelValues(name), m.leader.terms.WithLabelValues(name)
	startAtZero(m.leader.ends, name, "expired", "deleted", "deposed", "restored", "stepped_down", "barrier", "stopped")
	return leader.Hooks{
		TermStarted: func(leader.TermStart) {
			leading.Set(1)
			terms.Inc()
		},
		TermEnded: func(end leader.TermEnd) {
			leading.Set(0)
			m.leader.ends.WithLabelValues(name, cause(end.Cause)).Inc()
			m.leader.drains.WithLabelValues(name).Observe(end.Drain.Seconds())
		},
		Renewed: func(r leader.Renewal) {
			m.leader.renew.WithLabelValues(name, result(r.Err)).Observe(r.Duration.Seconds())
		},
	}
}

func cause(err error) string {
	switch {
	case errors.Is(err, leader.ErrSteppedDown): // First, since its own cause can be anything.
		return "stepped_down"
	case errors.Is(err, leader.ErrRestored):
		return "restored"
	case errors.Is(err, barrier.ErrClosed):
		return "barrier"
	case errors.Is(err, leader.ErrExpired):
		return "expired"
	case errors.Is(err, leader.ErrDeleted):
		return "deleted"
	case errors.Is(err, leader.ErrDeposed):
		return "deposed"
	}
	return "stopped"
}
