package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/keelson/keelson/barrier"
	"github.com/keelson/keelson/examples/internal/operator"
	"github.com/keelson/keelson/examples/internal/reaper"
	"github.com/keelson/keelson/metrics"
	"github.com/keelson/keelson/requeue"
)

// A controller repeats the pass. The pass is its queue's only key, because the
// limit on deletions is over all leases.
type controller struct {
	reaper   *reaper.Reaper
	interval time.Duration

	// notBefore outlives a term. Otherwise a node or a Lease that comes and goes
	// would start pass after pass, each with a new allowance of deletions.
	notBefore time.Time
	// logged has the verdicts of the last pass, so that only changes are logged.
	logged map[string]reaper.Verdict

	leases   *prometheus.GaugeVec
	removals prometheus.Counter
	lastPass prometheus.Gauge
}

func newController(r *reaper.Reaper, interval time.Duration, registry prometheus.Registerer) *controller {
	with := promauto.With(registry)
	return &controller{
		reaper: r, interval: interval,
		leases: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "lease_reaper_leases", Help: "Leases by their verdict in this replica's last pass.",
		}, []string{"verdict"}),
		removals: with.NewCounter(prometheus.CounterOpts{Name: "lease_reaper_removed_total", Help: "Leases removed."}),
		lastPass: with.NewGauge(prometheus.GaugeOpts{
			Name: "lease_reaper_last_pass_timestamp_seconds", Help: "When this replica last finished a pass.",
		}),
	}
}

// control runs passes while the nodes are healthy and this replica leads.
func control(ctx context.Context, op *operator.Operator, r *reaper.Reaper, interval, nodeTimeout time.Duration) error {
	deps, err := barrier.New(barrier.Config{
		Checks: r.Checks(), Interval: min(interval, 10*time.Second), Timeout: 2 * nodeTimeout, // Over REST a check is two requests.
		Logger: r.Log, Hooks: op.Metrics.Barrier("chain"),
	})
	if err != nil {
		return err
	}
	queue, err := requeue.New(requeue.Config[string]{
		Reconcile:    newController(r, interval, op.Registry).reconcile,
		Resync:       func(context.Context) ([]string, error) { return []string{"pass"}, nil },
		ResyncPeriod: -1, Workers: 1,
		Timeout:    -1, // Each request has its own, and a pass takes as long as --rate makes it.
		MinBackoff: time.Second, MaxBackoff: min(interval, time.Minute),
		Logger: r.Log, Hooks: metrics.Queue[string](op.Metrics, "passes"),
	})
	if err != nil {
		return err
	}
	r.Log.InfoContext(ctx, "starting", "provider", r.Provider, "node", r.Node.Host(), "dryRun", !r.Apply, "grace", r.Grace, "interval", interval)
	return op.Run(ctx, deps, deps.Guard(op.Lead(queue.Run)))
}

func (c *controller) reconcile(ctx context.Context, _ string) (requeue.Result, error) {
	if wait := time.Until(c.notBefore); wait > 0 {
		return requeue.Result{After: wait}, nil
	}
	report, err := c.reaper.Pass(ctx)
	if err != nil {
		return requeue.Result{}, err // It deleted nothing, so it may be retried soon.
	}
	if report.Deletions > 0 {
		c.notBefore = time.Now().Add(c.interval)
	}
	c.removals.Add(float64(report.Count(reaper.Removed)))
	if report.Restart != "" {
		c.reaper.Log.WarnContext(ctx, "the provider needs a restart", "advice", report.Restart)
	}
	if ctx.Err() == nil { // An interrupted pass fails every lease that it had not reached.
		c.publish(ctx, report)
	}
	return requeue.Result{After: c.interval}, nil
}

func (c *controller) publish(ctx context.Context, report *reaper.Report) {
	log, logged := c.reaper.Log, map[string]reaper.Verdict{}
	for _, f := range report.Findings {
		level := slog.LevelWarn
		switch {
		case f.Verdict == reaper.Live, f.Verdict == c.logged[f.Name()] && f.Verdict != reaper.Removed:
			level = slog.LevelDebug
		case f.Verdict == reaper.Waiting, f.Verdict == reaper.WouldRemove, f.Verdict == reaper.Removed:
			level = slog.LevelInfo
		}
		log.Log(ctx, level, "judged", "lease", f.Name(), "namespace", f.Namespace, "state", f.State, "holds", holdings(f), "verdict", f.Verdict, "reason", f.Reason)
		logged[f.Name()] = f.Verdict
	}
	c.logged = logged

	for _, verdict := range reaper.Verdicts {
		c.leases.WithLabelValues(string(verdict)).Set(float64(report.Count(verdict)))
	}
	c.lastPass.SetToCurrentTime()
	if err := report.Err(); err != nil {
		log.WarnContext(ctx, "the pass was incomplete", "err", err)
	}
	log.InfoContext(ctx, "pass finished", "summary", tally(report)+" "+outcome(report))
}
