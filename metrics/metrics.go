// Package metrics turns the hooks of Keelson's primitives into Prometheus metrics.
//
// Each series has a label "name", which tells several electors, groups, queues, barriers,
// waiters or allocators apart. No label holds a key. The collectors can share a
// registry with controller-runtime's.
package metrics

import (
	"errors"
	"fmt"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// Metrics makes hooks. A nil *Metrics makes hooks that do nothing. To add hooks
// of your own, call Join on the ones made here.
type Metrics struct {
	leader    leaderMetrics
	shard     shardMetrics
	queue     queueMetrics
	barrier   barrierMetrics
	providers providerMetrics
}

// New registers the collectors. Calling it again for one registry shares them.
func New(reg prometheus.Registerer) (*Metrics, error) {
	if reg == nil {
		return nil, errors.New("metrics: a Registerer is required")
	}
	r := &registrar{reg: reg}
	m := &Metrics{newLeaderMetrics(r), newShardMetrics(r), newQueueMetrics(r), newBarrierMetrics(r), newProviderMetrics(r)}
	if r.err != nil {
		return nil, fmt.Errorf("metrics: %w", r.err)
	}
	return m, nil
}

// A registrar keeps the first error, so that collectors can be listed plainly.
type registrar struct {
	reg prometheus.Registerer
	err error
}

func register[C prometheus.Collector](r *registrar, c C) C {
	err := r.reg.Register(c)
	var taken prometheus.AlreadyRegisteredError
	if errors.As(err, &taken) {
		if existing, ok := taken.ExistingCollector.(C); ok {
			return existing
		}
	}
	if r.err == nil {
		r.err = err
	}
	return c
}

func (r *registrar) counter(name, help string, labels ...string) *prometheus.CounterVec {
	return register(r, prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append([]string{"name"}, labels...)))
}

func (r *registrar) gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	return register(r, prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, append([]string{"name"}, labels...)))
}

// seconds has buckets from 1ms to about 9 minutes.
func (r *registrar) seconds(name, help string, labels ...string) *prometheus.HistogramVec {
	opts := prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.001, 3, 13)}
	return register(r, prometheus.NewHistogramVec(opts, append([]string{"name"}, labels...)))
}

// label keeps a name from making Prometheus panic.
func label(name string) string { return strings.ToValidUTF8(name, "?") }

func result(err error) string {
	if err != nil {
		return "error"
	}
	return "success"
}

// startAtZero creates counters, since rate() misses a series' first increment.
func startAtZero(vec *prometheus.CounterVec, name string, values ...string) {
	for _, value := range values {
		vec.WithLabelValues(name, value)
	}
}

func set(g prometheus.Gauge, on bool) {
	if on {
		g.Set(1)
	} else {
		g.Set(0)
	}
}
