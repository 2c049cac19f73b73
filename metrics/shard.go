package metrics

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/keelson/keelson/internal/slots"
	"github.com/keelson/keelson/leader"
	"github.com/keelson/keelson/leader/shard"
)

type shardMetrics struct {
	held  *prometheus.GaugeVec
	moves *prometheus.CounterVec
}

func newShardMetrics(r *registrar) shardMetrics {
	return shardMetrics{
		held:  r.gauge("keelson_shard_slots", "Slots, of 256, that this member works on."),
		moves: r.counter("keelson_shard_slot_moves_total", "Slots that this member has gained or lost.", "direction"),
	}
}

// Group returns the hooks for a group of package shard. Name it after its Lease. It has an
// elector's series too: a term is a membership, and the member that runs the singleton leads.
func (m *Metrics) Group(name string) shard.Hooks {
	if m == nil {
		return shard.Hooks{}
	}
	elector, name := m.Elector(name), label(name)
	leading, terms := m.leader.leading.WithLabelValues(name), m.leader.terms.WithLabelValues(name)
	held, gained, lost := m.shard.held.WithLabelValues(name), m.shard.moves.WithLabelValues(name, "gained"), m.shard.moves.WithLabelValues(name, "lost")
	return shard.Hooks{
		TermStarted: func(leader.TermStart) { terms.Inc() },
		TermEnded:   elector.TermEnded,
		Renewed:     elector.Renewed,
		SlotsChanged: func(change shard.SlotChange) {
			set(leading, slices.Contains(change.Slots, slots.Singleton))
			held.Set(float64(len(change.Slots)))
			gained.Add(float64(change.Gained))
			lost.Add(float64(change.Lost))
		},
	}
}
